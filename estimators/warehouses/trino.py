"""Trino's planner, asked through EXPLAIN."""

import contextlib
import functools
import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from kapso_cost.estimators.toolkit import (
    CannotPriceError,
    Plan,
    Relation,
    Rows,
    Statement,
    Traits,
    Warehouse,
    refuse_to_run,
    require_extra,
)

if TYPE_CHECKING:
    from trino.dbapi import Connection

Sessions = Callable[[tuple[str, ...]], "Connection"]
"""Gives a connection on which these statements, such as a `USE`, have been run."""

TRAITS = Traits(
    dialect="trino",
    figure="rows",
    basis="Trino's estimated rows",
    workers=4,
    estimates_rows=True,
    row_written=1,
    series="(SELECT * FROM TABLE(sequence(1, {rows})) LIMIT {rows})",  # a Limit states its rows
    exact_text="json_format(CAST({} AS JSON))",
    exact_by_type=(
        (r"uuid|char|interval|ipaddress|time", "CAST({0} AS varchar)"),  # with any time zone
        (r"varbinary", "to_hex({0})"),
    ),
    row_hash="CAST(from_big_endian_64(xxhash64(to_utf8(json_format(CAST(ROW({}) AS JSON))))) "
    "AS DECIMAL(38, 0))",
    has_temporary_tables=False,
    like="( LIKE {} )",
    pace=5e5,
    placeholder=r"(?<![\w:'])\:(\w+)|(\?)",
    setup=r"USE [\w\". ]+$|(RE)?SET SESSION (?!AUTHORIZATION)|SET TIME ZONE ",
    refused=r"SET PATH ",
)

_REQUEST_SECONDS = 15
# These only pass rows on, or do a part of the work of the step above them.
_UNCOUNTED = re.compile(r"Output|\w+(Exchange|Merge|Source)|Partial\w+|\w+Partial")
_ANALYZED = re.compile(r"(?m)^[ │├└─]*([A-Z][A-Za-z ]+)\[(.*)\]$")
_HAS_NO_PLAN = re.compile(r"ALTER|DROP|CREATE\s+TABLE \S+ \(")
_FILTERED = 0.1  # the least share that passes a remainder, which the planner takes to pass 1 row
_GUESSED = "Trino has no statistics for a join's keys, so its rows may be far more than priced."


@dataclass(frozen=True)
class Trino(Warehouse):
    """The rows that the steps of the queries in `files` are expected to handle, times `rate`.

    For a password or other settings, give `connect`, a function that returns a new connection.
    """

    host: str = ""
    _: KW_ONLY
    port: int | None = None
    user: str | None = None
    catalog: str | None = None
    schema: str | None = None
    connect: "Callable[[], Connection] | None" = field(default=None, repr=False)

    traits = TRAITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.connect is not None and not callable(self.connect):
            raise TypeError("connect must be a function that returns a connection")
        if not self.host and not self.connect:
            raise ValueError("give either host or connect")
        if "@" in self.host:
            raise ValueError("host must not hold a user or a password; use `user` or `connect`")

    @contextlib.contextmanager
    def open(self) -> Iterator[Sessions]:
        require_extra("trino", "trino", "sqlglot")
        opened: list[Any] = []

        @functools.cache
        def after(setup: tuple[str, ...]) -> "Connection":
            if (connection := (self.connect or self._log_in)()) in opened:
                raise ValueError("`connect` must return a new connection each time")
            opened.append(connection)
            for setting in setup:
                _ask(connection, setting)
            return connection

        try:
            yield after
        finally:
            for connection in opened:
                connection.close()

    def plan(self, connection: Sessions, statement: Statement) -> Plan:
        [[text]] = _ask(_limited(connection, statement), f"EXPLAIN (FORMAT JSON) {statement.sql}")
        fragments = json.loads(text)
        step = _estimated(fragments["0"], fragments)
        return Plan(round(step.handled), step.rows, (_GUESSED,) * step.is_guessed)

    def describe(self, connection: Sessions, name: tuple[str, ...]) -> Relation | None:
        catalog, schema, table = ('"' + part.replace('"', '""') + '"' for part in name)
        try:
            listed = _ask(connection(()), f"DESCRIBE {catalog}.{schema}.{table}")
        except _NotFound:
            return None
        columns = {column: kind for column, kind, *_ in listed}
        views = f"{catalog}.information_schema.views WHERE table_schema = ? AND table_name = ?"
        for [query] in _ask(connection(()), f"SELECT view_definition FROM {views}", name[1:]):
            return Relation(columns, query, "view")
        keys = frozenset(column for column, _, extra, _ in listed if "partition" in extra)
        return Relation(columns, layout=keys)

    def run(self, connection: Sessions, statement: Statement) -> Rows:
        self._require_built_in(connection, statement)
        columns = self.columns(connection, statement)  # which only a query gets through
        session = _limited(connection, statement)
        return Rows(columns, _ask(session, statement.sql, most_rows=statement.most_rows))

    def write(self, connection: Sessions, statement: Statement) -> Rows:
        self._require_built_in(connection, statement)
        session, start = _limited(connection, statement), time.monotonic()
        if _HAS_NO_PLAN.match(statement.sql):
            _ask(session, statement.sql)
            return Rows(figure=0, seconds=time.monotonic() - start)
        [[text]] = _ask(session, f"EXPLAIN ANALYZE {statement.sql}")
        return Rows(figure=sum(_measured(text)), seconds=time.monotonic() - start)

    def _require_built_in(self, connection: Sessions, statement: Statement) -> None:
        calls = self.calls(connection, statement)
        own = _functions_on_the_path(connection(statement.setup))
        refuse_to_run({".".join(name) for name in calls if len(name) > 1 or name[0] in own})

    def columns(self, connection: Sessions, statement: Statement) -> Sequence[tuple[str, str]]:
        with _cursor(_limited(connection, statement)) as cursor:
            cursor.execute(f"SELECT * FROM ({statement.sql}\n) LIMIT 0").fetchall()
            columns = [(column.name, column.type_code) for column in cursor.description]
        return [(name, "varchar" if kind == "unknown" else kind) for name, kind in columns]

    def search_path(
        self, connection: Sessions, setup: tuple[str, ...]
    ) -> Sequence[tuple[str, str]]:
        [[catalog, schema]] = _recall(connection(setup), "SELECT current_catalog, current_schema")
        return [(catalog or "", schema or "")]

    def _log_in(self) -> "Connection":
        from trino.dbapi import Connection

        place: Any = {"port": self.port, "catalog": self.catalog, "schema": self.schema}
        return Connection(self.host, user=self.user, request_timeout=_REQUEST_SECONDS, **place)


class _NotFound(CannotPriceError):
    pass


def _limited(sessions: Sessions, statement: Statement) -> "Connection":
    """A connection whose queries the server ends in time, even if we have gone by then."""
    limit = f"SET SESSION query_max_run_time = '{math.ceil(statement.seconds)}s'"
    return sessions((*statement.setup, limit))


def _functions_on_the_path(connection: "Connection") -> set[str]:
    """The stored functions that can be called without their catalog and schema."""
    [[path]] = _recall(connection, "SELECT current_path")
    listings = (f"SHOW FUNCTIONS FROM {schema}" for schema in path.split(",") if schema)
    return {name.lower() for sql in listings for name, *_ in _recall(connection, sql)}


@functools.lru_cache(maxsize=32)
def _recall(connection: "Connection", sql: str) -> list[tuple[Any, ...]]:
    """For what holds as long as a connection does. Even the least query is slow."""
    return _ask(connection, sql)


def _ask(
    connection: "Connection", sql: str, values: Sequence[str] = (), most_rows: int = 2**31
) -> list[tuple[Any, ...]]:
    with _cursor(connection) as cursor:
        return [tuple(row) for row in cursor.execute(sql, values).fetchmany(most_rows)]


@contextlib.contextmanager
def _cursor(connection: "Connection") -> Iterator[Any]:
    from trino import exceptions

    try:
        with connection.cursor() as cursor:
            yield cursor
    except exceptions.TrinoUserError as error:
        if error.error_name == "USER_CANCELED" or "cannot execute query" in error.message.lower():
            raise ConnectionError(f"Trino did not answer: {error.message}") from None
        kind = _NotFound if str(error.error_name).endswith("_NOT_FOUND") else CannotPriceError
        raise kind(re.sub(r"^line \d+:\d+: ", "", error.message)) from None
    except (exceptions.Error, exceptions.HttpError, OSError) as error:
        raise ConnectionError(f"Trino did not answer: {getattr(error, 'message', error)}") from None


class _Step(NamedTuple):
    rows: float
    handled: float  # by this step and those under it
    scale: float = 1  # our rows over the planner's, which holds for the steps above too
    is_guessed: bool = False


def _estimated(
    operator: Mapping[str, Any], fragments: Mapping[str, Any], limit: float = math.inf
) -> _Step:
    """Read a plan. A step with no estimate, such as a window, is worked out from its inputs."""
    name, about = operator["name"], operator["descriptor"]
    remote = re.findall(r"\d+", about.get("sourceFragmentIds", ""))
    children = [*operator["children"], *(fragments[number] for number in remote)]
    is_counted = not _UNCOUNTED.fullmatch(name) and about.get("type") != "PARTIAL"
    if "Limit" in name or is_counted:
        limit = float(about.get("count", limit if not children else math.inf))
    inputs = [_estimated(child, fragments, limit) for child in children]
    stated = [float(each["outputRowCount"]) for each in operator["estimates"]] or [math.nan]
    sizes = [each.rows for each in inputs] or [_read(operator, stated[0], limit)]
    scale = math.prod(each.scale for each in inputs)
    is_join = name.endswith("Join") and len(sizes) == 2
    is_guessed = any(each.is_guessed for each in inputs)
    has_no_keys = is_join and "Semi" not in name and not about.get("criteria")
    if name == "CrossJoin" or (has_no_keys and math.isnan(stated[-1])):
        rows = math.prod(sizes)
    elif name == "Aggregate" and is_counted and not about.get("keys"):
        rows = 1
    elif math.isnan(stated[-1]) or not is_counted:
        rows = max(sizes) if is_join else sum(sizes)
        is_guessed |= is_join and "Semi" not in name
    elif " % " in about.get("filterPredicate", ""):
        rows = max(stated[-1] * scale, sizes[0] * _FILTERED)
    else:
        rows = stated[-1] * scale if is_join else min(stated[-1] * scale, sum(sizes))
    rows = min(rows, float(about.get("count", math.inf)))
    own = max(rows, 0 if inputs else sizes[0]) if is_counted else 0
    scale = rows / stated[-1] if stated[-1] > 0 else scale
    return _Step(rows, own + sum(each.handled for each in inputs), scale, is_guessed)


def _read(source: Mapping[str, Any], stated: float, limit: float) -> float:
    """The rows of a step with no input."""
    table = source["descriptor"].get("table", "")
    if not math.isnan(stated):
        return stated
    if "InformationSchemaTableHandle" in table:
        return 1
    if table:
        name = table.split()[0].replace(":", ".")
        raise CannotPriceError(f"the table {name} has no statistics; ANALYZE it")
    if math.isinf(limit):
        what = source["descriptor"].get("name", source["name"])
        raise CannotPriceError(f"the plan does not say how many rows {what} gives")
    return limit


def _measured(text: str) -> Iterator[float]:
    """The rows that each step of an `EXPLAIN ANALYZE` put out or, for a scan, read."""
    parts = _ANALYZED.split(text)[1:]
    for name, about, details in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        counts = re.findall(r"(?:Output|  Input): (\d+) row", details.partition("\nFragment")[0])
        if not _UNCOUNTED.fullmatch(name) and "type = PARTIAL" not in about:
            yield max(map(float, counts), default=0)
