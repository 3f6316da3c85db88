"""A statement that writes, as the query that does its work.

That is for an engine that will not plan the write, and for a table that does not exist yet.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kapso_cost.estimators.sql.reading.names import end_of_name
from kapso_cost.estimators.sql.reading.tokens import (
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

VERBS = ("INSERT", "UPDATE", "DELETE", "MERGE")
QUERY_HEADS = ("SELECT", "WITH", "VALUES", "FROM", "TABLE", "PIVOT", "UNPIVOT", "SUMMARIZE")

_BEFORE_TARGET = {"INTO", "FROM", "ONLY", "OR", "REPLACE", "IGNORE", "OVERWRITE"}


@dataclass(frozen=True)
class Write:
    verb: str
    ctes: Sql
    target: Sql
    rest: Sql  # from the target's alias on
    is_plain_insert: bool  # which adds its rows, in order, and does nothing else

    @property
    def columns(self) -> list[Sql]:
        """The columns that an `INSERT` lists."""
        listed = self.rest[: _start_of_query(self.rest)]
        return items(bracketed(listed, find(listed, "(")))

    @property
    def adds_rows(self) -> bool:
        return self.verb == "INSERT" or find(self.rest, "THEN INSERT") < len(self.rest)

    @property
    def is_upsert(self) -> bool:
        return find(self.rest, "THEN UPDATE", "DO UPDATE") < len(self.rest)

    @property
    def listed_rows(self) -> int | None:
        """How many rows an `INSERT` spells out. None if a query gives them."""
        rows = self.rest[_start_of_query(self.rest) :]
        is_listed = self.verb == "INSERT" and word_at(rows, 0) == "VALUES"
        return len(items(rows[: find(rows, "ON CONFLICT", "RETURNING")])) if is_listed else None

    @property
    def unplanned(self) -> Sql:
        """The end of the write, which is no part of the query that does its work."""
        return self.rest[find(self.rest, "ON CONFLICT", "RETURNING", "WHEN MATCHED", "WHEN NOT") :]

    @property
    def omissions(self) -> tuple[str, ...]:
        """A note, if the query that does its work lacks a subquery that it has."""
        end = self.rest[find(self.rest, "ON CONFLICT", "RETURNING") :]
        if self.verb in ("INSERT", "MERGE") and _has_subquery(end):
            return ("The price leaves out a subquery after ON CONFLICT or RETURNING.",)
        return ()


def as_write(sql: Sql) -> Write | None:
    verb = find(sql, "SELECT", "FROM", *VERBS) if word_at(sql, 0) == "WITH" else 0
    if word_at(sql, verb) not in VERBS:
        return None
    start = verb + 1
    while word_at(sql, start) in _BEFORE_TARGET:
        start += 1
    end = end_of_name(sql, start)
    rest, words = sql[end:], {token.word for token in sql[verb:start]}
    is_plain = words <= {"INSERT", "INTO"} and find(rest, "ON CONFLICT", "BY NAME") == len(rest)
    return Write(sql[verb].word, sql[:verb], sql[start:end], rest, is_plain)


def writes_inside(sql: Sql) -> Iterator[Write]:
    """The writes among a statement's `WITH` queries, each with the queries before it."""
    while word_at(sql, 0) == "(":
        sql = bracketed(sql, 0)
    ctes = sql[: find(sql, "SELECT", "FROM", *VERBS)] if word_at(sql, 0) == "WITH" else ()
    earlier: Sql = ()
    for at in outermost(ctes):
        if ctes[at].word == "(" and word_at(ctes, at - 1) in ("AS", "MATERIALIZED"):
            body = bracketed(ctes, at)
            if write := as_write(body):
                both = joined(",", filter(None, [earlier, write.ctes[bool(earlier) :]]))
                yield replace(write, ctes=both, is_plain_insert=False)
            earlier = ctes[: at + len(body) + 2]


def is_query(sql: Sql) -> bool:
    return next((token.word for token in sql if token.word != "("), "") in QUERY_HEADS


def work_of(write: Write, whole_rows: bool = False) -> Sql:
    """The query that does a write's work. With `whole_rows`, it reads each column of the target."""
    rest = write.rest[: find(write.rest, "RETURNING")]
    if write.verb == "INSERT":
        query = rest[_start_of_query(rest) : find(rest, "ON CONFLICT")]
        if word_at(query, 0) == "VALUES" and len(query) == 1:  # DEFAULT VALUES
            query = compose("SELECT 1")
        if write.ctes:
            query = compose("SELECT * FROM ( {} ) AS inserted", query)
    elif write.verb == "MERGE":
        query = _merge(write.target, rest)
    else:
        returned = list(filter(_has_subquery, items(write.rest[len(rest) + 1 :])))
        alias = _alias(write.target, rest[: find(rest, "SET", "FROM", "USING", "WHERE")])
        query = _change(write.target, rest, returned + [compose("{} . *", alias)] * whole_rows)
    return compose("{} {}", write.ctes, _without_defaults(query))


def _start_of_query(rest: Sql) -> int:
    return next((at for at in outermost(rest) if is_query(rest[at : at + 99])), len(rest))


def _without_defaults(sql: Sql) -> Sql:
    return tuple(t._replace(text="NULL", word="NULL") if t.word == "DEFAULT" else t for t in sql)


def _alias(target: Sql, after: Sql) -> Sql:
    """The name by which a write's own clauses know its target."""
    last = (target + after)[-1:]
    return tuple(token._replace(text=re.sub(r"^`.*\.", "`", token.text)) for token in last)


def _change(target: Sql, rest: Sql, returned: list[Sql]) -> Sql:
    """`UPDATE` or `DELETE`: the new values, for the rows that match."""
    where = find(rest, "WHERE")
    others = find(rest[:where], "FROM", "USING")
    changes = find(rest[:others], "SET")
    values = [*map(_assigned, items(rest[changes + 1 : others])), *returned]
    tables = [target + rest[:changes], *items(rest[others + 1 : where])]
    columns = joined(",", values) or compose("1")
    return compose("SELECT {} FROM {} {}", columns, joined(",", tables), rest[where:])


def _assigned(assignment: Sql) -> Sql:
    """The value in `a = 1`. A query for several columns gives its row as one value."""
    value = assignment[find(assignment, "=") + 1 :]
    if assignment[0].word == "(" and is_query(value):
        return compose("( SELECT assigned FROM {} AS assigned )", value)
    return value


def _has_subquery(sql: Sql) -> bool:
    return any(token.word == "SELECT" for token in sql)


def _merge(target: Sql, rest: Sql) -> Sql:
    """The join of target and source, and any subquery in the actions."""
    using, when = find(rest, "USING"), find(rest, "WHEN MATCHED", "WHEN NOT MATCHED")
    actions, columns, at = rest[when:], [compose("*")], 0
    side = "FULL" if find(actions, "BY SOURCE") < len(actions) else "RIGHT"
    rows, gone = target + rest[:using], actions[find(actions, "BY SOURCE AND") + 3 :]
    if gone and outline(rest[when - 2 : when]) == "ON FALSE":  # dbt's way to replace partitions
        alias, gone = _alias(target, rest[:using]), gone[: find(gone, "THEN")]
        rows = compose("( SELECT * FROM {} WHERE {} ) AS {}", rows, gone, alias)
    while at < len(actions):
        if actions[at].word == "(" and word_at(actions, at + 1) in QUERY_HEADS:
            subquery = bracketed(actions, at)
            columns.append(compose("( {} )", subquery))
            at += len(subquery)
        at += 1
    return compose(
        f"SELECT {{}} FROM {{}} {side} JOIN {{}}",
        joined(",", columns),
        rows,
        rest[using + 1 : when],
    )
