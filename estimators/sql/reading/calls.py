"""The functions that running a query would call, through any depth of stored views."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kapso_cost.estimators.base import reachable
from kapso_cost.estimators.interface import (
    SCRATCH_TABLE,
    AccessDenied,
    Backend,
    Name,
    Relation,
    Statement,
    Traits,
    UnsafeCall,
)
from kapso_cost.estimators.sql.reading.creates import as_create, query_in
from kapso_cost.estimators.sql.reading.names import dotted_names, fold, name_of
from kapso_cost.estimators.sql.reading.parsing import parse
from kapso_cost.estimators.sql.reading.tokens import Sql, lex, word_at
from kapso_cost.estimators.sql.reading.writes import as_write, is_query


def calls_in(sql: Sql, traits: Traits) -> set[Name]:
    """Each name that a bracket follows, in lower case. Some are keywords, such as `in`."""
    return {
        tuple(part.lower() for part in name_of(sql[start:end], traits))
        for start, end in dotted_names(sql)
        if word_at(sql, end) == "(" and word_at(sql, start - 1) not in ("INTO", "TABLE")
    }


class Reads(NamedTuple):
    queries: list[Sql]  # the statement, and the query of each stored view under it
    relations: dict[Name, Relation]  # the stored tables and views that those may read


def reads_under(
    warehouse: Backend,
    connection: Any,
    statement: Statement,
    is_table: Callable[[Name], bool] = lambda _: False,
) -> Reads:
    """What a statement may read, through any depth of stored views.

    `is_table` is asked about a relation that the login may not describe, and which may be a view.
    """
    if statement.is_ours:
        return Reads([], {})
    traits, relations = warehouse.traits, dict[Name, Relation]()
    queries = [sql := tuple(token for token in lex(statement.sql, traits) if token.word != ";")]

    def read_by(sql: Sql, *home: tuple[str, str]) -> list[Name]:
        if not (names := _relations(sql, traits) if is_query(sql) or as_write(sql) else ()):
            return []  # before the search path is asked for, which may itself take a run
        path = [*home, *warehouse.search_path(connection, statement.setup)]
        return sorted(
            n for n in _full_names(names, path, traits) if not SCRATCH_TABLE.fullmatch(n[-1])
        )

    def under(name: Name) -> list[Name]:
        try:
            stored = warehouse.describe(connection, name)
        except AccessDenied:
            stored = Relation({}, kind="table" if is_table(name) else "view")
        relations.update({name: stored} if stored else {})
        if not stored or stored.kind != "view":
            return []
        if not stored.query:
            raise UnsafeCall(f"the view {name[-1]} hides its query, so it is not run")
        queries.append(query_in(stored.query, traits))
        return read_by(queries[-1], (name[0], name[1]))

    reachable(read_by(create.query if (create := as_create(sql)) else sql), under)
    return Reads(queries, relations)


def _relations(sql: Sql, traits: Traits) -> list[Name]:
    """The names that a statement reads. If it cannot be parsed, any name counts."""
    if parsed := parse(sql, traits):
        return [table.name for table in parsed.tables]
    return [name_of(sql[start:end], traits) for start, end in dotted_names(sql)]


def _full_names(names: list[Name], path: Sequence[tuple[str, str]], traits: Traits) -> set[Name]:
    places = [[fold(part, True, traits) for part in place] for place in path]
    full = ((*place[: max(3 - len(name), 0)], *name) for name in names for place in places)
    return {name for name in full if len(name) == 3 and all(name)}
