"""Reading a `CREATE` of a table, view or index."""

import re
from dataclasses import dataclass

from kapso_cost.estimators.sql.dialects import BIGQUERY, Dialect
from kapso_cost.estimators.sql.names import end_of_name
from kapso_cost.estimators.sql.tokens import (
    Sql,
    bracketed,
    compose,
    find,
    items,
    joined,
    outermost,
    outline,
    word_at,
)
from kapso_cost.estimators.sql.writes import is_query

_TEMPORARY = "TEMP|TEMPORARY|VOLATILE"
_MODIFIERS = f"OR REPLACE|LOCAL|GLOBAL|UNLOGGED|TRANSIENT|SECURE|MATERIALIZED|{_TEMPORARY}"
_CREATE = re.compile(rf"CREATE( ({_MODIFIERS}))* (TABLE|VIEW)(?! FUNCTION )( IF NOT EXISTS)?(?= )")
_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN", "EXCLUDE")
_AFTER_TYPE = (
    *_CONSTRAINTS,
    *("NOT", "NULL", "DEFAULT", "REFERENCES", "GENERATED", "COLLATE", "OPTIONS", "COMMENT"),
    *("AUTOINCREMENT", "IDENTITY"),
)


@dataclass(frozen=True)
class Create:
    name: Sql
    query: Sql  # what it holds
    runs: bool  # whether creating it runs the query
    is_temporary: bool
    if_missing: bool = False
    columns: tuple[Sql, ...] = ()  # the names that it lists
    is_empty: bool = False
    is_view: bool = False


def as_create(sql: Sql) -> Create | None:
    if not (match := _CREATE.match(outline(sql[:12]))):
        return _select_into(sql)
    head = match[0].split()
    end = end_of_name(sql, len(head))
    name, rest = sql[len(head) : end], sql[end:]
    is_temporary, if_missing = bool(re.search(_TEMPORARY, match[0])), "EXISTS" in head
    listed = items(bracketed(rest, 0)) if word_at(rest, 0) == "(" else []
    listed = [item for item in listed if item[0].word not in _CONSTRAINTS]
    columns = tuple(item[:1] for item in listed)
    for at in outermost(rest):
        if rest[at].word == "AS" and is_query(rest[at + 1 :]):
            query = rest[at + 1 : find(rest, "WITH DATA", "WITH NO DATA", "WITH CHECK OPTION")]
            is_stored = "TABLE" in head or "MATERIALIZED" in head
            runs = is_stored and find(rest, "WITH NO DATA") == len(rest)
            return Create(
                name, query, runs, is_temporary, if_missing, columns, is_view=not is_stored
            )
    copy = listed[0] if len(listed) == 1 else rest
    if word_at(copy, 0) in ("LIKE", "CLONE", "COPY"):
        query = compose("SELECT * FROM {}", copy[1 : end_of_name(copy, 1)])
        return Create(name, query, False, is_temporary, if_missing, (), copy[0].word == "LIKE")
    if "TABLE" in head and listed:
        query = compose("SELECT {} LIMIT 0", joined(",", map(_typed_null, listed)))
        return Create(name, query, False, is_temporary, if_missing, columns, is_empty=True)
    return None


def _select_into(sql: Sql) -> Create | None:
    if not is_query(sql) or (into := find(sql, "INTO")) == len(sql):
        return None
    head = re.match(rf"INTO( ({_TEMPORARY}|UNLOGGED|TABLE))*\b", outline(sql[into:]))
    start = into + len(head[0].split() if head else [])
    end = end_of_name(sql, start)
    is_temporary = "TEMP" in outline(sql[into:start])
    return Create(sql[start:end], sql[:into] + sql[end:], True, is_temporary)


def _typed_null(column: Sql) -> Sql:
    kind = column[1 : 1 + find(column[1:], *_AFTER_TYPE)]
    kind = compose("BIGINT") if outline(kind).endswith("SERIAL") else kind
    return compose("CAST ( NULL AS {} ) AS {}", kind, column[:1])


def with_columns(query: Sql, columns: tuple[Sql, ...], dialect: Dialect) -> Sql:
    """`query`, with these names for its columns."""
    if not columns:
        return query
    if dialect != BIGQUERY:
        return compose("SELECT * FROM ( {} ) AS named ( {} )", query, joined(",", columns))
    if word_at(query, 0) == "VALUES":  # which is no query there
        rows = (compose("SELECT {}", bracketed(row, 0)) for row in items(query[1:]))
        query = joined("UNION ALL", rows)
    names = joined(",", (compose("NULL AS {}", column) for column in columns))
    return compose("( SELECT {} LIMIT 0 ) UNION ALL ( {} )", names, query)


def work_of_index(sql: Sql) -> Sql | None:
    """Building an index is sorting its keys."""
    if not re.match(r"CREATE( UNIQUE)? INDEX .*\bON .*\(", outline(sql)):
        return None
    on = find(sql, "ON") + 1
    rest = sql[on + (word_at(sql, on) == "ONLY") :]
    keys = [
        key[: find(key, "ASC", "DESC", "NULLS")] for key in items(bracketed(rest, find(rest, "(")))
    ]
    table, columns = rest[: end_of_name(rest, 0)], joined(",", keys)
    return compose("SELECT {} FROM {} ORDER BY {}", columns, table, columns)
