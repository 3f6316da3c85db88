"""SQL with definitions inlined in it, and the notes and charges that those bring."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kapso_cost.estimators.interface import Name, Traits
from kapso_cost.estimators.sql.reading.names import end_of_name, name_of, quoted
from kapso_cost.estimators.sql.reading.parsing import TableRef, is_whole_table, parse
from kapso_cost.estimators.sql.reading.tokens import (
    Sql,
    Token,
    bracketed,
    compose,
    find,
    items,
    joined,
    outermost,
    outline,
    word_at,
)
from kapso_cost.estimators.sql.reading.writes import is_query


@dataclass(frozen=True)
class Fragment:
    sql: Sql = ()  # empty where the stored relation is read under its own name
    notes: tuple[str, ...] = ()
    growth: Mapping[Name, float] = field(default_factory=dict)
    extra: float = 0  # work that is charged beside the plan of `sql`
    keys: frozenset[str] = frozenset()
    preamble: tuple[str, ...] = ()
    depth: int = 0
    caveats: tuple[str, ...] = ()  # the reasons why running `sql` may not give the real rows
    is_changed: bool = False  # whether it reads anything in the overlay
    has_join: bool = False
    built: tuple["Fragment", ...] = ()  # the definitions in `sql` whose work is charged elsewhere
    aliases: frozenset[tuple[str, str]] = frozenset()  # as in `Parsed`, with the stored columns

    def beside(self, others: Iterable["Fragment"]) -> "Fragment":
        """This SQL, with the notes, charges and keys of the fragments that were inlined in it."""
        every = [*others, self]
        return Fragment(
            self.sql,
            _unique(note for each in every for note in each.notes),
            {name: factor for each in every for name, factor in each.growth.items()},
            sum(each.extra for each in every),
            frozenset().union(*(each.keys for each in every)),
            _unique(text for each in every for text in each.preamble),
            max(each.depth for each in every),
            _unique(caveat for each in every for caveat in each.caveats),
            any(each.is_changed for each in every),
            any(each.has_join for each in every),
            tuple(fragment for each in every for fragment in each.built),
            frozenset().union(*(each.aliases for each in every)),
        )

    def noting(self, *notes: str) -> "Fragment":
        return replace(self, notes=_unique([*self.notes, *notes]))


def _unique(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def spliced(
    sql: Sql,
    subqueries: Sequence[tuple[TableRef, Sql]],
    names: Sequence[tuple[TableRef, Name]],
    traits: Traits,
) -> Sql:
    """`sql`, with a subquery or a fuller name in the place of some of its tables."""
    edits = [_subquery(sql, table, query, traits) for table, query in subqueries]
    edits += [(table.start, table.end, quoted(name, traits)) for table, name in names]
    taken = {start for start, *_ in edits} | {table.start for table, _ in subqueries}
    edits += _qualifiers(sql, {table.name[-1] for table, _ in subqueries}, taken, traits)
    return _edited(sql, edits)


def _edited(sql: Sql, edits: Iterable[tuple[int, int, Sql]]) -> Sql:
    tokens: list[Token] = []
    done = 0
    for start, end, new in sorted(edits):
        tokens += sql[done:start] + new
        done = end
    return (*tokens, *sql[done:])


def _subquery(sql: Sql, table: TableRef, query: Sql, traits: Traits) -> tuple[int, int, Sql]:
    new, start = compose("( {} )", query), table.start
    if not table.has_alias:
        new += compose("AS {}", quoted(table.name[-1], traits))
    if is_whole_table(sql, start - 1):  # which takes no subquery
        return start - 1, table.end, compose("( SELECT * FROM {} )", new)
    if word_at(sql, start - 1) == "SUMMARIZE":
        return start, table.end, compose("SELECT * FROM {}", new)
    return start - (word_at(sql, start - 1) == "ONLY"), table.end, new


def _qualifiers(
    sql: Sql, aliases: set[str], tables: set[int], traits: Traits
) -> Iterator[tuple[int, int, Sql]]:
    """In `schema.view.column`, the schema must go, now that the view is only an alias."""
    for start in range(len(sql) - 4 if aliases else 0):
        if sql[start + 3].word != "." or word_at(sql, start - 1) in (".", "FROM", "JOIN", "INTO"):
            continue
        end = end_of_name(sql, start)
        end -= 0 if word_at(sql, end) == "." else 2  # `view.*`
        last = sql[end - 1 : end]
        if start not in tables and end - start >= 3 and name_of(last, traits)[-1] in aliases:
            yield start, end, compose("{}", last)


def with_recursion_on_top(query: Sql, traits: Traits) -> Sql:
    """A query with one `WITH RECURSIVE`, at its start, in the place of those in its subqueries."""
    sql = compose("( {} )", query)
    starts = [at - 2 for at, token in enumerate(sql) if token.word == "RECURSIVE"]
    starts = [at for at in starts if outline(sql[at : at + 2]) == "( WITH"]
    if not any(starts) or not is_query(query):
        return query
    lifted: list[Sql] = []
    for start in reversed(starts):  # so that an inner one comes before its readers
        inner = bracketed(sql, start)
        ends = [at for at in outermost(inner) if inner[at].word == ")"]
        main = next((at + 1 for at in ends if word_at(inner, at + 1) not in (",", "AS")), 0)
        named = {cte[0].text.strip("`").lower(): cte for cte in items(inner[2:main])}
        names = {old: f"recursive_{start}_{n}" for n, old in enumerate(named)}
        for old, cte in named.items():
            body = _renamed(bracketed(cte, find(cte, "(")), names, traits)
            lifted.append(compose(f"{names[old]} AS ( {{}} )", body))
        rest = _renamed(inner[main:], names, traits)
        sql = sql[: start + 1] + compose("{}", rest) + sql[start + 1 + len(inner) :]
    reader = sql if sql[1].word == "WITH" else sql[1:-1]
    return compose("WITH RECURSIVE {} {}", joined(",", lifted), reader)


def _renamed(query: Sql, names: Mapping[str, str], traits: Traits) -> Sql:
    """A query that reads some of its tables under new names, with the old ones as aliases."""
    parsed, edits = parse(query, traits), []
    for table in parsed.tables if parsed else ():
        if new := names.get(".".join(table.name).lower()):
            alias = () if table.has_alias else compose("AS {}", query[table.start : table.end])
            edits.append((table.start, table.end, compose(new) + alias))
    return _edited(query, edits)
