"""A statement that writes, as the query that does its work.

That is for an engine that will not plan the write, and for a table that does not exist yet.
"""

from dataclasses import dataclass

from kapso_cost.estimators.sql.names import end_of_name, verb_at
from kapso_cost.estimators.sql.tokens import (
    Sql,
    bracketed,
    compose,
    find,
    items,
    joined,
    outermost,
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

    @property
    def columns(self) -> list[Sql]:
        """Those that an `INSERT` lists."""
        listed = self.rest[: _start_of_query(self.rest)]
        return items(bracketed(listed, find(listed, "(")))


def as_write(sql: Sql) -> Write | None:
    verb = verb_at(sql)
    if word_at(sql, verb) not in VERBS:
        return None
    start = verb + 1
    while word_at(sql, start) in _BEFORE_TARGET:
        start += 1
    end = end_of_name(sql, start)
    return Write(sql[verb].word, sql[:verb], sql[start:end], sql[end:])


def is_query(sql: Sql) -> bool:
    return next((token.word for token in sql if token.word != "("), "") in QUERY_HEADS


def work_of(write: Write) -> Sql:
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
        query = _change(write.target, rest)
    return compose("{} {}", write.ctes, _without_defaults(query))


def _start_of_query(rest: Sql) -> int:
    return next((at for at in outermost(rest) if is_query(rest[at:])), len(rest))


def _without_defaults(sql: Sql) -> Sql:
    return tuple(t._replace(text="NULL", word="NULL") if t.word == "DEFAULT" else t for t in sql)


def _change(target: Sql, rest: Sql) -> Sql:
    """`UPDATE` or `DELETE`: the new values, for the rows that match."""
    where = find(rest, "WHERE")
    others = find(rest[:where], "FROM", "USING")
    changes = find(rest[:others], "SET")
    values = [item[find(item, "=") + 1 :] for item in items(rest[changes + 1 : others])]
    tables = [target + rest[:changes], *items(rest[others + 1 : where])]
    columns = joined(",", values) or compose("1")
    return compose("SELECT {} FROM {} {}", columns, joined(",", tables), rest[where:])


def _merge(target: Sql, rest: Sql) -> Sql:
    """The join of target and source, and any subquery in the actions."""
    using, when = find(rest, "USING"), find(rest, "WHEN MATCHED", "WHEN NOT MATCHED")
    actions, columns, at = rest[when:], [compose("*")], 0
    side = "FULL" if find(actions, "BY SOURCE") < len(actions) else "RIGHT"
    while at < len(actions):
        if actions[at].word == "(" and word_at(actions, at + 1) in QUERY_HEADS:
            subquery = bracketed(actions, at)
            columns.append(compose("( {} )", subquery))
            at += len(subquery)
        at += 1
    return compose(
        f"SELECT {{}} FROM {{}} {side} JOIN {{}}",
        joined(",", columns),
        target + rest[:using],
        rest[using + 1 : when],
    )
