"""Reading an `ALTER TABLE`: the rows that it must go through, and what it leaves changed."""

import re
from dataclasses import dataclass, field

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.reading.creates import CONSTRAINTS, key_of, layout_of, sort_of, typed
from kapso_cost.estimators.sql.reading.names import column_name, end_of_name, name_at
from kapso_cost.estimators.sql.reading.tokens import (
    Sql,
    compose,
    find,
    items,
    outline,
    starting,
    word_at,
)

_HEAD = r"ALTER( \w+)? (TABLE|VIEW)( IF EXISTS)?( ONLY)?"
_COLUMN = r"(ALTER|MODIFY)( COLUMN)?( IF EXISTS)?"
_FREE = (
    r"(ENABLE|DISABLE|FORCE|NO FORCE) (ROW LEVEL SECURITY|TRIGGER)|OWNER TO|REPLICA IDENTITY"
    r"|(SET|RESET|UNSET) (\(|OPTIONS|COMMENT|TAG|PROPERTIES|SECURE|CHANGE_TRACKING|DATA_\w+)"
    r"|SET (PARTITIONED|SORTED) BY|(DROP|RENAME|ALTER) (CONSTRAINT|PRIMARY KEY|CLUSTERING)"
    r"|(ADD|DROP)( ALL)? (ROW ACCESS|AGGREGATION|JOIN) POLIC\w+|CLUSTER ON|SUSPEND"
    r"|RESUME RECLUSTER|DETACH PARTITION"
    rf"|{_COLUMN} (\( )?\S+ (SET (DEFAULT|STATISTICS|STORAGE|OPTIONS|TAG|MASKING|PROJECTION|\()"
    r"|DROP|UNSET|COMMENT|ADD GENERATED|RESTART)|(COLUMN )?\S+ (COMMENT|SET TAG|SET MASKING)"
)
_REWRITES = f"SET (LOGGED|UNLOGGED|TABLESPACE)|VALIDATE CONSTRAINT|{_COLUMN} \\S+ SET NOT NULL"
_FILLS_EACH_ROW = ("GENERATED", "SERIAL", "BIGSERIAL", "CHECK", "REFERENCES")
_SIZED_TYPE = r"(::|\bAS) \w+( VARYING)? \("
_SAME_FOR_EACH_ROW = ("NOW", "CAST", "DEFAULT", "CURRENT_TIMESTAMP", "CURRENT_DATE")


@dataclass
class Alter:
    table: Sql
    work: list[Sql] = field(default_factory=list)
    new_name: Sql = ()
    new_schema: Sql = ()
    swaps_with: Sql = ()
    attaches: Sql = ()
    new_columns: dict[str, str] = field(default_factory=dict)
    old_columns: dict[str, str] = field(default_factory=dict)  # the new name, or none
    layout: set[str] = field(default_factory=set)


def as_alter(sql: Sql, traits: Traits) -> Alter:
    start = starting(sql, _HEAD)
    alter, verb = Alter(name_at(sql, start)), sql[:0]
    for action in items(sql[end_of_name(sql, start) :]):
        if starting(action, r"ADD|DROP|ALTER|MODIFY|RENAME|SET|UNSET") or starting(action, _FREE):
            verb = action[: starting(action, "(ADD|DROP|ALTER|MODIFY)( COLUMN)?|(UN)?SET")]
        elif verb:  # as in ADD COLUMN a INT, b INT
            action = verb + action
        _follow(alter, action, traits)
    if not traits.checks_constraints:
        alter.work = [work for work in alter.work if "ORDER BY 1" in outline(work)]
    return alter


def _follow(alter: Alter, action: Sql, traits: Traits) -> None:
    scan = compose("SELECT * FROM {}", alter.table)
    if starting(action, _FREE):
        return
    if at := starting(action, "RENAME TO"):
        alter.new_name = action[at:]
    elif at := starting(action, "SET SCHEMA"):
        alter.new_schema = action[at:]
    elif at := starting(action, "SWAP WITH"):
        alter.swaps_with = action[at:]
    elif at := starting(action, "CLUSTER BY"):
        alter.layout.add(layout_of("CLUSTER BY", action[at:]))
        alter.work.append(compose("{} ORDER BY 1", scan))
    elif at := starting(action, "ATTACH PARTITION"):
        alter.attaches = name_at(action, at)
        alter.work.append(compose("SELECT * FROM {}", alter.attaches))
    elif (at := starting(action, r"RENAME( COLUMN)?( IF EXISTS)? \S+ TO \S+")) == len(action):
        alter.old_columns[column_name(action[-3], traits)] = column_name(action[-1], traits)
    elif at := starting(action, r"DROP( COLUMN)?( IF EXISTS)? \S+"):
        alter.old_columns[column_name(action[at - 1], traits)] = ""
    elif starting(action, _REWRITES):
        alter.work.append(scan)
    elif at := starting(action, rf"{_COLUMN} \S+ (SET DATA )?TYPE(?= )"):
        column = action[starting(action, _COLUMN)]
        alter.new_columns |= typed(((column, *action[at:]),), traits)
        alter.work.append(scan)
    elif (at := starting(action, "ADD( COLUMN)?( IF NOT EXISTS)?(?= )")) and "SEARCH" not in (
        outline(action[1:2])
    ):
        is_bracketed = word_at(action, at) == "("
        for item in items(action[at + 1 : -1]) if is_bracketed else [action[at:]]:
            _add(alter, item, scan, traits)
    else:
        raise CannotPriceError("this change of a table has no price, and is not known to be free")


def _add(alter: Alter, item: Sql, scan: Sql, traits: Traits) -> None:
    """Follow the addition of a column or a constraint."""
    is_column = item[0].word not in CONSTRAINTS
    if is_column:
        alter.new_columns |= typed((item,), traits)
    if find(item, "NOT VALID", "NOT ENFORCED", "USING INDEX") < len(item):
        return
    if keys := key_of(item):
        alter.layout.add(layout_of("INDEX", keys))
        alter.work.append(sort_of(alter.table, keys))
    elif not is_column or find(item, *_FILLS_EACH_ROW) < len(item) or _has_volatile_default(item):
        alter.work.append(scan)
    if not is_column and (at := find(item, "REFERENCES")) < len(item):
        alter.work.append(compose("SELECT * FROM {}", name_at(item, at + 1)))


def _has_volatile_default(column: Sql) -> bool:
    default = column[find(column, "DEFAULT") :]
    calls = re.findall(r'(?<!\S)([\w"]+) (?=\()', re.sub(_SIZED_TYPE, "", outline(default)))
    return any(name not in _SAME_FOR_EACH_ROW for name in calls)


def work_of_upkeep(sql: Sql) -> list[Sql]:
    """The scans or sorts that a `VACUUM` or its like does. For `ANALYZE`, an upper bound."""
    options = r"( (FULL|FREEZE|VERBOSE|ANALYZE|TABLE|CONCURRENTLY))*"
    start = starting(sql, rf"\w+( \( [\w ,]+? \))?{options}")
    tables = [(name_at(item, 0), item) for item in items(sql[start:])]
    rests = [item[len(name) :] for name, item in tables]
    if not tables or any(rest and rest[0].word not in ("(", "USING") for rest in rests):
        raise CannotPriceError("no plan shows its work unless it names its tables, and no more")
    order = "ORDER BY 1" if sql[0].word in ("CLUSTER", "REINDEX") else ""
    return [compose(f"SELECT * FROM {{}} {order}", name) for name, _ in tables]
