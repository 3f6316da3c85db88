"""PostgreSQL's planner, asked through EXPLAIN.

A text may hold two statements despite our split. So it goes by the extended protocol, which
refuses a second one, after an options list that leaves no place for ANALYZE,
in a read-only transaction that is rolled back. Such a transaction may also fill
a temporary table, so `verify` leaves it only to create, alter or drop one.
"""

import contextlib
import functools
import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.toolkit import (
    OPENED,
    CannotPriceError,
    Name,
    Plan,
    Relation,
    Rows,
    Sql,
    Statement,
    Traits,
    Warehouse,
    as_create,
    as_write,
    bare,
    column_name,
    find,
    lex,
    reads_under,
    refuse_to_run,
    render,
    require_extra,
    total,
    work_of,
)
from kapso_cost.estimators.warehouses.postgresql import catalog
from kapso_cost.estimators.warehouses.postgresql.login import connect
from kapso_cost.estimators.warehouses.postgresql.plan import PlanNode, measured, nodes, scaled
from kapso_cost.estimators.warehouses.watermarks import plan_with_watermarks

if TYPE_CHECKING:
    from psycopg import Connection, Cursor

_COLON = r"""(?<![\w:"'\[\])]):"""  # and not a cast, a slice or a path into JSON
_PRICES = r"\w+_COST|EFFECTIVE_CACHE_SIZE"  # which change the planner's yardstick, and not the work
_CHOICES = (
    r"SEARCH_PATH|SCHEMA|ENABLE_\w+|WORK_MEM|HASH_MEM_MULTIPLIER|\w+_COLLAPSE_LIMIT|GEQO\w*"
    r"|MAX_PARALLEL_WORKERS_PER_GATHER|MIN_PARALLEL_\w+|PARALLEL_LEADER_\w+|CONSTRAINT_EXCLUSION"
    r"|RECURSIVE_WORKTABLE_FACTOR|TIME ?ZONE|DATESTYLE|INTERVALSTYLE"
)
_NO_POLICIES = "SET LOCAL row_security = off"
# Compiling an expression over hundreds of columns takes minutes, and cannot be interrupted.
_LONGEST_TO_COMPILE = 5000
_DISABLED = 1e10  # what the planner adds for a step that it was told to avoid, before version 18

TRAITS = Traits(
    dialect="postgres",
    figure="planner_cost",
    basis="PostgreSQL's planner cost",
    plans_writes=True,
    estimates_rows=True,
    row_written=0.02,
    row_id="ctid",
    unpruned="OFFSET 0",
    exact_text='CAST({} AS text) COLLATE "C"',
    like="( LIKE {} INCLUDING ALL EXCLUDING IDENTITY EXCLUDING GENERATED )",
    analyze="ANALYZE {}",
    has_indexes=True,
    pace=1e4,
    least_seconds=2,
    row_hash="hashtextextended(ROW({})::text, 0)",
    temporary_schemas=("pg_temp",),
    placeholder=rf"""\$(\d+)|%\((\w+)\)s|{_COLON}([^\W\d]\w*)|{_COLON}'(\w+)'|{_COLON}"(\w+)\"""",
    marker="${number}",
    client_command=r"\\",
    setup=rf"(RE)?SET( SESSION| LOCAL)? ({_CHOICES}|{_PRICES})( (\w+|[\d.]+|[-\"'.,=]))*$",
    free=r"(LOCK|NOTIFY|SET CONSTRAINTS)\b",
)

# Planning can run a function. It must end before the estimate's default timeout does.
_LIMIT_TIME = """
    SELECT set_config('statement_timeout', $1::bigint::text, true)
    WHERE current_setting('statement_timeout') = '0'
"""
_SHORTEN_TIME = """
    SELECT set_config('statement_timeout', $1::bigint::text, true) FROM pg_settings
    WHERE name = 'statement_timeout' AND setting::bigint > $1::bigint
"""
_RELATION = """
    SELECT relkind, CASE WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(pg_class.oid) END,
        (SELECT json_object_agg(attname, format_type(atttypid, atttypmod) ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped),
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum IN (
            SELECT indkey[0] FROM pg_index WHERE indrelid = pg_class.oid UNION ALL
            SELECT partattrs[0] FROM pg_partitioned_table WHERE partrelid = pg_class.oid))
    FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace
    WHERE current_database() = $1 AND nspname = $2 AND relname = $3
        AND relkind IN ('r', 'p', 'f', 'v', 'm')
"""
_KINDS = {"v": "view", "m": "materialized view"}
_TYPE_NAMES = """
    SELECT format_type(kind::oid, nullif(size, -1)::int)
    FROM unnest($1::bigint[], $2::bigint[]) AS described (kind, size)
"""
_TABLE_NAMED = """
    SELECT nspname, relname FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace
    WHERE pg_class.oid = $1::text::regclass
"""
# Lost connections, logins, deadlocks, resources, locks, and timeouts or an operator's act.
_NOT_THE_SQL = ("08", "28", "40", "53", "55P03", "57", "58", "HV")


class _Denied(CannotPriceError):
    pass


@dataclass(frozen=True)
class PostgreSQL(Warehouse):
    """The planner's total cost of the SQL in `files`, times `rate`.

    It connects as libpq does: by `conninfo`, the PG* variables and ~/.pgpass. A plan that hides
    the work of a user's function or trigger is an error, or with `allow_opaque` gets a note.
    """

    conninfo: str = field(default="", repr=False)
    _: KW_ONLY
    allow_opaque: bool = False

    traits = TRAITS

    def open(self) -> contextlib.AbstractContextManager["Connection[Any]"]:
        require_extra("postgresql", "psycopg", "sqlglot")
        return contextlib.closing(connect(self.conninfo))

    def plan(self, connection: "Connection[Any]", statement: Statement) -> Plan:
        def values(table: Sql, column: Sql) -> tuple[str, Sequence[str]]:
            with _cursor(connection, statement) as cursor:
                return catalog.sampled_values(cursor, bare(table), column_name(column[0], TRAITS))

        def planned(each: Statement) -> Plan:
            return plan_with_watermarks(
                each, TRAITS, functools.partial(self._plan_as_allowed, connection), values
            )

        plan = planned(statement)
        usual = tuple(s for s in statement.setup if not re.search(rf"(?i)\b({_PRICES})\b", s))
        if usual != statement.setup:
            other = planned(replace(statement, setup=usual))
            note = "It sets the planner's own prices, so the dearer of the two figures is taken."
            plan = replace(plan, figure=max(plan.figure, other.figure), notes=(*plan.notes, note))
        return plan

    def describe(self, connection: "Connection[Any]", name: Name) -> Relation | None:
        # With no search path, a view's query has full names.
        with _cursor(connection, Statement("", ("SET search_path = ''",))) as cursor:
            found = cursor.execute(_RELATION, name).fetchone()
        if not found:
            return None
        kind, query, columns, layout = found
        return Relation(columns or {}, query or "", _KINDS.get(kind, "table"), frozenset(layout))

    def run(self, connection: "Connection[Any]", statement: Statement) -> Rows:
        with self._checked(connection, statement) as cursor:
            _require_safe_plan(cursor, statement)
            columns, values = _columns(cursor, statement), [value for _, value in statement.params]
            # A cursor takes only one query, and keeps the rest of its rows on the server.
            cursor.execute(f"DECLARE answer CURSOR FOR {statement.sql}", values, binary=True)
            return Rows(columns, cursor.execute(f"FETCH {statement.most_rows} answer").fetchall())

    def write(self, connection: "Connection[Any]", statement: Statement) -> Rows:
        sql = lex(statement.sql, TRAITS)
        if (create := as_create(sql)) and create.runs:
            self._define(connection, replace(statement, sql=f"{statement.sql}\nWITH NO DATA"))
            filling = f"INSERT INTO {render(create.name)} ({render(create.query)}\n)"
            return self._fill(connection, replace(statement, sql=filling))
        return (self._fill if as_write(sql) else self._define)(connection, statement)

    def _fill(self, connection: "Connection[Any]", statement: Statement) -> Rows:
        with self._checked(connection, statement, may_write=bool(self.scratch)) as cursor:
            _require_safe_plan(cursor, statement)
            start = time.monotonic()
            plans = _explain(cursor, statement, "ANALYZE, BUFFERS, TIMING OFF")
            connection.commit()
            seconds = time.monotonic() - start
        return Rows(figure=round(sum(map(measured, plans)), 2), seconds=seconds)

    def _define(self, connection: "Connection[Any]", statement: Statement) -> Rows:
        with self._checked(connection, statement, may_write=True) as cursor:
            start = time.monotonic()
            cursor.execute(statement.sql, [value for _, value in statement.params], binary=True)
            connection.commit()
        return Rows(seconds=time.monotonic() - start)

    @contextlib.contextmanager
    def _checked(
        self, connection: "Connection[Any]", statement: Statement, may_write: bool = False
    ) -> Iterator["Cursor[Any]"]:
        """A cursor for a statement that names no unsafe function. Even planning can run one."""
        code = " ".join(map(bare, reads_under(self, connection, statement).queries))
        with _cursor(connection, statement, may_write) as cursor:
            cursor.execute(_SHORTEN_TIME, [round(statement.seconds * 1000)])
            if len(statement.sql) > _LONGEST_TO_COMPILE:
                cursor.execute("SET LOCAL jit = off")
            refuse_to_run(catalog.unsafe_in(cursor, code))
            yield cursor

    def columns(
        self, connection: "Connection[Any]", statement: Statement
    ) -> Sequence[tuple[str, str]]:
        with _cursor(connection, statement) as cursor:
            return _columns(cursor, statement)

    def search_path(
        self, connection: "Connection[Any]", setup: tuple[str, ...]
    ) -> Sequence[tuple[str, str]]:
        """With the schemas that do not exist yet, which a script may be about to create."""
        asked = """SELECT current_database(), current_setting('search_path'),
            ARRAY(SELECT nspname::text FROM pg_namespace WHERE nspname = current_user)"""
        with _cursor(connection, Statement("", setup)) as cursor:
            [[database, path, own]] = cursor.execute(asked)
        listed = [
            quoted.replace('""', '"') or plain.lower() for quoted, plain in _SCHEMA.findall(path)
        ]
        schemas = [schema for each in listed for schema in (own if each == "$user" else [each])]
        return [(database, schema) for schema in schemas or [""]]

    def _plan_as_allowed(self, connection: "Connection[Any]", statement: Statement) -> Plan:
        """Plan, and see whether a policy applies: with `row_security` off, the server says so."""
        try:
            return self._plan_any(connection, statement, _NO_POLICIES)
        except _Denied as denied:
            plan = self._plan_any(connection, statement)
            [table, *_] = re.findall(r'"(.*)"', denied.message) or ["a table"]
        if not plan.figure:  # from the owner of a view, and not from our own login
            raise CannotPriceError(f"row-level security hides {table} from our login")
        note = f"Row-level security applies to {table}, so another login may cost more."
        return replace(plan, notes=(*plan.notes, note))

    def _plan_any(self, connection: "Connection[Any]", statement: Statement, *setup: str) -> Plan:
        """Plan a statement or, if our login may not plan that write, the query inside it."""
        statement = replace(statement, setup=(*statement.setup, *setup))
        try:
            return self._plan(connection, statement)
        except _Denied:
            if not (write := as_write(lex(statement.sql, TRAITS))):
                raise
        with _cursor(connection, statement) as cursor:
            [table] = cursor.execute(_TABLE_NAMED, [bare(write.target)]).fetchall()
            upserts = find(write.rest, "DO UPDATE") < len(write.rest)
            notes = self._allowed(catalog.in_write(cursor, table, write.verb, upserts))
        plan = self._plan(connection, _with_sql(statement, render(work_of(write))))
        return replace(plan, notes=(*plan.notes, *notes, *write.omissions))

    def _plan(self, connection: "Connection[Any]", statement: Statement) -> Plan:
        with _cursor(connection, statement) as cursor:
            code = bare(lex(statement.sql, TRAITS))
            notes = self._allowed(catalog.in_text(cursor, code, statement.setup))
            plans = _explain(cursor, statement, "VERBOSE")
            if any(node.get("Subplans Removed") for plan in plans for node in nodes(plan)):
                # Workers were chosen for the partitions that were then pruned, too.
                cursor.execute("SET LOCAL max_parallel_workers_per_gather = 0")
                serial = _explain(cursor, statement, "VERBOSE")
                plans = min(plans, serial, key=lambda each: scaled(each[0], {}).cost)
            for plan in plans:
                notes += self._allowed(catalog.in_plan(cursor, plan, statement.setup))
            if any(node["Node Type"] == "Foreign Scan" for plan in plans for node in nodes(plan)):
                catalog.require_statistics(cursor)
            if _NO_POLICIES not in statement.setup:
                catalog.require_visible_rows(cursor)
        growth = {name[-2:]: factor for name, factor in statement.growth.items()}
        costs = [scaled(plan, growth, OPENED in statement.sql) for plan in plans]
        notes += [note for plan in plans for note in _doubts(plan, statement)]
        first = plans[0]
        is_write = first["Node Type"] == "ModifyTable"
        rows = scaled(first["Plans"][-1], growth).rows if is_write else costs[0].rows
        return Plan(total(round(each.cost, 2) for each in costs), rows, tuple(notes))

    def _allowed(self, hidden: list[str]) -> list[str]:
        if hidden and not self.allow_opaque:
            raise CannotPriceError(
                f"the plan hides the work of {' and '.join(sorted(set(hidden)))} "
                "(the engine's allow_opaque=True accepts that)"
            )
        return [f"The price leaves out the work of {name}." for name in hidden]


_SET = re.compile(r"(?i)^\s*SET\s+((SESSION|LOCAL)\s+)?")
_SCHEMA = re.compile(r'"((?:[^"]|"")+)"|([^\s,"]+)')


def _doubts(plan: PlanNode, statement: Statement) -> Iterator[str]:
    if plan["Total Cost"] >= _DISABLED and "enable_" in " ".join(statement.setup).lower():
        yield "It turns off a step that it may need, for which the planner adds a huge penalty."
    for node in nodes(plan):
        if "Subplans Removed" in node and re.search(
            r"[<>=] (ANY )?\(?(\$\d|InitPlan)", json.dumps(node)
        ):
            yield "Which partitions it reads is known only as it runs, so all are priced."
            return


def _with_sql(statement: Statement, sql: str) -> Statement:
    """A statement with other SQL, less the parameters it lacks, which would have no type."""
    tokens = lex(sql, TRAITS)
    used = list(dict.fromkeys(token.text for token in tokens if token.key))
    values = dict(statement.params)
    params = tuple((f"${n}", values[marker]) for n, marker in enumerate(used, 1))
    return replace(
        statement, sql=render(tokens, lambda t: f"${used.index(t.text) + 1}"), params=params
    )


def _require_safe_plan(cursor: "Cursor[Any]", statement: Statement) -> None:
    """A plan also shows the functions of policies, casts and defaults."""
    for plan in _explain(cursor, statement, "VERBOSE"):
        refuse_to_run(catalog.unsafe_in(cursor, catalog.expressions_of(plan)))


def _explain(cursor: "Cursor[Any]", statement: Statement, options: str) -> list[PlanNode]:
    values = [value for _, value in statement.params]
    # Binary results are what makes psycopg use the extended protocol.
    cursor.execute(f"EXPLAIN (FORMAT JSON, {options}) {statement.sql}", values, binary=True)
    [[plans]] = cursor.fetchall()
    if not plans or not all(isinstance(plan, dict) for plan in plans):
        raise CannotPriceError("PostgreSQL has no plan for this")
    return [plan["Plan"] for plan in plans]


def _columns(cursor: "Cursor[Any]", statement: Statement) -> list[tuple[str, str]]:
    """A query's columns, for which the server parses it, and neither plans nor runs it."""
    from psycopg import errors, pq

    server = cursor.connection.pgconn
    if (parsed := server.prepare(b"", statement.sql.encode())).status != pq.ExecStatus.COMMAND_OK:
        raise errors.error_from_result(parsed)
    result = server.describe_prepared(b"")
    fields = range(result.nfields)
    names = [(result.fname(n) or b"").decode() for n in fields]
    types = cursor.execute(_TYPE_NAMES, [[*map(result.ftype, fields)], [*map(result.fmod, fields)]])
    return [(name, kind) for name, [kind] in zip(names, types, strict=True)]


@contextlib.contextmanager
def _cursor(
    connection: "Connection[Any]", statement: Statement, may_write: bool = False
) -> Iterator["Cursor[Any]"]:
    import psycopg

    try:
        connection.read_only = not may_write
        with psycopg.RawCursor(connection) as cursor:
            cursor.execute(_LIMIT_TIME, [round(statement.seconds * 1000)])
            for setting in statement.setup:  # which must not outlast a commit
                cursor.execute(_SET.sub("SET LOCAL ", setting), binary=True)
            yield cursor
    except psycopg.Error as error:
        problem = error.diag.message_primary or str(error)
        if connection.closed:
            raise ConnectionError(f"lost the connection to PostgreSQL: {error}") from None
        if (error.sqlstate or "").startswith(_NOT_THE_SQL):
            raise ConnectionError(f"PostgreSQL did not answer: {problem}") from None
        raise (_Denied if error.sqlstate == "42501" else CannotPriceError)(problem) from None
    finally:
        if not connection.closed:
            connection.rollback()
