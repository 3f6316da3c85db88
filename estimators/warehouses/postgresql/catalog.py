"""What PostgreSQL's catalog tells about a plan: the work that it hides, and sizes that it misses.

Ask in the transaction that made the plan, which has locked each table that it read.
"""

import json
import re
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.toolkit import CannotPriceError
from kapso_cost.estimators.warehouses.postgresql.plan import PlanNode, nodes

if TYPE_CHECKING:
    from psycopg import Cursor

# Of the functions that come with PostgreSQL, these run a query or read a table named in a string.
_RUNS_SQL = r"^(crosstab\d?|connectby|dblink(_exec|_open|_send_query)?|ts_stat|\w+_to_xml\w*)$"
_FIRST_OF_A_USER = 16384  # of the object identifiers
_BUILT_IN_THAT_RUN_SQL = ", ".join(
    f"'{source}_to_{form}'"
    for source in ("query", "table", "schema", "database", "cursor")
    for form in ("xml", "xmlschema", "xml_and_xmlschema")
)
# The first condition only lets an index skip the thousands of built-in functions.
# For an aggregate, the code is that of its transition function.
_FUNCTIONS = f"""
    SELECT 'the function ' || named.proname
    FROM pg_proc named
    JOIN pg_namespace space ON space.oid = named.pronamespace
    LEFT JOIN pg_aggregate ON aggfnoid = named.oid
    JOIN pg_proc code ON code.oid = coalesce(aggtransfn::oid, named.oid)
    JOIN pg_language ON pg_language.oid = code.prolang
    WHERE (named.oid >= {_FIRST_OF_A_USER}
        OR named.proname IN ('ts_stat', {_BUILT_IN_THAT_RUN_SQL}))
    AND (nspname NOT IN ('pg_catalog', 'information_schema') AND lanname NOT IN ('c', 'internal')
        OR named.proname ~ '{_RUNS_SQL}')
"""
_IS_CALLED = """
    AND (lower(nspname || '.' || named.proname) = ANY($1)
         OR lower(named.proname) = ANY($1) AND pg_function_is_visible(named.oid))
"""
# The planner writes a simple SQL function out, unless it first runs an immutable one.
_IS_NEVER_INLINED = r"""
    AND (lanname <> 'sql' OR code.provolatile = 'i' AND pg_get_functiondef(code.oid) ~* '\mfrom\M')
"""
_IS_IMMUTABLE = " AND code.provolatile = 'i' "
# Planning has locked each view that it went through.
_IS_IN_A_VIEW = """
    AND named.oid IN (
        SELECT refobjid FROM pg_locks
        JOIN pg_class ON pg_class.oid = relation AND relkind = 'v'
        JOIN pg_rewrite ON ev_class = relation
        JOIN pg_depend used ON used.objid = pg_rewrite.oid AND used.classid = 'pg_rewrite'::regclass
        WHERE pid = pg_backend_pid() AND refclassid = 'pg_proc'::regclass)
"""
# A plan does not say which `=` it means, so only an operator with a new name is found.
_IS_AN_OPERATOR = """
    AND named.oid IN (
        SELECT oprcode FROM pg_operator WHERE oprname = ANY($1) AND oprname NOT IN (
            SELECT oprname FROM pg_operator WHERE oprnamespace = 'pg_catalog'::regnamespace))
"""
_TARGET = "format('%I.%I', $1::text, $2::text)::regclass"
_IS_IN_A_CHECK = f"""
    AND named.oid IN (
        SELECT refobjid FROM pg_constraint rule
        JOIN pg_depend ON objid = rule.oid AND classid = 'pg_constraint'::regclass
        WHERE conrelid = {_TARGET} AND refclassid = 'pg_proc'::regclass)
"""
# Of PostgreSQL's own triggers, only a cascading delete counts: it has no bound.
_TRIGGERS = f"""
    SELECT CASE WHEN tgisinternal THEN 'the cascade of ' || conname
           ELSE 'the trigger ' || tgname END
    FROM pg_trigger LEFT JOIN pg_constraint ON pg_constraint.oid = tgconstraint
    WHERE (NOT tgisinternal OR tgfoid = '"RI_FKey_cascade_del"'::regproc)
    AND tgenabled IN ('O', 'A') AND tgtype & $3::int <> 0
    AND (tgrelid = {_TARGET} OR tgrelid IN (SELECT relid FROM pg_partition_tree({_TARGET})))
"""
_HARMLESS = (
    r"^(random\w*|array_(sample|shuffle)|clock_timestamp|timeofday|gen_random_uuid|uuidv\d"
    r"|pg_\w+_size|system|bernoulli)$"
)
_MAY_BE_UNSAFE = f"""(oid >= {_FIRST_OF_A_USER} OR provolatile = 'v' AND proname !~ '{_HARMLESS}'
    OR proname ~ '{_RUNS_SQL}')"""
_SUSPECTS = f"""
    SELECT regexp_replace(lower(proname), '.*[.]', '') FROM pg_proc WHERE {_MAY_BE_UNSAFE}
    UNION SELECT oprname::text FROM pg_operator WHERE oid >= {_FIRST_OF_A_USER}
"""
# `x.f` is a way to write `f(x)`. Of two functions with one name, either may be the one.
_UNSAFE = f"""
    SELECT proname::text FROM pg_proc WHERE {_MAY_BE_UNSAFE}
        AND (lower(proname) = ANY($1) AND pg_function_is_visible(oid)
            OR lower(replace(pronamespace::regnamespace::text, '"', '') || '.' || proname) = ANY($1)
            OR lower(proname) = ANY($2) AND pronargs > 0 AND pronargs - pronargdefaults <= 1
                AND pg_function_is_visible(oid)
            OR oid IN (SELECT oprcode FROM pg_operator WHERE oprname = ANY($3) AND oprname NOT IN (
                SELECT oprname FROM pg_operator WHERE oid < {_FIRST_OF_A_USER})))
"""
_EVENTS = {"INSERT": 4, "DELETE": 8, "UPDATE": 16, "MERGE": 4 | 8 | 16}  # bits of tgtype
_OPERATOR = re.compile(r"[-+*/<>=~!@#%^&|`?]+")
_CALL = re.compile(r'((?:(?:"[^"]+"|[\w$]+)\s*\.\s*)?(?:"[^"]+"|[\w$]+))\s*\(')


# By connection. The catalog takes far longer to ask than a plan does, and plans ask the same.
_ANSWERS: "weakref.WeakKeyDictionary[object, dict[str, list[str]]]" = weakref.WeakKeyDictionary()

# file_fdw goes by the size of its file.
_UNKNOWN_SIZE = """
    SELECT relname FROM pg_locks JOIN pg_class ON pg_class.oid = relation
    JOIN pg_foreign_table ON ftrelid = relation
    JOIN pg_foreign_server server ON server.oid = ftserver
    WHERE pid = pg_backend_pid() AND reltuples <= 0 AND relpages = 0
        AND array_to_string(ftoptions || srvoptions, ' ')
            !~* 'use_remote_estimate=(t|on|1)|filename='
"""
_UNDER_POLICIES = """
    SELECT DISTINCT relname, relation::regclass::text
    FROM pg_locks JOIN pg_class ON pg_class.oid = relation
    WHERE pid = pg_backend_pid() AND relrowsecurity AND row_security_active(relation)
        AND has_any_column_privilege(relation, 'SELECT') AND NOT relispartition
        AND has_schema_privilege(relnamespace, 'USAGE') AND mode = 'AccessShareLock'
"""
_VALUES = """
    SELECT format_type(atttypid, NULL),
        histogram_bounds::text::text[] || most_common_vals::text::text[]
    FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace
    JOIN pg_attribute ON attrelid = pg_class.oid
    JOIN pg_stats stats
        ON (schemaname, tablename, stats.attname) = (nspname, relname, pg_attribute.attname)
    WHERE pg_class.oid = to_regclass($1) AND stats.attname = $2
    ORDER BY inherited DESC
"""


def in_text(cursor: "Cursor[Any]", code: str, setup: tuple[str, ...]) -> list[str]:
    """The opaque functions that SQL names. Planning may run one, and leave no trace of it."""
    return _called(cursor, code, setup, _IS_NEVER_INLINED)


def in_plan(cursor: "Cursor[Any]", plan: PlanNode, setup: tuple[str, ...]) -> list[str]:
    expressions = expressions_of(plan)
    found = _called(cursor, expressions, setup)
    operators = sorted(set(_OPERATOR.findall(expressions)))
    found += _recall(cursor, _FUNCTIONS + _IS_AN_OPERATOR, operators)
    immutable = _FUNCTIONS + _IS_IMMUTABLE + _IS_NEVER_INLINED
    if _recall(cursor, immutable):
        found += _ask(cursor, immutable + _IS_IN_A_VIEW)
    for node in nodes(plan):
        if node["Node Type"] == "ModifyTable":
            upserts = node.get("Conflict Resolution") == "UPDATE"
            table = node["Schema"], node["Relation Name"]
            found += in_write(cursor, table, node["Operation"].upper(), upserts)
    return found


def in_write(cursor: "Cursor[Any]", table: tuple[str, str], verb: str, upserts: bool) -> list[str]:
    found = _recall(cursor, _TRIGGERS, *table, _EVENTS[verb] | upserts * _EVENTS["UPDATE"])
    return found + (
        _recall(cursor, _FUNCTIONS + _IS_IN_A_CHECK, *table) if verb != "DELETE" else []
    )


def unsafe_in(cursor: "Cursor[Any]", code: str) -> list[str]:
    """The functions in some SQL that are not built in, or that may have a side effect."""
    if re.search(r'(?i)\bU ?& ?"', code):
        return ["a name with Unicode escapes"]
    fields = re.findall(r'\.\s*"?([\w$]+)', code.lower())
    calls, operators = _calls(code), _OPERATOR.findall(code)
    suspects = set(_recall(cursor, _SUSPECTS))  # most statements name none, and need no question
    names = {*(call.rpartition(".")[2] for call in calls), *fields, *operators}
    if suspects.isdisjoint(names) and all(map(str.isascii, names)):
        return []
    return _ask(cursor, _UNSAFE, calls, fields, operators)


def expressions_of(plan: PlanNode) -> str:
    """A plan as text, with nothing in its strings."""
    return re.sub(r"'[^']*'", "", json.dumps(plan, ensure_ascii=False).replace('\\"', '"'))


def _called(cursor: "Cursor[Any]", code: str, setup: tuple[str, ...], only: str = "") -> list[str]:
    """Most queries name no function that could be opaque, and need no question of their own."""
    calls = _calls(code)
    known = tuple(
        each.removeprefix("the function ").lower() for each in _recall(cursor, _FUNCTIONS)
    )
    if all(call.isascii() and not call.endswith(known) for call in calls):  # whose `lower` is sure
        return []
    return _recall(cursor, _FUNCTIONS + _IS_CALLED + only, calls, setup=setup)


def _calls(code: str) -> list[str]:
    names = (re.sub(r'"|\s*(?=\.)|(?<=\.)\s*', "", name).lower() for name in _CALL.findall(code))
    return sorted(set(names))


def _recall(
    cursor: "Cursor[Any]", query: str, *values: object, setup: tuple[str, ...] = ()
) -> list[str]:
    """Ask once for each connection. Give `setup` where the search path bears on the answer."""
    answers = _ANSWERS.setdefault(cursor.connection, {})
    if (key := repr((query, values, setup))) not in answers:
        answers[key] = _ask(cursor, query, *values)
    return list(answers[key])


def _ask(cursor: "Cursor[Any]", query: str, *values: object) -> list[str]:
    return [name for [name] in cursor.execute(query, values)]


def sampled_values(cursor: "Cursor[Any]", table: str, column: str) -> tuple[str, Sequence[str]]:
    """A column's type, and its common values and bounds. No values if it was never analyzed."""
    kind, values = cursor.execute(_VALUES, [table, column]).fetchone() or ("", ())
    return kind, values or ()


def require_statistics(cursor: "Cursor[Any]") -> None:
    for [table] in cursor.execute(_UNKNOWN_SIZE).fetchall():
        raise CannotPriceError(f"the foreign table {table} has no statistics; ANALYZE it")


def require_visible_rows(cursor: "Cursor[Any]") -> None:
    """Refuse a table that its policies hide whole, which is planned as if it were empty."""
    for table, written in cursor.execute(_UNDER_POLICIES).fetchall():
        [[[found]]] = cursor.execute(f"EXPLAIN (FORMAT JSON) SELECT FROM {written}")
        if not found["Plan"]["Plan Rows"]:
            raise CannotPriceError(f"row-level security hides {table} from our login")
