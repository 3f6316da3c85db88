"""What DuckDB's `stats()` tells about a stored column, without a scan of it."""

import datetime
import re
from typing import NamedTuple

_DAYS = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30, "quarter": 91, "year": 365}
_COLUMN = r"""(?:CAST\()?(?P<column>[\w."]+)(?: AS \w+\)| ?:: ?\w+)?"""
_PERIODS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""(?:CAST\()?"?date_?trunc"? ?\( ?'(?P<unit>\w+)', ?{_COLUMN} ?\)(?: AS \w+\)|::\w+)?""",
        r"""CAST ?\((?P<column>[\w."]+) AS DATE\)""",
        r"""(?P<column>[\w."]+) ?:: ?DATE""",
    )
]


class Statistics(NamedTuple):
    distinct: float
    days: int | None  # from the first date to the last

    def values(self, period: float) -> float:
        """How many different values are left once each is cut down to a period of some days."""
        if not period or self.days is None:
            return self.distinct
        return min(self.distinct, (self.days + 1) // period + 1)


def read_statistics(text: str) -> Statistics | None:
    if not (distinct := re.search(r"(?i)approx.unique\W+(\d+)", text)):
        return None
    ends = re.findall(r"(?i)\b(?:min|max)\W+(\d{4}-\d\d-\d\d)", text)
    try:
        first, last = sorted(map(datetime.date.fromisoformat, ends))
    except ValueError:  # it holds no dates
        return Statistics(float(distinct[1]), None)
    return Statistics(float(distinct[1]), (last - first).days)


def period_of(expression: str) -> tuple[str, float] | None:
    """The column and the days, where an expression cuts a time down to its day, month or so."""
    for pattern in _PERIODS:
        if found := pattern.fullmatch(expression):
            return found["column"], _DAYS.get(found.groupdict().get("unit", "day").lower(), 0)
    return None
