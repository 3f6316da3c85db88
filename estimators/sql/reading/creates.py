"""Reading a `CREATE` of a table, view or index."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.reading.kinds import require_one_statement
from kapso_cost.estimators.sql.reading.names import column_name, dialect_of, end_of_name, name_at
from kapso_cost.estimators.sql.reading.splitting import split
from kapso_cost.estimators.sql.reading.tokens import (
    Sql,
    bracketed,
    compose,
    find,
    items,
    joined,
    outermost,
    outline,
    render,
    spaced,
    starting,
    word_at,
)
from kapso_cost.estimators.sql.reading.writes import as_write, is_query

CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN", "EXCLUDE")

_TEMPORARY = "TEMP|TEMPORARY|VOLATILE"
_MODIFIERS = (
    f"OR REPLACE|OR ALTER|LOCAL|GLOBAL|UNLOGGED|TRANSIENT|SECURE|MATERIALIZED|{_TEMPORARY}"
    "|DYNAMIC|ICEBERG|HYBRID|SNAPSHOT"
)
_CREATE = rf"CREATE( ({_MODIFIERS}))* (TABLE|VIEW)(?! FUNCTION )( IF NOT EXISTS)?"
_AFTER_TYPE = (
    *CONSTRAINTS,
    *("NOT", "NULL", "DEFAULT", "REFERENCES", "GENERATED", "COLLATE", "OPTIONS", "COMMENT"),
    *("AUTOINCREMENT", "IDENTITY", "AS", "USING", "WITH MASKING", "WITH TAG", "MASKING"),
)
_AFTER_LAYOUT = ("PARTITION BY", "CLUSTER BY", "OPTIONS", "AS", "WITH", "COPY", "COMMENT")


@dataclass(frozen=True)
class Create:
    name: Sql
    query: Sql  # what it holds, or for an empty table what has its columns
    kind: str = "table"
    runs: bool = False  # whether creating it runs the query
    is_temporary: bool = False
    if_missing: bool = False
    is_empty: bool = False
    names: tuple[Sql, ...] = ()  # that it gives to the query's columns
    declared: tuple[Sql, ...] = ()  # its columns, each with a type
    layout: frozenset[str] = frozenset()
    parent: Sql = ()  # if it is a partition


def as_create(sql: Sql) -> Create | None:
    if not (start := starting(sql, _CREATE)):
        return _select_into(sql)
    head, end = outline(sql[:start]), end_of_name(sql, start)
    kind = re.findall(r"(?:MATERIALIZED |DYNAMIC |ICEBERG )?(?:TABLE|VIEW)", head)[0].lower()
    name, rest = sql[start:end], sql[end:]
    begin = next((at for at in outermost(rest) if _is_before_query(rest, at)), len(rest))
    options = rest[:begin]
    require_one_statement(compose("CREATE {}", options))
    listed = items(bracketed(rest, 0)) if word_at(rest, 0) == "(" else []
    columns = tuple(item for item in listed if item[0].word not in (*CONSTRAINTS, "LIKE"))
    query, runs, is_empty, names = (), False, False, ()  # type: Sql, bool, bool, tuple[Sql, ...]
    if begin < len(rest):
        tail = begin + find(rest[begin:], "WITH DATA", "WITH NO DATA", "WITH CHECK OPTION")
        require_one_statement(rest[tail:])
        require_one_statement(rest[find(rest, "DELETE FROM") - 1 :])  # which can parse as an alias
        query, names = rest[begin + 1 : tail], tuple(column[:1] for column in columns)
        is_empty = word_at(rest, tail + 1) == "NO"
        runs, columns = kind != "view" and not is_empty, ()
    elif copy := starting(
        like := listed[0] if listed and not columns else rest, "LIKE|CLONE|COPY|PARTITION OF"
    ):
        query = compose("SELECT * FROM {}", name_at(like, copy))
        is_empty = like[0].word in ("LIKE", "PARTITION")
    elif kind in ("table", "iceberg table") and columns:
        query, is_empty = compose("SELECT {} LIMIT 0", joined(",", map(_typed_null, columns))), True
    else:
        return None
    is_temporary, layout = bool(re.search(_TEMPORARY, head)), frozenset(_layout(options, listed))
    if_missing = "EXISTS" in head
    parent = name_at(rest, 2) if starting(rest, "PARTITION OF") else ()
    return Create(
        name, query, kind, runs, is_temporary, if_missing, is_empty, names, columns, layout, parent
    )


def query_in(definition: str, traits: Traits) -> Sql:
    """The query of a stored view, which some engines give with its `CREATE`."""
    sql = next((sql for _, sql in split(definition, traits)), ())
    return with_names(create.query, create.names, traits) if (create := as_create(sql)) else sql


def _is_before_query(sql: Sql, at: int) -> bool:
    return sql[at].word == "AS" and is_query(sql[at + 1 :])


def _select_into(sql: Sql) -> Create | None:
    if not is_query(sql) or as_write(sql) or (into := find(sql, "INTO")) == len(sql):
        return None
    start = into + starting(sql[into:], f"INTO( ({_TEMPORARY}|UNLOGGED|TABLE))*")
    end = end_of_name(sql, start)
    is_temporary = "TEMP" in outline(sql[into:start])
    return Create(sql[start:end], sql[:into] + sql[end:], runs=True, is_temporary=is_temporary)


def _layout(options: Sql, listed: list[Sql]) -> Iterator[str]:
    for phrase in ("PARTITION BY", "CLUSTER BY"):
        if keys := options[find(options, phrase) + 2 :]:
            yield layout_of(phrase, keys[: find(keys, *_AFTER_LAYOUT)])
    for item in listed:
        if keys := key_of(item):
            yield layout_of("INDEX", keys)


def layout_of(phrase: str, keys: Sql) -> str:
    return " ".join([phrase, *(token.text.strip('"`').upper() for token in keys)])


def key_of(item: Sql) -> Sql:
    """The columns that a column's definition, or a constraint, makes unique."""
    if find(item, "PRIMARY KEY", "UNIQUE") == len(item):
        return ()
    return bracketed(item, find(item, "(")) if item[0].word in CONSTRAINTS else item[:1]


def without_references(columns: Sql) -> Sql:
    """A table's columns and constraints, less its foreign keys."""

    def plain(item: Sql) -> Sql:
        at = find(item, "REFERENCES")
        start = at - 2 * (word_at(item, at - 2) == "CONSTRAINT")
        rest = item[at:][find(item[at:], "NOT NULL", "PRIMARY KEY", "UNIQUE", "CHECK") :]
        return item[:start] + rest

    own = (item for item in items(columns) if find(item, "FOREIGN KEY") == len(item))
    return joined(",", map(plain, own))


def type_of(column: Sql) -> Sql:
    """The type in a column's definition."""
    kind = column[1 : 1 + find(column[1:], *_AFTER_TYPE)]
    return compose("BIGINT") if outline(kind).endswith("SERIAL") or not kind else spaced(kind)


def typed(columns: tuple[Sql, ...], traits: Traits) -> Mapping[str, str]:
    return {column_name(column[0], traits): render(type_of(column)) for column in columns}


def _typed_null(column: Sql) -> Sql:
    return compose("CAST ( NULL AS {} ) AS {}", type_of(column), column[:1])


def as_query(rows: Sql, traits: Traits) -> Sql:
    """Rows as a query, which a bare list of `VALUES` is not on every engine."""
    if word_at(rows, 0) != "VALUES":
        return rows
    if dialect_of(traits).generator_class.VALUES_AS_TABLE and _names_columns(traits):
        return compose("SELECT * FROM ( {} ) AS listed", rows)
    return joined("UNION ALL", (compose("SELECT {}", bracketed(r, 0)) for r in items(rows[1:])))


def with_names(query: Sql, names: tuple[Sql, ...], traits: Traits) -> Sql:
    """A query with new names for its columns."""
    if not names:
        return query
    if _names_columns(traits):
        return compose("SELECT * FROM ( {} ) AS named ( {} )", query, joined(",", names))
    nulls = joined(",", (compose("NULL AS {}", name) for name in names))
    # Under a LIMIT, BigQuery would make each NULL an INT64.
    heading = compose("SELECT {} FROM ( SELECT 1 ) WHERE FALSE", nulls)
    return compose("( {} ) UNION ALL ( {} )", heading, as_query(query, traits))


def _names_columns(traits: Traits) -> bool:
    return bool(dialect_of(traits).generator_class.SUPPORTS_TABLE_ALIAS_COLUMNS)


def as_index(sql: Sql) -> tuple[Sql, Sql] | None:
    """The table and the keys of a `CREATE INDEX`."""
    if not re.match(r"CREATE( UNIQUE)? INDEX .*\bON .*\(", outline(sql)):
        return None
    require_one_statement(sql)
    on = find(sql, "ON") + 1
    rest = sql[on + (word_at(sql, on) == "ONLY") :]
    keys = (_without_order(key) for key in items(bracketed(rest, find(rest, "("))))
    return name_at(rest, 0), joined(",", keys)


def _without_order(key: Sql) -> Sql:
    key = key[: find(key, "ASC", "DESC", "NULLS")]
    return key[:-1] if len(key) > 1 and key[-1].word.endswith("_OPS") else key


def sort_of(table: Sql, keys: Sql) -> Sql:
    """The query that does the work of building an index: a sort of its keys."""
    return compose("SELECT {} FROM {} ORDER BY {}", keys, table, keys)
