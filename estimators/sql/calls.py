"""The functions that running a query would call, through any depth of stored views."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.base import reachable
from kapso_cost.estimators.sql.creates import as_create, query_in
from kapso_cost.estimators.sql.names import dotted_names, fold, name_of
from kapso_cost.estimators.sql.parsing import parse
from kapso_cost.estimators.sql.tokens import Sql, lex, word_at
from kapso_cost.estimators.sql.writes import as_write, is_query
from kapso_cost.estimators.values import (
    SCRATCH_TABLE,
    AccessDenied,
    Name,
    Relation,
    Statement,
    Traits,
)

if TYPE_CHECKING:
    from kapso_cost.estimators.warehouse import Warehouse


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
    warehouse: "Warehouse",
    connection: Any,
    statement: Statement,
    is_table: Callable[[Name], bool] = lambda _: False,
) -> Reads:
    """What a statement may read, through any depth of stored views.

    `is_table` is asked about a relation that the login may not describe, and which may be a view.
    """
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


class UnsafeCall(CannotPriceError):
    """Our own refusal to start a query. Any other error of a run can quote a row."""


def refuse_to_run(functions: Sequence[str] | set[str]) -> None:
    if functions:
        raise UnsafeCall(
            f"it calls {' and '.join(sorted(set(functions)))}, and only built-in functions "
            "with no side effect are ever run"
        )


def _relations(sql: Sql, traits: Traits) -> list[Name]:
    """The names that a statement reads. If it cannot be parsed, any name counts."""
    if parsed := parse(sql, traits):
        return [table.name for table in parsed.tables]
    return [name_of(sql[start:end], traits) for start, end in dotted_names(sql)]


def _full_names(names: list[Name], path: Sequence[tuple[str, str]], traits: Traits) -> set[Name]:
    places = [[fold(part, True, traits) for part in place] for place in path]
    full = ((*place[: max(3 - len(name), 0)], *name) for name in names for place in places)
    return {name for name in full if len(name) == 3 and all(name)}
