"""What DuckDB's `stats()` tells about a stored column, without a scan of it."""

import re
from typing import NamedTuple

from kapso_cost.estimators.warehouses.duckdb_ranges import DAY, is_time, number_of

_DAYS = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30, "quarter": 91, "year": 365}
_COLUMN = r"""(?:CAST\()?(?P<column>[\w."]+)(?: AS \w+\)| ?:: ?\w+)?"""
_PERIODS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""(?:CAST\()?"?date_?trunc"? ?\( ?'(?P<unit>\w+)', ?{_COLUMN} ?\)(?: AS \w+\)|::\w+)?""",
        rf""""?(?P<unit>year)"? ?\( ?{_COLUMN} ?\)""",
        rf"""extract ?\( ?'?(?P<unit>year)'? FROM {_COLUMN} ?\)""",
        r"""CAST ?\((?P<column>[\w."]+) AS DATE\)""",
        r"""(?P<column>[\w."]+) ?:: ?DATE""",
    )
]

# One column of made-up rows, or their source, as `stand_ins.made_up` writes them.
_MADE_UP = re.compile(
    r'CAST \( CAST \( n(?: % (\d+))? AS VARCHAR \) AS .*? \) AS "((?:[^"]|"")*)"(?: ,)?'
    r"|repeat\(0, (\d+)\)"
)


class Statistics(NamedTuple):
    distinct: float
    ends: tuple[str, ...]  # its least and its greatest value, if it holds numbers or times

    @property
    def span(self) -> float:
        """From the least value to the greatest, in seconds for times. 0 if that is not known."""
        numbers = [number_of(end) or 0 for end in self.ends] or [0]
        return max(numbers) - min(numbers)

    def values(self, period: float) -> float:
        """How many different values are left once each is cut down to a period of some days."""
        if self.ends and all(end.isdecimal() for end in self.ends):
            return min(self.distinct, self.span + 1)
        if not (period and self.ends and is_time(self.ends[0])):
            return self.distinct
        return min(self.distinct, (self.span // DAY + 1) // period + 1)


def read_statistics(text: str) -> Statistics | None:
    if not (distinct := re.search(r"(?i)approx.unique\W+(\d+)", text)):
        return None
    ends = re.findall(r"(?i)\b(?:min|max)[\\':\s]+(-?\d[\d.:+e -]*)[\\'\],}]", text)
    is_ordered = len(ends) == 2 and None not in map(number_of, ends) and "nicode" not in text
    return Statistics(float(distinct[1]), tuple(ends) if is_ordered else ())


def made_up_in(text: str) -> tuple[dict[int, dict[str, Statistics]], str]:
    """The statistics of a statement's made-up tables, by their size, and its text without them."""
    tables: dict[int, dict[str, Statistics]] = {}
    columns: list[tuple[str, str]] = []
    for values, column, size in _MADE_UP.findall(text):
        if not size:
            columns.append((column.replace('""', '"').lower(), values))
            continue
        table = tables.setdefault(int(size), {})
        for name, count in columns:  # two tables of one size cannot be told apart in a plan
            found = Statistics(int(count or size), ())
            table[name] = max(found, table.get(name, found))
        columns.clear()
    return tables, _MADE_UP.sub("", text)


def period_of(expression: str) -> tuple[str, float] | None:
    """The column and the days, where an expression cuts a time down to its day, month or so."""
    for pattern in _PERIODS:
        if found := pattern.fullmatch(expression):
            return found["column"], _DAYS.get(found.groupdict().get("unit", "day").lower(), 0)
    return None
