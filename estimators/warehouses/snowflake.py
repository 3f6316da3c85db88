"""The bytes that Snowflake would scan, from EXPLAIN. Snowflake bills time, so this is a proxy."""

import contextlib
import functools
import itertools
import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.toolkit import (
    TIB,
    AccessDenied,
    CannotPriceError,
    Name,
    Plan,
    Relation,
    Rows,
    Sql,
    Statement,
    Traits,
    UnsafeCall,
    Warehouse,
    as_write,
    bare,
    calls_in,
    contents,
    items,
    lex,
    literal,
    name_of,
    one_line,
    outline,
    quoted,
    reads_under,
    refuse_to_run,
    render,
    require_extra,
    work_of,
)

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection

_SECONDS = 15
_NO_SUCH_OBJECT = {2003, 2043}
_DENIED = 3001
_MOST_SHOWN = 10_000  # rows, after which a SHOW stops
_BESIDE_CATALOG = "It reads INFORMATION_SCHEMA, which has no plan, so its tables are priced whole."
_STORED_DATA = ("TableScan", "ExternalScan", "SecureView")
_NOT_THE_SQL = {604, 606, 625, 630}  # cancelled, no warehouse, a lock, a timeout
_BILLED_ELSEWHERE = re.compile(
    r"(?i)(?<![\w.$])"
    r"(AI_\w+(?=\s*\()|(SNOWFLAKE\.)?CORTEX\.\w+"
    r"|SNOWFLAKE\.(CORTEX|ML)\b|\w+!\w+(?=\s*\())"
)
_HAS_AN_EFFECT = re.compile(
    r"\b(SYSTEM\$\w+|(?:GET)?NEXTVAL\b|EXECUTE_\w+(?= \()|IDENTIFIER(?= \()"
    r"|TABLE(?= \( ')|TO_QUERY\b)"
)
_BYTES_SCANNED = """
    SELECT SUM(operator_statistics:io:bytes_scanned::NUMBER)
    FROM TABLE(GET_QUERY_OPERATOR_STATS({}))
"""
_TYPES = {"FIXED": "NUMBER({0.precision},{0.scale})", "REAL": "FLOAT", "TEXT": "VARCHAR"}
_TEMPLATE = r"&\{\s*(\w+)\s*\}|<%\s*(?:ctx\.env\.)?(\w+)\s*%>"  # SnowSQL's and the CLI's
_STORED_OBJECTS = (
    r"WAREHOUSE|STAGE|(DATABASE |APPLICATION )?ROLE|USER|TAG|STREAM|STREAMLIT|NOTEBOOK|FILE FORMAT"
    r"|(IMAGE|GIT) REPOSITORY|(\w+ ){1,2}(POLICY|INTEGRATION)|NETWORK RULE|SECRET|SHARE"
    r"|APPLICATION PACKAGE|RESOURCE MONITOR|EXTERNAL VOLUME|EVENT TABLE|VERSIONED SCHEMA"
)

TRAITS = Traits(
    dialect="snowflake",
    figure="bytes_assigned",
    basis="Snowflake's plan: bytes assigned after pruning",
    per=TIB,
    workers=8,
    plans_writes=True,
    checks_constraints=False,
    exact_text="COLLATE(TO_JSON(TO_VARIANT({})), '')",
    exact_by_type=(
        ("TIMESTAMP_TZ", "TO_CHAR({0}, 'YYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM')"),  # with its zone
        ("OBJECT|VARIANT|ARRAY|MAP", "HASH({0})"),  # since TO_JSON gives keys in any order
    ),
    row_hash="HASH({})",
    like="LIKE {}",
    pace=1e7,
    default_schema="PUBLIC",
    placeholder=r"""%\((\w+)\)s|(?<![\w:"'\[\])]):(\w+)|\$([^\W\d]\w*)|(\?)|""" + _TEMPLATE,
    template=_TEMPLATE,
    client_command=r"!\w",
    setup=r"USE( (\w+|[\"'.]))+$",
    session_setting=r"ALTER SESSION SET( \w+ = (\w+|')( ,)?)+$",
    variable=r"SET (\w+ =|\() ",
    free=r"USE (WAREHOUSE|ROLE|SECONDARY) |(UNSET|LIST|LS|UNDROP)\b"
    rf"|(CREATE( OR (REPLACE|ALTER))?( TEMP\w*)?|ALTER) ({_STORED_OBJECTS}) "
    r"|ALTER (SESSION|ACCOUNT|(DATABASE|SCHEMA) .*?) (UN)?SET |ALTER TASK .* SUSPEND$"
    r"|CREATE( OR REPLACE)? DATABASE [^(]* FROM (SHARE|LISTING) ",
    refused=r"ALTER SESSION .*\b(SEARCH_PATH|QUOTED_IDENTIFIERS_IGNORE_CASE)\b",
)


@dataclass(frozen=True)
class Snowflake(Warehouse):
    """The bytes left to scan after pruning, for the SQL in `files`, at `rate` for each TiB.

    Snowflake bills a warehouse's time and not bytes, so only you can say what `rate` is.
    `connection_name` is one in connections.toml. `connect` is a function that returns a new
    connection.
    """

    connection_name: str | None = None
    _: KW_ONLY
    connect: "Callable[[], SnowflakeConnection] | None" = field(default=None, repr=False)
    rate: float = field()

    traits = TRAITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.connect is not None and not callable(self.connect):
            raise TypeError(
                "connect must be a function that returns a connection: write `lambda: ...`"
            )
        if self.connect and self.connection_name:
            raise ValueError("give either connection_name or connect, and not both")

    @contextlib.contextmanager
    def open(self) -> Iterator["_Sessions"]:
        require_extra("snowflake", "snowflake.connector", "sqlglot", python="3.11")
        with contextlib.ExitStack() as stack:

            def connect() -> "SnowflakeConnection":
                connection = _log_in(self.connect or self._named_connection)
                stack.callback(connection.close, retry=False)
                return connection

            yield _Sessions(connect)

    def plan(self, connection: "_Sessions", statement: Statement) -> Plan:
        text = bare(lex(";".join([*statement.setup, statement.sql]), TRAITS))
        _refuse_other_charges(text)
        try:
            [[plan]] = connection.ask(f"EXPLAIN USING JSON {statement.sql}", statement.setup).rows
        except CannotPriceError:
            if other := self._plan_beside_catalog(connection, statement):
                return other
            raise
        return Plan(_assigned(json.loads(plan)))

    def _plan_beside_catalog(self, connection: "_Sessions", statement: Statement) -> Plan | None:
        """EXPLAIN fails on INFORMATION_SCHEMA, which has no bytes. Other tables count whole."""
        try:
            reads = reads_under(self, connection, statement)
        except UnsafeCall:  # a secure view, which does not say what it reads
            return None
        words = {token.text.strip('"').upper() for sql in reads.queries for token in sql}
        if "INFORMATION_SCHEMA" not in words:
            return None
        write = as_write(lex(statement.sql, TRAITS))
        query = replace(statement, sql=render(work_of(write))) if write else statement
        self.columns(connection, query)  # which finds its faults
        tables = [name for name, stored in reads.relations.items() if stored.kind != "view"]
        scans = (Statement(f"SELECT * FROM {_written(name)}") for name in tables)
        figure = sum(self.plan(connection, scan).figure for scan in scans)
        return Plan(figure, notes=(_BESIDE_CATALOG,) * bool(tables))

    def describe(self, connection: "_Sessions", name: Name) -> Relation | None:
        if len(name) != 3 or name[1] == "INFORMATION_SCHEMA" or name[0] == "SNOWFLAKE":
            return None
        where = f"LIKE {literal(name[2], TRAITS)} IN SCHEMA {_written(name[:2])}"
        if not (found := connection.shown(f"SHOW OBJECTS {where}", name[2])):
            return None
        columns = dict(self.columns(connection, Statement(f"SELECT * FROM {_written(name)}")))
        if found["kind"] == "VIEW":
            view = connection.shown(f"SHOW VIEWS {where}", name[2])
            kind = "materialized view" if view.get("is_materialized") == "true" else "view"
            return Relation(columns, view.get("text") or "", kind)
        keys = {word.upper() for word in re.findall(r"\w+", found.get("cluster_by") or "")}
        layout = frozenset(column for column in columns if column.upper() in keys)
        kind = "dynamic table" if found.get("is_dynamic") == "Y" else "table"
        kind = f"iceberg {kind}" if found.get("is_iceberg") in ("Y", "YES") else kind
        return Relation(columns, kind=kind, layout=layout)

    def run(self, connection: "_Sessions", statement: Statement) -> Rows:
        with self._sent(connection, statement) as (cursor, _):
            return Rows(_columns(cursor.description), cursor.fetchmany(statement.most_rows))

    def write(self, connection: "_Sessions", statement: Statement) -> Rows:
        with self._sent(connection, statement) as (cursor, seconds):
            asked = _BYTES_SCANNED.format(literal(cursor.sfqid, TRAITS))
        try:
            [[scanned]] = connection.ask(asked).rows
        except CannotPriceError:  # it takes OPERATE or MONITOR on the warehouse
            return Rows(seconds=seconds)
        return Rows(figure=float(scanned or 0), seconds=seconds)

    @contextlib.contextmanager
    def _sent(self, connection: "_Sessions", statement: Statement) -> Iterator[tuple[Any, float]]:
        """The cursor of a statement that has been checked and run, and the seconds that it took."""
        reads = reads_under(self, connection, statement)
        homes = [name[:2] for name, stored in reads.relations.items() if stored.kind == "view"]
        own = connection.functions_in_reach(
            [*self.search_path(connection, statement.setup), *homes]
        )
        for sql in reads.queries:
            _refuse_other_charges(bare(sql))
            refuse_to_run(_unsafe(sql, own))
        settings = _parameters(statement.setup) | {"USE_CACHED_RESULT": "false"}
        with _cursor(connection.after(statement.setup)) as cursor:
            start = time.monotonic()
            cursor.execute(statement.sql, **_limits(math.ceil(statement.seconds), settings))
            yield cursor, time.monotonic() - start

    def columns(self, connection: "_Sessions", statement: Statement) -> Sequence[tuple[str, str]]:
        with _cursor(connection.after(statement.setup)) as cursor:  # which only compiles it
            return _columns(cursor.describe(statement.sql, **_limits(_SECONDS, {})))

    def search_path(
        self, connection: "_Sessions", setup: tuple[str, ...]
    ) -> Sequence[tuple[str, str]]:
        session = connection.after(setup)
        return [(session.database or "", session.schema or "")]

    def _named_connection(self) -> "SnowflakeConnection":
        from snowflake import connector
        from snowflake.connector.config_manager import CONFIG_MANAGER

        name = self.connection_name or CONFIG_MANAGER["default_connection_name"]
        limits = dict.fromkeys(["login_timeout", "network_timeout", "socket_timeout"], _SECONDS)
        return connector.connect(connection_name=name, **limits)


class _Sessions:
    """One connection for each series of `USE`s, since those last for a session."""

    def __init__(self, connect: "Callable[[], SnowflakeConnection]") -> None:
        self._connect = connect
        self._connections: dict[tuple[str, ...], SnowflakeConnection] = {(): connect()}
        self._lock = threading.Lock()
        self._listed = functools.cache(self._list)

    def functions_in_reach(self, homes: Iterable[Name]) -> set[str]:
        """The users' functions that a bare name can mean in these schemas, in lower case."""
        [setting] = self._listed("SHOW PARAMETERS LIKE 'SEARCH_PATH'")
        names: set[str] = set()
        for home, entry in itertools.product(homes, items(lex(setting["value"], TRAITS))):
            relative = {"$CURRENT": home[1:], "$PUBLIC": ("PUBLIC",)}.get(render(entry).upper())
            if all(schema := (home[0], *(relative or name_of(entry, TRAITS)))[-2:]):
                found = self._listed(f"SHOW USER FUNCTIONS IN SCHEMA {_written(schema)}")
                if len(found) >= _MOST_SHOWN:
                    raise UnsafeCall(f"{schema[1]} has too many functions to check, so none is run")
                names |= {function["name"].lower() for function in found}
        return names

    def after(self, setup: tuple[str, ...]) -> "SnowflakeConnection":
        uses = tuple(each for each in setup if not _parameters((each,)))
        with self._lock:
            if uses not in self._connections:
                connection = self._connect()
                if connection in self._connections.values():
                    raise ValueError("to follow a USE, `connect` must return a new connection")
                for use in uses:
                    _execute(connection, use)
                self._connections[uses] = connection
            return self._connections[uses]

    def ask(self, text: str, uses: tuple[str, ...] = ()) -> Rows:
        return _execute(self.after(uses), text)

    def shown(self, command: str, name: str) -> dict[str, Any]:
        """The row of a `SHOW` for exactly this name, since `LIKE` ignores case. Empty if none."""
        return next((row for row in self._list(command) if row["name"] == name), {})

    def _list(self, command: str) -> list[dict[str, Any]]:
        try:
            found = self.ask(command)
        except _NoSuchObject:
            return []
        keys = [key.lower() for key, _ in found.columns]
        return [dict(zip(keys, row, strict=True)) for row in found.rows]


class _NoSuchObject(CannotPriceError):
    pass


def _parameters(setup: tuple[str, ...]) -> dict[str, str]:
    """What `ALTER SESSION` sets. It is sent with each statement, as both refs share a session."""
    found = {}
    for sql in (lex(each, TRAITS) for each in setup):
        for at in (at for at, token in enumerate(sql) if token.word == "="):
            found[sql[at - 1].word] = contents(sql[at + 1], TRAITS)
    return found


def _written(name: Name) -> str:
    return render(quoted(name, TRAITS))


def _unsafe(sql: Sql, own_functions: set[str]) -> set[str]:
    """The calls that have an effect or are not built in. No built-in one has a schema."""
    calls = {".".join(name) for name in calls_in(sql, TRAITS)}
    hidden = {word.lower() for word in _HAS_AN_EFFECT.findall(outline(sql))}
    return hidden | {name for name in calls if "." in name or name in own_functions}


def _columns(description: Sequence[Any] | None) -> list[tuple[str, str]]:
    from snowflake.connector.constants import FIELD_ID_TO_NAME

    kinds = ((column, FIELD_ID_TO_NAME[column.type_code]) for column in description or ())
    return [(column.name, _TYPES.get(kind, kind).format(column)) for column, kind in kinds]


def _refuse_other_charges(code: str) -> None:
    if call := _BILLED_ELSEWHERE.search(re.sub(r"""'[^']*'|"|\s*(?=\.)|(?<=\.)\s*""", "", code)):
        raise CannotPriceError(f"the plan leaves out what {call[1]} is billed for")


def _assigned(plan: Mapping[str, Any]) -> float:
    for operator in (operator for step in plan.get("Operations", ()) for operator in step):
        _refuse_other_charges(" ".join(operator.get("expressions", ())))  # as a view may hold
        kind = operator.get("operation", "")
        has_figure = "bytesAssigned" in operator
        if kind.startswith("External") or (kind in _STORED_DATA and not has_figure):
            source = ", ".join(operator.get("objects", ())) or "its source"
            raise CannotPriceError(f"the plan gives no reliable size for {source} ({kind})")
    if (assigned := plan.get("GlobalStats", {}).get("bytesAssigned")) is None:
        raise CannotPriceError("the plan gives no figure")
    return float(assigned)


def _log_in(connect: "Callable[[], SnowflakeConnection]") -> "SnowflakeConnection":
    from snowflake.connector import errors

    try:
        return connect()
    except errors.ConfigSourceError:  # the parser's message quotes the file
        raise ConnectionError(
            "cannot log in to Snowflake: its settings are not valid TOML"
        ) from None
    except errors.Error as error:
        raise ConnectionError(f"cannot log in to Snowflake: {_reason(error)}") from None


def _limits(seconds: int, settings: Mapping[str, str]) -> dict[str, Any]:
    """For exactly one statement. `timeout` is only a timer in our process, which may be killed."""
    settings = {**settings, "STATEMENT_TIMEOUT_IN_SECONDS": str(seconds)}
    return {"timeout": seconds, "num_statements": 1, "_statement_params": settings}


def _execute(connection: "SnowflakeConnection", text: str) -> Rows:
    with _cursor(connection) as cursor:
        cursor.execute(text, **_limits(_SECONDS, {}))
        return Rows(_columns(cursor.description), cursor.fetchall())


@contextlib.contextmanager
def _cursor(connection: "SnowflakeConnection") -> Iterator[Any]:
    from snowflake.connector import errors

    try:
        with connection.cursor() as cursor:
            yield cursor
    except errors.Error as error:
        is_login = str(error.errno).startswith("390")
        if (
            not isinstance(error, errors.ProgrammingError)
            or error.errno in _NOT_THE_SQL
            or is_login
        ):
            raise ConnectionError(f"cannot reach Snowflake: {_reason(error)}") from None
        kind = _NoSuchObject if error.errno in _NO_SUCH_OBJECT else CannotPriceError
        raise (AccessDenied if error.errno == _DENIED else kind)(_reason(error)) from None


def _reason(error: Exception) -> str:
    return one_line(getattr(error, "raw_msg", None) or str(error))
