"""PostgreSQL's planner, asked through EXPLAIN.

Nothing here trusts the split: a statement goes by the extended protocol, which
refuses a second one, after an options list that leaves no place for ANALYZE,
in a read-only transaction that is rolled back.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.sql.dialects import POSTGRESQL
from kapso_cost.estimators.sql.estimator import Measure, SqlEstimator, total
from kapso_cost.estimators.sql.names import Name
from kapso_cost.estimators.sql.session import MissingTable, Price, Query, Shape, SizingSession
from kapso_cost.estimators.sql.tokens import Sql, render, split
from kapso_cost.estimators.warehouses import postgresql_opaque as opaque
from kapso_cost.estimators.warehouses.postgresql_plan import Scaled, scaled

if TYPE_CHECKING:
    from psycopg import Connection, Cursor

# Planning can run a function. It must end before the estimate's default timeout does.
_LIMIT_PLANNING = """
    SELECT set_config('statement_timeout', '30s', true)
    WHERE current_setting('statement_timeout') = '0'
"""
_VIEW_QUERY = """
    SELECT pg_get_viewdef(pg_class.oid)
    FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace
    WHERE relkind = 'v' AND lower(relname) = $2 AND (lower(nspname) = $1
        OR lower(current_schema()) = $1 AND pg_table_is_visible(pg_class.oid))
    ORDER BY lower(nspname) <> $1
"""
_TYPE_NAMES = "SELECT format_type(kind::oid, NULL) FROM unnest($1::bigint[]) AS kind"


@dataclass(frozen=True)
class PostgreSQL(SqlEstimator):
    """The planner's total cost of the SQL in `files`, times `rate`.

    It connects as libpq does: by `conninfo`, the PG* variables and ~/.pgpass. A plan that hides
    the work of a user's function or trigger is an error, or with `allow_opaque` gets a note.
    """

    conninfo: str = field(default="", repr=False)
    _: KW_ONLY
    allow_opaque: bool = False

    _measure = Measure("planner_cost", "PostgreSQL's planner cost")

    @contextlib.contextmanager
    def _open(self) -> Iterator["_Session"]:
        require_extra("postgresql", "psycopg", "sqlglot")
        with contextlib.closing(_connect(self.conninfo)) as connection:  # never commits
            connection.read_only = True
            yield _Session(connection, self.allow_opaque)


class _Session(SizingSession):
    dialect = POSTGRESQL
    row_id = "ctid"

    def __init__(self, connection: "Connection[Any]", allow_opaque: bool) -> None:
        self._connection = connection
        self._allow_opaque = allow_opaque

    def price(self, query: Query) -> Price:
        with self._cursor(query.setup) as cursor:
            plans, hidden = self._explain(cursor, query)
        notes = tuple(f"The price leaves out the work of {name}." for name in hidden)
        return Price(total(round(plan.cost, 2) for plan in plans), notes)

    def shape(self, query: Query) -> Shape:
        with self._cursor(query.setup) as cursor:
            [plan], _ = self._explain(cursor, query)
            server = self._connection.pgconn
            server.prepare(b"", query.numbered()[0].encode())
            result = server.describe_prepared(b"")
            names = [(result.fname(n) or b"").decode() for n in range(result.nfields)]
            types = cursor.execute(_TYPE_NAMES, [[result.ftype(n) for n in range(len(names))]])
            return Shape({name: kind for name, [kind] in zip(names, types, strict=True)}, plan.rows)

    def home(self, setup: tuple[Sql, ...]) -> tuple[str, str]:
        with self._cursor(setup) as cursor:
            [[database, schema]] = cursor.execute("SELECT current_database(), current_schema()")
        return database, schema or ""

    def refresh_query(self, view: Sql, setup: tuple[Sql, ...]) -> str:
        with self._cursor(setup) as cursor:
            name = "".join(token.text for token in view)
            [[text]] = cursor.execute("SELECT pg_get_viewdef($1::text::regclass)", [name])
        if not text:
            raise ValueError(f"{name} is not a materialized view")
        return str(text)

    def view_query(self, name: Name, setup: tuple[Sql, ...]) -> Sql:
        with self._cursor(setup) as cursor:
            found = cursor.execute(_VIEW_QUERY, name[-2:]).fetchone()
        return next(split(found[0], POSTGRESQL))[1] if found else ()

    def _explain(self, cursor: "Cursor[Any]", query: Query) -> tuple[list[Scaled], list[str]]:
        hidden = self._allowed(opaque.in_text(cursor, query.sql))
        text, values = query.numbered()
        # Binary results are what makes psycopg use the extended protocol.
        [[plans]] = cursor.execute(f"EXPLAIN (FORMAT JSON, VERBOSE) {text}", values, binary=True)
        if not plans or not all(isinstance(plan, dict) for plan in plans):
            raise ValueError("PostgreSQL has no plan for this")
        for plan in plans:
            hidden += self._allowed(opaque.in_plan(cursor, plan["Plan"]))
        growth = {name[-2:]: factor for name, factor in query.growth.items()}
        return [scaled(plan["Plan"], growth) for plan in plans], hidden

    def _allowed(self, hidden: list[str]) -> list[str]:
        if hidden and not self._allow_opaque:
            raise ValueError(
                f"the plan hides the work of {' and '.join(sorted(set(hidden)))} "
                "(allow_opaque=True accepts that)"
            )
        return hidden

    @contextlib.contextmanager
    def _cursor(self, setup: tuple[Sql, ...]) -> Iterator["Cursor[Any]"]:
        import psycopg

        try:
            with psycopg.RawCursor(self._connection) as cursor:
                cursor.execute(_LIMIT_PLANNING)
                for setting in setup:
                    cursor.execute(render(setting), binary=True)
                yield cursor
        except psycopg.Error as error:
            if self._connection.closed:
                raise ConnectionError(f"lost the connection to PostgreSQL: {error}") from None
            is_missing = isinstance(error, psycopg.errors.UndefinedTable)
            problem = error.diag.message_primary or str(error)
            raise (MissingTable if is_missing else ValueError)(problem) from None
        finally:
            if not self._connection.closed:
                self._connection.rollback()


def _connect(conninfo: str) -> "Connection[Any]":
    import psycopg

    # libpq quotes what it cannot parse, and takes the rest of a password for a host.
    try:
        parts = psycopg.conninfo.conninfo_to_dict(conninfo)
    except psycopg.Error:
        parts = None
    places = ("host", "port", "dbname") if conninfo.startswith("postgres") else ()
    if parts is None or any("@" in str(parts.get(place)) for place in places):
        raise ValueError(
            "conninfo is malformed, and is not shown as it may hold a password; "
            "quote special characters, or percent-encode them in a URI"
        )
    try:
        return psycopg.connect(conninfo, client_encoding="UTF8", prepare_threshold=None)
    except psycopg.Error as error:
        raise ConnectionError(f"cannot reach PostgreSQL: {error}") from None
