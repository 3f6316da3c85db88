"""DuckDB's planner, asked through EXPLAIN on a connection that can change nothing."""

import contextlib
import functools
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.toolkit import (
    CannotPriceError,
    Name,
    Plan,
    Relation,
    Rows,
    Statement,
    Traits,
    Warehouse,
    calls_in,
    refuse_to_run,
    require_extra,
)
from kapso_cost.estimators.warehouses.duckdb.database import TRAITS, Database, written
from kapso_cost.estimators.warehouses.duckdb.plan import (
    Step,
    pairs_guessed_groups,
    rows_handled,
)
from kapso_cost.estimators.warehouses.duckdb.weights import WEIGHTS, weighted_rows
from kapso_cost.estimators.warehouses.watermarks import plan_with_watermarks

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_WEIGHTED = replace(
    TRAITS,
    figure="weighted_rows",
    basis="DuckDB's estimated rows, weighted by operator",
    row_written=WEIGHTS["built row"],
    value_written=WEIGHTS["built row"],
    pace=2e8,
)

_GUESSED = "The planner cannot count the groups that it joins, so this price may be far too high."
_COMPRESSED = "The size of a compressed file is a guess, so it may cost far more."
# One process's connections to a file share their settings.
_SETTINGS = threading.RLock()
_CONFIG: Any = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
_IS_OPEN = "SELECT current_setting('enable_external_access')"


@dataclass(frozen=True)
class DuckDB(Warehouse):
    """The rows that the operators of the queries in `files` are expected to handle, times `rate`.

    `database` is the caller's file, not one in the candidate, and is opened read-only. Queries may
    read other files only under `allowed_directories`. With `weighted`, a row counts by what its
    operator costs, which follows CPU time more closely.
    """

    database: str | os.PathLike[str]
    _: KW_ONLY
    allowed_directories: Sequence[str | os.PathLike[str]] = ()
    weighted: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.allowed_directories, str | os.PathLike):
            raise TypeError(f"allowed_directories must be a list, not {self.allowed_directories!r}")
        if self.scratch:
            raise ValueError("DuckDB is opened read-only, and needs no scratch schema")

    @property
    def traits(self) -> Traits:
        return _WEIGHTED if self.weighted else TRAITS

    @contextlib.contextmanager
    def open(self) -> Iterator[Database]:
        require_extra("duckdb", "duckdb", "sqlglot")
        import duckdb

        folders = [os.path.abspath(folder) for folder in self.allowed_directories]
        with _SETTINGS, tempfile.TemporaryDirectory(prefix="duckdb-") as spill:
            try:
                connection = self._connect(_CONFIG)
            except duckdb.Error as error:
                raise ConnectionError(f"cannot open the DuckDB database: {error}") from None
            with connection:
                # A read-only database alone would still let a query read any file.
                if connection.execute(_IS_OPEN).fetchall() == [(True,)]:
                    connection.execute("SET temp_directory = ?", [spill])  # not beside the file
                    if folders:
                        connection.execute("SET allowed_directories = ?", [folders])
                    connection.execute("SET enable_external_access = false")
                yield Database(connection)

    def plan(self, connection: Database, statement: Statement) -> Plan:
        def planned(each: Statement) -> Plan:
            plan = connection.plan(each, may_gain_rows=each is not statement)
            notes = [_GUESSED] * pairs_guessed_groups(plan)
            notes += [_COMPRESSED] * any(step.is_compressed for step in plan.walk())
            return Plan(self._figure(plan), plan.rows, tuple(notes))

        values = functools.partial(connection.ends, statement.setup)
        return plan_with_watermarks(statement, TRAITS, planned, values)

    def describe(self, connection: Database, name: Name) -> Relation | None:
        if name not in connection.sizes and name not in connection.views:
            return None
        try:
            columns = dict(self.columns(connection, Statement(f"FROM {written(name)}")))
        except CannotPriceError:  # a view whose table has gone
            columns = {}
        view = connection.views.get(name)
        return Relation(columns, view, "view") if view else Relation(columns)

    def run(self, connection: Database, statement: Statement) -> Rows:
        refuse_to_run({name[-1] for name in self.calls(connection, statement)} & connection.unsafe)
        return Rows(self.columns(connection, statement), connection.ask("", statement))

    def write(self, connection: Database, statement: Statement) -> Rows:
        refuse_to_run({name[-1] for name in self.calls(connection, statement)} & connection.unsafe)
        start = time.monotonic()
        plan = connection.write(statement)
        seconds = time.monotonic() - start
        return Rows(figure=self._figure(plan), seconds=seconds)

    def columns(self, connection: Database, statement: Statement) -> Sequence[tuple[str, str]]:
        described = connection.ask("DESCRIBE", replace(statement, most_rows=2**31))
        return [(name, "INTEGER" if kind == '"NULL"' else kind) for name, kind, *_ in described]

    def search_path(
        self, connection: Database, setup: tuple[str, ...]
    ) -> Sequence[tuple[str, str]]:
        asked = "SELECT current_database(), current_schema(), current_schemas(false)"
        [[database, first, listed]] = connection.ask("", Statement(asked, setup))
        return [(database, schema) for schema in dict.fromkeys([first, *listed, "main"])]

    def calls(self, connection: Database, statement: Statement) -> set[Name]:
        queries = connection.with_views(statement.sql)  # as even a string can name a view
        return {name for sql in queries for name in calls_in(sql, TRAITS)}

    def _connect(self, config: Any) -> "DuckDBPyConnection":
        import duckdb

        return duckdb.connect(os.fspath(self.database), True, config)

    def _figure(self, plan: Step) -> float:
        return float(round((weighted_rows if self.weighted else rows_handled)(plan)))
