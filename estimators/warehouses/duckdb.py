"""DuckDB's planner, asked through EXPLAIN on a connection that can change nothing."""

import contextlib
import functools
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.sql.creates import as_create, with_columns
from kapso_cost.estimators.sql.dialects import DUCKDB
from kapso_cost.estimators.sql.estimator import Measure, SqlEstimator
from kapso_cost.estimators.sql.names import Name, reads
from kapso_cost.estimators.sql.session import MissingTable, Price, Query, Shape, SizingSession
from kapso_cost.estimators.sql.tokens import Sql, joined, quoted, render, split
from kapso_cost.estimators.sql.writes import as_write, work_of
from kapso_cost.estimators.warehouses.duckdb_joins import Joins, aliases_in
from kapso_cost.estimators.warehouses.duckdb_plan import PlanReader, Step, rows_handled
from kapso_cost.estimators.warehouses.duckdb_weights import weighted_rows

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# One process's connections to a file share their settings.
_SETTINGS = threading.Lock()
_TABLES = "SELECT database_name, schema_name, table_name, estimated_size FROM duckdb_tables()"
_VIEWS = """
    SELECT lower(view_name), string_agg(sql, ' ') FROM duckdb_views() WHERE NOT internal GROUP BY 1
"""
_VIEW = """
    SELECT database_name, schema_name, sql FROM duckdb_views()
    WHERE NOT internal AND lower(concat_ws('.', database_name, schema_name, view_name)) = ?
"""


@dataclass(frozen=True)
class DuckDB(SqlEstimator):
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

    @property
    def _measure(self) -> Measure:
        if self.weighted:
            return Measure("weighted_rows", "DuckDB's estimated rows, weighted by operator")
        return Measure("rows", "DuckDB's estimated rows")

    @contextlib.contextmanager
    def _open(self) -> Iterator["_Session"]:
        require_extra("duckdb", "duckdb", "sqlglot")
        import duckdb

        folders = [os.path.abspath(folder) for folder in self.allowed_directories]
        config: Any = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
        with _SETTINGS, duckdb.connect(os.fspath(self.database), True, config) as connection:
            # A read-only database alone would still let a query read any file.
            if folders:
                connection.execute("SET allowed_directories = ?", [folders])
            connection.execute("SET enable_external_access = false")
            yield _Session(connection, weighted_rows if self.weighted else rows_handled)


class _Session(SizingSession):
    dialect = DUCKDB
    row_id = "rowid"

    def __init__(self, connection: "DuckDBPyConnection", figure: Callable[[Step], float]) -> None:
        self._connection = connection
        self._figure = figure
        tables = connection.execute(_TABLES).fetchall()
        self._paths = {".".join(path).lower(): path for *path, _ in tables}
        self._sizes = {".".join(path).lower(): size for *path, size in tables}
        self._views = dict(connection.execute(_VIEWS).fetchall())
        self._distinct = functools.cache(self._count_distinct)
        self._view = functools.cache(self._read_view)

    def price(self, query: Query) -> Price:
        if write := as_write(query.sql):  # which a read-only database will not even plan
            query = replace(query, sql=work_of(write))
        plan = self._plan(query)
        if query.is_model and plan.table:
            # A scan alone counts only what it reads, so a copy would cost no more than a selection.
            plan = Step("PROJECTION", {}, [plan], plan.rows)
        return Price(float(round(self._figure(plan) + self._filtered_from_files(query, plan))))

    def shape(self, query: Query) -> Shape:
        columns = {name: kind for name, kind, *_ in self._ask("DESCRIBE", query)}
        return Shape(columns, self._plan(query).rows)

    def home(self, setup: tuple[Sql, ...]) -> tuple[str, str]:
        with self._cursor(setup) as cursor:
            [home] = cursor.execute("SELECT current_database(), current_schema()").fetchall()
        return home

    def view_query(self, name: Name, setup: tuple[Sql, ...]) -> Sql:
        if name[-1] not in self._views:
            return ()
        found = self._connection.execute(_VIEW, [".".join(name)]).fetchone()
        if not found or not (view := as_create(next(split(found[2], DUCKDB))[1])):
            return ()
        query = with_columns(view.query, view.columns, DUCKDB)
        for read in reversed([*reads(query)]):  # a bare name is first sought beside the view
            beside = joined(".", [*map(quoted, found[:2]), query[read.start : read.end]])
            if len(read.name) == 1 and self.exists(beside):
                query = query[: read.start] + beside + query[read.end :]
        return query

    def _plan(self, query: Query) -> Step:
        plan = self._explain(query)
        if query.growth and any(step.name == "EMPTY_RESULT" for step in plan.walk()):
            # The stored table has no such rows, but the one that will be built may.
            with self._without("statistics_propagation"):
                return self._explain(query)
        return plan

    def _filtered_from_files(self, query: Query, plan: Step) -> float:
        """A file's scan states the rows that pass its filters, and not those that it reads."""
        if not any("Filters" in scan.details for scan in _file_scans(plan)):
            return 0
        with self._without("filter_pushdown"):
            read = sum(scan.rows for scan in _file_scans(self._explain(query)))
        return max(0, read - sum(scan.rows for scan in _file_scans(plan)))

    def _explain(self, query: Query) -> Step:
        [[_, text]] = self._ask("EXPLAIN (FORMAT JSON)", query)
        growth = {".".join(name): factor for name, factor in query.growth.items()}
        joins = Joins(
            aliases_in(query.sql, self._view) if "HASH_JOIN" in text else {}, self._distinct
        )
        [root] = json.loads(text)
        return PlanReader(self._sizes, growth, joins.matches).read(root)

    def _ask(self, command: str, query: Query) -> list[Any]:
        import duckdb

        text, values = query.numbered()
        with self._cursor(query.setup) as cursor:
            kinds = [statement.type for statement in cursor.extract_statements(text)]
            if kinds != [duckdb.StatementType.SELECT]:
                raise ValueError(
                    "DuckDB cannot plan this without running it; if it is a PIVOT, "
                    "list its values with IN"
                )
            return cursor.execute(f"{command} {text}", values).fetchall()

    @contextlib.contextmanager
    def _cursor(self, setup: tuple[Sql, ...]) -> Iterator["DuckDBPyConnection"]:
        import duckdb

        try:
            with self._connection.cursor() as cursor:
                for setting in setup:
                    cursor.execute(render(setting))
                yield cursor
        except duckdb.Error as error:
            problem = " ".join(str(error).partition("\n\nLINE ")[0].split())
            if isinstance(error, duckdb.PermissionException):
                problem += "; name its folder in allowed_directories"
            is_missing = re.search(r"(Table|Schema) with name .* does not exist", problem)
            raise (MissingTable if is_missing else ValueError)(problem) from None

    @contextlib.contextmanager
    def _without(self, optimizer: str) -> Iterator[None]:
        self._connection.execute("SET disabled_optimizers = ?", [optimizer])
        try:
            yield
        finally:
            self._connection.execute("RESET disabled_optimizers")

    def _count_distinct(self, table: str, column: str) -> float | None:
        """From the statistics that the table keeps."""
        if table not in self._paths:
            return None
        path = ".".join(render(quoted(part)) for part in self._paths[table])
        with contextlib.suppress(ValueError), self._cursor(()) as cursor:
            found = cursor.execute(f"SELECT stats({render(quoted(column))}) FROM {path} LIMIT 1")
            count = re.search(r"(?i)approx.unique'?: (\d+)", str(found.fetchall()))
            return float(count[1]) if count else None
        return None

    def _read_view(self, name: str) -> Sql:
        return tuple(token for _, sql in split(self._views.get(name, ""), DUCKDB) for token in sql)


def _file_scans(plan: Step) -> list[Step]:
    return [step for step in plan.walk() if "Function" in step.details and not step.inputs]
