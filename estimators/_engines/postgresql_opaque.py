"""The user's functions and triggers, whose work a PostgreSQL plan leaves out."""

import json
import re
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators._engines.postgresql_plan import Node, nodes
from kapso_cost.estimators._sql.tokens import Sql, bare

if TYPE_CHECKING:
    from psycopg import Cursor

# For an aggregate, the code is that of its transition function.
_FUNCTIONS = """
    SELECT 'the function ' || named.proname
    FROM pg_proc named
    JOIN pg_namespace space ON space.oid = named.pronamespace
    LEFT JOIN pg_aggregate ON aggfnoid = named.oid
    JOIN pg_proc code ON code.oid = coalesce(aggtransfn::oid, named.oid)
    JOIN pg_language ON pg_language.oid = code.prolang
    WHERE nspname NOT IN ('pg_catalog', 'information_schema') AND lanname NOT IN ('c', 'internal')
"""
_IS_CALLED = """
    AND (lower(nspname || '.' || named.proname) = ANY($1)
         OR lower(named.proname) = ANY($1) AND pg_function_is_visible(named.oid))
"""
# The planner writes a simple SQL function out, unless it first runs an immutable one.
_IS_NEVER_INLINED = r"""
    AND (lanname <> 'sql' OR code.provolatile = 'i' AND pg_get_functiondef(code.oid) ~* '\mfrom\M')
"""
# Planning has locked each view that it went through.
_IS_IN_A_VIEW = """
    AND code.provolatile = 'i' AND named.oid IN (
        SELECT refobjid FROM pg_locks
        JOIN pg_class ON pg_class.oid = relation AND relkind = 'v'
        JOIN pg_rewrite ON ev_class = relation
        JOIN pg_depend used ON used.objid = pg_rewrite.oid AND used.classid = 'pg_rewrite'::regclass
        WHERE pid = pg_backend_pid() AND refclassid = 'pg_proc'::regclass)
"""
_TRIGGERS = """
    WITH target AS (SELECT format('%I.%I', $1::text, $2::text)::regclass AS oid)
    SELECT 'the trigger ' || tgname FROM pg_trigger, target
    WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & $3::int <> 0
    AND (tgrelid = target.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(target.oid)))
"""
_EVENTS = {"Insert": 4, "Delete": 8, "Update": 16, "Merge": 4 | 8 | 16}  # bits of tgtype
_CALL = re.compile(r'((?:(?:"[^"]+"|[\w$]+)\s*\.\s*)?(?:"[^"]+"|[\w$]+))\s*\(')


def in_text(cursor: "Cursor[Any]", sql: Sql) -> list[str]:
    """Asked before planning, which may run a function and leave no trace of it."""
    return _ask(cursor, _FUNCTIONS + _IS_CALLED + _IS_NEVER_INLINED, _calls(bare(sql)))


def in_plan(cursor: "Cursor[Any]", plan: Node) -> list[str]:
    expressions = re.sub(r"'[^']*'", "", json.dumps(plan, ensure_ascii=False).replace('\\"', '"'))
    found = _ask(cursor, _FUNCTIONS + _IS_CALLED, _calls(expressions))
    found += _ask(cursor, _FUNCTIONS + _IS_IN_A_VIEW + _IS_NEVER_INLINED)
    for node in nodes(plan):
        if node["Node Type"] == "ModifyTable":
            upserts = node.get("Conflict Resolution") == "UPDATE"
            events = _EVENTS[node["Operation"]] | upserts * _EVENTS["Update"]
            found += _ask(cursor, _TRIGGERS, node["Schema"], node["Relation Name"], events)
    return found


def _calls(code: str) -> list[str]:
    return [re.sub(r'"|\s*(?=\.)|(?<=\.)\s*', "", name).lower() for name in _CALL.findall(code)]


def _ask(cursor: "Cursor[Any]", query: str, *values: object) -> list[str]:
    return [name for [name] in cursor.execute(query, values)]
