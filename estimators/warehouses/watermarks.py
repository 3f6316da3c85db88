"""Planning a filter such as `day >= (SELECT max(day) - 7 FROM orders)`, as incremental models have.

A planner does not know the subquery's value, and keeps a fixed share of the rows whatever the
lookback. So the greatest value in the column's statistics is written in its place.
"""

import datetime
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kapso_cost.estimators.toolkit import (
    CannotPriceError,
    Plan,
    Sql,
    Statement,
    Traits,
    bracketed,
    compose,
    end_of_name,
    find,
    lex,
    outline,
    render,
    verbatim,
    word_at,
)

Values = Callable[[Sql, Sql], tuple[str, Sequence[str]]]
"""Given a table and a column: the column's type, and the values that its statistics hold."""

# A real run finds rows that came after the last one, even if none is there now.
_NEW_TIME = datetime.timedelta(days=1)
_NEW_SHARE = 0.01  # of a range of numbers

_MAY_HAVE_ONE = re.compile(r"(?is)([<>]|between).{0,200}?\bselect\b.{0,200}?\bmax\s*\(")
_COMPARISONS = {"<", "<=", ">", ">=", "BETWEEN"}
_STARTS_A_TERM = {"SELECT", "FROM", "JOIN", "ON", "WHERE", "HAVING", "AND", "OR", "WHEN", "THEN"}


class _Watermark(NamedTuple):
    """A subquery at `sql[start:end]`, which is `SELECT before max(column) after FROM table`."""

    start: int
    end: int
    before: Sql
    column: Sql
    after: Sql
    table: Sql


def plan_with_watermarks(
    statement: Statement, traits: Traits, plan: Callable[[Statement], Plan], values: Values
) -> Plan:
    """A statement's plan with each watermark as a constant, plus the cost of looking them up."""
    as_written = plan(statement)  # whose errors quote no value from the statistics
    if not _MAY_HAVE_ONE.search(" ".join(statement.sql.split())):
        return as_written
    sql, lookups = lex(statement.sql, traits), []
    try:
        for mark in reversed(list(_watermarks(sql))):
            if latest := _latest(*values(mark.table, mark.column)):
                constant = compose("{} {} {}", mark.before, verbatim(latest), mark.after)
                sql = sql[: mark.start] + constant + sql[mark.end :]
                lookup = compose("SELECT max ( {} ) FROM {}", mark.column, mark.table)
                lookups.append(plan(replace(statement, sql=render(lookup), params=())).figure)
        if not lookups:
            return as_written
        known = plan(replace(statement, sql=render(sql)))
    except CannotPriceError:  # as where the subquery has a second aggregate
        return as_written
    return replace(known, figure=round(known.figure + sum(lookups), 2))


def _watermarks(sql: Sql) -> Iterator[_Watermark]:
    is_compared = False
    for at, token in enumerate(sql):
        if is_compared and token.word == "SELECT" and word_at(sql, at - 1) == "(":
            yield from _as_watermark(bracketed(sql, at - 1), at)
        if token.word in _COMPARISONS or token.word in _STARTS_A_TERM:
            is_compared = token.word in _COMPARISONS


def _as_watermark(query: Sql, start: int) -> Iterator[_Watermark]:
    source = find(query, "FROM")
    value, end = query[1 : find(query[:source], "AS")], end_of_name(query, source + 1)
    calls = [at for at, token in enumerate(value) if token.word == "MAX"]
    is_plain = re.fullmatch(r'(AS )?[\w"]*', outline(query[end:])) and end > source + 1
    if len(calls) == 1 and is_plain and word_at(value, calls[0] + 1) == "(":
        [at] = calls
        close = end_of_name(value, at + 2)
        if word_at(value, close) == ")" and "SELECT" not in outline(value):
            column, table = value[close - 1 : close], query[source + 1 : end]
            yield _Watermark(
                start, start + len(query), value[:at], column, value[close + 1 :], table
            )


def _latest(kind: str, texts: Sequence[str]) -> str:
    """The watermark as SQL, or nothing unless the column holds numbers or times."""
    latest: object
    try:
        if re.match("(?i)date$|timestamp", kind):
            latest = max(datetime.datetime.fromisoformat(text[:19]) for text in texts) - _NEW_TIME
        elif re.match("(?i)(u?(big|huge|small)?int(eger)?|numeric|decimal)\\b", kind):
            numbers = [int(float(text)) for text in texts]
            latest = max(numbers) - round(_NEW_SHARE * (max(numbers) - min(numbers)))
        else:
            return ""
    except (ValueError, OverflowError):  # it has no statistics, or holds 'infinity'
        return ""
    return f"CAST('{latest}' AS {kind})"
