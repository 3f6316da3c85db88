"""A connection to DuckDB: its dialect, its plans and its statistics."""

import contextlib
import functools
import json
import re
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.toolkit import (
    CannotPriceError,
    Name,
    Sql,
    Statement,
    Traits,
    UnreadableFile,
    column_name,
    lex,
    name_of,
    quoted,
    reachable,
    render,
)
from kapso_cost.estimators.warehouses.duckdb import files, running, statistics
from kapso_cost.estimators.warehouses.duckdb.joins import Keys, aliases_in
from kapso_cost.estimators.warehouses.duckdb.plan import (
    PlanReader,
    Step,
    as_run,
)
from kapso_cost.estimators.warehouses.duckdb.statistics import (
    Statistics,
    made_up_in,
    read_statistics,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CHANGE_VALUES = (
    r"TIME ?ZONE|CALENDAR|DEFAULT_(?:NULL_ORDER|ORDER|COLLATION)|PRESERVE_INSERTION_ORDER"
    r"|IEEE_FLOATING_POINT_OPS|OLD_IMPLICIT_CASTING"
)

TRAITS = Traits(
    dialect="duckdb",
    figure="rows",
    basis="DuckDB's estimated rows",
    is_exclusive=True,
    estimates_rows=True,
    row_written=1,
    series="repeat(0, {rows})",
    row_id="rowid",
    unpruned="",
    exact_text='CAST({} AS VARCHAR) COLLATE "binary"',
    exact_by_type=(
        (r".*UNION\(", "md5_number(concat({0}::TEXT, to_json({0})))"),  # with its tag
        (r"(DECIMAL\((\d|1[0-8]),\d+\)|TIMESTAMP[ \w]*)$", "{0}"),  # 64 bits, so as they are
    ),
    row_hash="hash(hash({}))",
    # One hash() collides on some texts that differ in two places, but not once they are shifted.
    text_hash="hash({0}), hash('four' || {0})",
    scratch=("kapso_scratch", "main"),  # since a temporary table would end with its cursor
    like="( LIKE {} )",
    pace=2e6,
    least_seconds=1,
    temporary_schemas=("temp",),
    placeholder=r"\$(\w+)|(\?)|(?i:getvariable)\s*\(\s*'(\w+)'\s*\)",
    marker="${number}",
    client_command=r"\.[a-z]",
    setup=r"(USE|(RE)?SET( SESSION)? (SEARCH_PATH|SCHEMA|PREFER_RANGE_JOINS|\w+_JOIN_THRESHOLD"
    r"|ASOF_LOOP_\w+|INTEGER_DIVISION))( (\w+|[\"'.,=]))*$",
    session_setting=rf"(RE)?SET( SESSION| GLOBAL)? ({_CHANGE_VALUES})( (\w+|['=]))*$",
    variable=r"SET VARIABLE \w+ (=|TO) ",
    free=r"(INSTALL|LOAD|(FORCE )?CHECKPOINT)\b|PRAGMA (THREADS|MEMORY_LIMIT|(EN|DIS)ABLE_PRO\w+)\b"
    r"|CREATE( OR REPLACE)?( PERSISTENT| TEMPORARY)? SECRET\b|(VACUUM|VACUUM ANALYZE)$",
    refused=r"SET( SESSION| GLOBAL| LOCAL)? (DISABLED_OPTIMIZERS|ENABLE_OPTIMIZER|DEBUG_\w+)\b",
)

_TABLES = "SELECT database_name, schema_name, table_name, estimated_size FROM duckdb_tables()"
_COPY = re.compile(r"CREATE\s+TABLE (\S+) \( LIKE (.*) \)")
_HAS_NO_PLAN = re.compile(r"ALTER|DROP|CREATE\s+(UNIQUE )?INDEX")
_OF_ALL_CURSORS = re.compile(rf"(?im)^\s*SET\s+(GLOBAL\s+)?({_CHANGE_VALUES})\b")
_VIEWS = "SELECT database_name, schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal"


class Database:
    def __init__(self, connection: "DuckDBPyConnection") -> None:
        self._connection = connection
        self.sizes: dict[Name, int] = self._listed(_TABLES)
        self.views: dict[Name, str] = self._listed(_VIEWS)
        self._sizes_by_path = {".".join(name): size for name, size in self.sizes.items()}
        self._views_by_word: dict[str, str] = {}
        for name, text in self.views.items():
            self._views_by_word[name[-1]] = f"{self._views_by_word.get(name[-1], '')} {text}"
        self._statistics = functools.cache(self._read_statistics)
        self._row_groups = functools.cache(self._read_row_groups)
        self._source = functools.cache(self._read_source)

    @functools.cached_property
    def unsafe(self) -> set[str]:
        return running.unsafe(self._connection.execute(running.CATALOG).fetchall())

    def plan(self, statement: Statement, may_gain_rows: bool = False) -> Step:
        plan = self._read(statement)
        is_empty = any(step.name == "EMPTY_RESULT" for step in plan.walk())
        if is_empty and (statement.growth or may_gain_rows):
            # The stored table has no such rows, but the one that will be built may.
            with self._without("statistics_propagation"):
                return self._read(statement)
        return plan

    def ask(self, command: str, statement: Statement) -> list[Any]:
        import duckdb

        with self._cursor(statement) as cursor:
            kinds = [each.type for each in cursor.extract_statements(statement.sql)]
            if kinds != [duckdb.StatementType.SELECT]:
                raise CannotPriceError(
                    "DuckDB cannot plan this without running it; if it is a PIVOT, "
                    "list its values with IN"
                )
            values = [value for _, value in statement.params]
            cursor.execute(f"{command} {statement.sql}", values)
            return cursor.fetchmany(statement.most_rows)

    def write(self, statement: Statement) -> Step:
        """Send a statement, and give the steps that it ran. The user's file is read-only."""
        with self._cursor(statement) as cursor:
            cursor.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {TRAITS.scratch[0]} (READ_WRITE)")
            if copy := _COPY.fullmatch(statement.sql):
                running.create_like(cursor, copy[1], copy[2], TRAITS)
            elif len(cursor.extract_statements(statement.sql)) != 1:
                raise CannotPriceError("DuckDB cannot build this; list a PIVOT's values with IN")
            elif _HAS_NO_PLAN.match(statement.sql):
                cursor.execute(statement.sql)
            else:
                values = [value for _, value in statement.params]
                cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement.sql}", values)
                return as_run(json.loads(cursor.fetchall()[0][1]))
        return as_run({})

    def _read(self, statement: Statement) -> Step:
        [[_, text]] = self.ask("EXPLAIN (FORMAT JSON)", statement)
        needs_text = re.search(r"_JOIN|GROUP_BY|READ_|PARQUET", text)
        made_up, rest = made_up_in(statement.sql)
        queries = self.with_views(rest) if needs_text else []
        reads = files.reads_in(queries) if re.search("READ_|PARQUET", text) else ()
        sources = [source for read in reads if (source := self._source(*read))]
        growth = {".".join(name): factor for name, factor in statement.growth.items()}
        keys = Keys(aliases_in(queries), self._statistics, made_up)
        [root] = json.loads(text)
        sizes, most = self._sizes_by_path, max(made_up, default=0)
        return PlanReader(sizes, growth, sources, keys.rows, self._row_groups, most).read(root)

    def with_views(self, text: str) -> list[Sql]:
        """The statement, and each stored view that may be under it."""

        def views_in(text: str) -> list[str]:
            words = {token.text.strip("\"'").lower() for token in lex(text, TRAITS)}
            return [self._views_by_word[w] for w in sorted(words & self._views_by_word.keys())]

        return [lex(each, TRAITS) for each in reachable([text], views_in)]

    def _read_source(self, source: str, paths: str) -> files.Source | None:
        def ask(sql: str) -> list[Any]:
            return self.ask("", Statement(sql))

        try:
            [[_, text]] = self.ask("EXPLAIN (FORMAT JSON)", Statement(f"FROM {source}"))
        except CannotPriceError:  # it was only a string, or its path is a parameter
            return None
        [scan] = json.loads(text)
        while scan["children"]:
            [scan, *_] = scan["children"]
        function, guess = scan["name"].strip(), scan["extra_info"].get("Estimated Cardinality", 0)
        try:
            counted = files.count_rows(ask, function, source, paths)
        except CannotPriceError:  # whose message may quote a row
            raise CannotPriceError(f"the first rows of a file do not fit {function}") from None
        return files.Source(function, float(guess), *counted)

    @contextlib.contextmanager
    def _cursor(self, statement: Statement) -> Iterator["DuckDBPyConnection"]:
        import duckdb

        try:
            with self._connection.cursor() as cursor:
                deadline = threading.Timer(statement.seconds, cursor.interrupt)
                deadline.start()
                try:
                    if statement.memory:  # past which it spills to disk
                        cursor.execute("SET memory_limit = ?", [f"{statement.memory} bytes"])
                    for setting in statement.setup:
                        cursor.execute(setting)
                    yield cursor
                finally:
                    deadline.cancel()
                    for scope, name in _OF_ALL_CURSORS.findall("\n".join(statement.setup)):
                        self._connection.execute(f"RESET {scope} {name}")
        except duckdb.InterruptException:
            raise TimeoutError(f"DuckDB did not answer in {statement.seconds:g} s") from None
        except (duckdb.OutOfMemoryException, duckdb.FatalException) as error:
            raise ConnectionError(f"DuckDB did not answer: {error}") from None
        except duckdb.Error as error:
            problem = " ".join(str(error).partition("\n\nLINE ")[0].split())
            if isinstance(error, duckdb.PermissionException):
                remedy = "name its folder in allowed_directories, on a DuckDB(...)"
                if path := re.search(r'Cannot access (?:file|directory) "(.*)"', problem):
                    raise UnreadableFile.at(path[1], f"is not allowed; {remedy}") from None
                problem += f"; {remedy}"
            if path := re.match(r'IO Error: No files found that match the pattern "(.*)"', problem):
                raise UnreadableFile.at(path[1], "does not exist") from None
            raise CannotPriceError(problem) from None

    @contextlib.contextmanager
    def _without(self, optimizer: str) -> Iterator[None]:
        self._connection.execute("SET disabled_optimizers = ?", [optimizer])
        try:
            yield
        finally:
            self._connection.execute("RESET disabled_optimizers")

    def _listed(self, query: str) -> dict[Name, Any]:
        rows = self._connection.execute(query).fetchall()
        return {tuple(part.lower() for part in name): value for *name, value in rows}

    def _read_row_groups(self, table: str, column: str) -> dict[int, statistics.Group]:
        name = next(name for name in self.sizes if ".".join(name) == table)
        params = (("$1", written(name)), ("$2", column))
        with contextlib.suppress(CannotPriceError):  # an attached database of another kind
            segments = self.ask("", Statement(statistics.STORAGE, (), params, most_rows=2**31))
            return statistics.row_groups(segments)
        return {}

    def ends(self, setup: tuple[str, ...], table: Sql, column: Sql) -> tuple[str, Sequence[str]]:
        """A stored column's type, and its least and greatest value."""
        given = name_of(table, TRAITS)
        names = [name for name in self.sizes if name[-len(given) :] == given]
        if len(names) != 1 or (len(given) < 3 and given[-1] in self._views_by_word):
            return "", ()
        found = self._statistics(".".join(names[0]), column_name(column[0], TRAITS))
        asked = Statement(f"SELECT {render(column)} FROM {render(table)}", setup)
        [[_, kind, *_]] = self.ask("DESCRIBE", asked)
        return kind, found.ends if found else ()

    def _read_statistics(self, table: str, column: str) -> Statistics | None:
        for name in (name for name in self.sizes if ".".join(name) == table):
            asked = f"SELECT stats({written(column)})::VARCHAR FROM {written(name)} LIMIT 1"
            with contextlib.suppress(CannotPriceError):  # it has no such column
                return read_statistics(str(self.ask("", Statement(asked))))
        return None


def written(name: Name | str) -> str:
    return render(quoted(name, TRAITS))
