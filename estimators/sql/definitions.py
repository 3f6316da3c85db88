"""Reading a view or table that the warehouse does not hold yet, through its query."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kapso_cost.estimators.sql.names import Name, Read, end_of_name, has_alias, name_of, reads
from kapso_cost.estimators.sql.tokens import QUOTED, Sql, Token, compose, word_at

MAX_TOKENS = 500_000


@dataclass(frozen=True)
class Definition:
    query: Sql  # with what it reads already inlined
    note: str = ""  # for whoever reads it
    objection: str = ""  # why it cannot be read
    columns: tuple[Sql, ...] = ()
    is_empty: bool = False
    is_view: bool = False  # so `query` is not inlined yet: what it reads may change before a read


Lookup = Callable[[Name], Definition | None]


def inline(sql: Sql, lookup: Lookup, notes: list[str]) -> Sql:
    """`sql`, with a subquery in the place of each name that has a definition."""
    edits: list[tuple[int, int, Sql]] = []
    for read in reads(sql):
        if definition := lookup(read.name):
            edits.append((read.start, read.end, _subquery(sql, read, definition)))
            if word_at(sql, read.start - 1) == "TABLE":  # which takes no subquery
                edits.append((read.start - 1, read.start, compose("SELECT * FROM")))
            notes += filter(None, [definition.note])
    if not edits:
        return sql
    if len(sql) + sum(len(new) for *_, new in edits) > MAX_TOKENS:
        raise ValueError(
            f"with the definitions that it reads, it is over {MAX_TOKENS:,} words long"
        )
    tokens = list(sql)
    for start, end, new in sorted([*edits, *_qualifiers(sql, lookup)], reverse=True):
        tokens[start:end] = new
    return tuple(tokens)


def _subquery(sql: Sql, read: Read, definition: Definition) -> Sql:
    name = ".".join(read.name)
    if definition.objection:
        raise ValueError(f"{name} cannot be read through its definition: {definition.objection}")
    inner = {".".join(each.name) for each in reads(definition.query)} if read.ctes - {""} else set()
    if hidden := inner & read.ctes:
        raise ValueError(f"{name} reads {min(hidden)}, which a WITH query hides; rename that query")
    subquery = compose("( {} )", definition.query)
    if not has_alias(sql, read):
        subquery += compose("AS {}", _alias(sql[read.end - 1], read.name))
    return subquery


def _alias(last: Token, name: Name) -> Sql:
    is_path = last.text.startswith("`") and "." in last.text
    return (Token(f"`{name[-1]}`", QUOTED) if is_path else last,)


def _qualifiers(sql: Sql, lookup: Lookup) -> Iterator[tuple[int, int, Sql]]:
    """In `schema.view.column`, the schema must go, now that the view is only an alias."""
    tables = {read.start for read in reads(sql)}
    for start in range(len(sql)):
        if (
            word_at(sql, start + 3) == "."
            and word_at(sql, start - 1) != "."
            and start not in tables
        ):
            end = end_of_name(sql, start)
            end -= 0 if word_at(sql, end) == "." else 2  # `view.*`
            if end - start >= 3 and lookup(name_of(sql[start:end])):
                yield start, end, compose("{}", sql[end - 1 : end])
