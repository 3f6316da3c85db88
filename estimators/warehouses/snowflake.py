"""The bytes that Snowflake would scan, from EXPLAIN. Snowflake bills time, so this is a proxy."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from kapso_cost.contract.text import one_line
from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.sql.dialects import SNOWFLAKE
from kapso_cost.estimators.sql.estimator import TIB, Measure, SqlEstimator
from kapso_cost.estimators.sql.session import MissingTable, Price, Query, Session
from kapso_cost.estimators.sql.tokens import Sql, render

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection

_SECONDS = 15
_NO_SUCH_OBJECT = {2003, 2043}
_STORED_DATA = ("TableScan", "ExternalScan", "SecureView")


@dataclass(frozen=True)
class Snowflake(SqlEstimator):
    """The bytes left to scan after pruning, for the SQL in `files`, at `rate` for each TiB.

    Snowflake bills a warehouse's time and not bytes, so only you can say what `rate` is.
    `connection_name` is one in connections.toml. `connect` is a function that returns a new
    connection.
    """

    connection_name: str | None = None
    _: KW_ONLY
    connect: "Callable[[], SnowflakeConnection] | None" = field(default=None, repr=False)
    rate: float = field()

    _measure = Measure("bytes_assigned", "Snowflake's plan: bytes assigned after pruning", per=TIB)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.connect is not None and not callable(self.connect):
            raise TypeError(
                "connect must be a function that returns a connection: write `lambda: ...`"
            )
        if self.connect and self.connection_name:
            raise ValueError("give either connection_name or connect, and not both")

    @contextlib.contextmanager
    def _open(self) -> Iterator["_Session"]:
        require_extra("snowflake", "snowflake.connector", "sqlglot", python="3.11")
        with contextlib.ExitStack() as stack:

            def connect() -> "SnowflakeConnection":
                connection = _log_in(self.connect or self._named_connection)
                stack.callback(connection.close, retry=False)
                return connection

            yield _Session(connect)

    def _named_connection(self) -> "SnowflakeConnection":
        from snowflake import connector
        from snowflake.connector.config_manager import CONFIG_MANAGER

        name = self.connection_name or CONFIG_MANAGER["default_connection_name"]
        limits = dict.fromkeys(["login_timeout", "network_timeout", "socket_timeout"], _SECONDS)
        return connector.connect(connection_name=name, **limits)


class _Session(Session):
    dialect = SNOWFLAKE
    workers = 8

    def __init__(self, connect: "Callable[[], SnowflakeConnection]") -> None:
        self._connect = connect
        self._connections: dict[tuple[str, ...], SnowflakeConnection] = {(): connect()}
        self._lock = threading.Lock()

    def home(self, setup: tuple[Sql, ...]) -> tuple[str, str]:
        connection = self._connection(setup)
        return connection.database or "", connection.schema or ""

    def price(self, query: Query) -> Price:
        text = render(query.sql, lambda token: _literal(query.params[token.key]))
        [[plan]] = _execute(self._connection(query.setup), f"EXPLAIN USING JSON {text}")
        return Price(_assigned(json.loads(plan)))

    def _connection(self, setup: tuple[Sql, ...]) -> "SnowflakeConnection":
        """A `USE` lasts for a session, so a file that has one cannot share the others'."""
        uses = tuple(map(render, setup))
        with self._lock:
            if uses not in self._connections:
                connection = self._connect()
                if connection in self._connections.values():
                    raise ValueError("to follow a USE, `connect` must return a new connection")
                for use in uses:
                    _execute(connection, use)
                self._connections[uses] = connection
            return self._connections[uses]


def _literal(value: object) -> str:
    """The connector would write the values in too, but how depends on the connection."""
    from sqlglot import exp

    if isinstance(value, list | tuple):
        return ", ".join(map(_literal, value))
    text = exp.convert(value).sql("snowflake")
    return f"({text})" if text.startswith("-") else text  # after a minus, it would be a comment


def _assigned(plan: Mapping[str, Any]) -> float:
    for operator in (operator for step in plan.get("Operations", ()) for operator in step):
        kind = operator.get("operation", "")
        has_figure = "bytesAssigned" in operator
        if kind.startswith("External") or (kind in _STORED_DATA and not has_figure):
            source = ", ".join(operator.get("objects", ())) or "its source"
            raise ValueError(f"the plan gives no reliable size for {source} ({kind})")
    if (assigned := plan.get("GlobalStats", {}).get("bytesAssigned")) is None:
        raise ValueError("the plan gives no figure")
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


def _execute(connection: "SnowflakeConnection", text: str) -> list[Any]:
    from snowflake.connector import errors

    try:
        with connection.cursor() as cursor:
            cursor.execute(text, timeout=_SECONDS, num_statements=1)  # so a second is refused
            return list(cursor.fetchall())
    except errors.ProgrammingError as error:
        kind = MissingTable if error.errno in _NO_SUCH_OBJECT else ValueError
        raise kind(_reason(error)) from None
    except errors.Error as error:
        raise ConnectionError(f"cannot reach Snowflake: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    return one_line(getattr(error, "raw_msg", None) or str(error))
