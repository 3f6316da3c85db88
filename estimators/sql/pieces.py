"""SQL with definitions written into it, and what comes along with them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kapso_cost.estimators.sql.names import end_of_name, name_of, quoted
from kapso_cost.estimators.sql.parsing import Mention, is_whole_table
from kapso_cost.estimators.sql.tokens import Sql, Token, compose, word_at
from kapso_cost.estimators.values import Name, Traits


@dataclass(frozen=True)
class Piece:
    sql: Sql = ()  # empty where the stored relation is read under its own name
    notes: tuple[str, ...] = ()
    growth: Mapping[Name, float] = field(default_factory=dict)
    extra: float = 0  # work that is charged beside the plan of `sql`
    keys: frozenset[str] = frozenset()
    preamble: tuple[str, ...] = ()
    depth: int = 0
    doubts: tuple[str, ...] = ()  # why running `sql` may not give the real rows
    is_changed: bool = False  # whether it reads anything in the overlay
    has_join: bool = False
    built: tuple["Piece", ...] = ()  # the definitions in `sql` whose work is charged elsewhere
    aliases: frozenset[tuple[str, str]] = frozenset()  # as in `Parsed`, with the stored columns

    def beside(self, others: Iterable["Piece"]) -> "Piece":
        """This SQL, with all that comes along with the pieces that were written into it."""
        every = [*others, self]
        return Piece(
            self.sql,
            _unique(note for each in every for note in each.notes),
            {name: factor for each in every for name, factor in each.growth.items()},
            sum(each.extra for each in every),
            frozenset().union(*(each.keys for each in every)),
            _unique(text for each in every for text in each.preamble),
            max(each.depth for each in every),
            _unique(doubt for each in every for doubt in each.doubts),
            any(each.is_changed for each in every),
            any(each.has_join for each in every),
            tuple(piece for each in every for piece in each.built),
            frozenset().union(*(each.aliases for each in every)),
        )

    def noting(self, *notes: str) -> "Piece":
        return replace(self, notes=_unique([*self.notes, *notes]))


def _unique(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def spliced(
    sql: Sql,
    subqueries: Sequence[tuple[Mention, Sql]],
    names: Sequence[tuple[Mention, Name]],
    traits: Traits,
) -> Sql:
    """`sql`, with a subquery or a fuller name in the place of some of its tables."""
    edits = [_subquery(sql, table, query, traits) for table, query in subqueries]
    edits += [(table.start, table.end, quoted(name, traits)) for table, name in names]
    taken = {start for start, *_ in edits} | {table.start for table, _ in subqueries}
    edits += _qualifiers(sql, {table.name[-1] for table, _ in subqueries}, taken, traits)
    tokens: list[Token] = []
    done = 0
    for start, end, new in sorted(edits):
        tokens += sql[done:start] + new
        done = end
    return (*tokens, *sql[done:])


def _subquery(sql: Sql, table: Mention, query: Sql, traits: Traits) -> tuple[int, int, Sql]:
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
