"""What DuckDB's statistics tell about a stored column and its row groups, without a scan.

The planner takes any range to keep a fifth of a table, so moving a bound would change no price.
"""

import datetime
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

STORAGE = """
    SELECT row_group_id, count, stats, has_updates FROM pragma_storage_info($1)
    WHERE column_name = $2 AND segment_type NOT IN ('VALIDITY', 'VARCHAR')
"""

DAY = 86_400  # seconds

_COMPARISON = re.compile(r"\(*([^()<>=]+?) ?([<>]=?|=) ?'?(-?\d[\d.:+e -]*?)'?(?:::[\w ]+)?\)*")
_TO_TIME = re.compile(r"CAST\(([^()]+) AS (?:DATE|TIMESTAMP[\w ]*)\)")
_OPTIONAL = "optional: "  # before a filter that skips row groups, and that a later step applies
_BOUNDS = re.compile(r"\[Min: (.*?), Max: (.*?)[\],]")
# One outlier can stretch a group's range. So a bound keeps this share of the group at least or, if
# that is less, the share that it would keep of ten years.
_LEAST_SHARE = 0.2
_LONGEST_TIME = 3653 * DAY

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


class Group(NamedTuple):
    rows: int
    least: float
    most: float
    is_time: bool


class Scan(NamedTuple):
    read: float
    kept: float


def row_groups(segments: Iterable[Sequence[Any]]) -> dict[int, Group]:
    """Empty unless the column holds numbers or times."""
    groups: dict[int, Group] = {}
    for number, rows, stats, is_outdated in segments:
        found = _BOUNDS.match(stats) if isinstance(stats, str) else None  # as DuckDB 1.5 has it
        ends = found.groups() if found else [_field(stats, "min"), _field(stats, "max")]
        least, most = (number_of(str(end)) for end in ends)
        if least is None or most is None or is_outdated:
            return {}
        known = groups.get(number, Group(0, least, most, is_time(str(ends[0]))))
        least, most = min(known.least, least), max(known.most, most)
        groups[number] = Group(known.rows + rows, least, most, known.is_time)
    return groups


def scan_of(
    filters: Sequence[str],
    size: float,
    guess: float,
    groups_of: Callable[[str], Mapping[int, Group]],
) -> Scan | None:
    """`guess` is the planner's figure for the rows that are kept. None leaves it at that."""
    ranges: dict[str, tuple[float, float]] = {}
    others, applied = [], set()
    for condition, is_optional in _conditions(filters):
        found = _COMPARISON.fullmatch(_TO_TIME.sub(r"\1", condition))
        if not found or (value := number_of(found[3])) is None or " OR " in "".join(filters):
            others += [] if is_optional else [condition]
            continue
        applied |= set() if is_optional else {found[1]}
        low, high = ranges.get(found[1], (-math.inf, math.inf))
        ranges[found[1]] = (
            low if "<" in found[2] else max(low, value),
            high if ">" in found[2] else min(high, value),
        )
    read = kept = size
    for column, (low, high) in ranges.items():
        groups = groups_of(column.strip('"')).values()
        if not (listed := sum(group.rows for group in groups)):
            return None
        hit = [group for group in groups if group.least <= high and low <= group.most]
        read = min(read, size * sum(group.rows for group in hit) / listed)
        share = sum(group.rows * _share(group, low, high) for group in hit) / listed
        if column in applied:
            kept *= guess / size if low == high else share
    if others:
        is_equality = any(re.search(r"[^<>!]=\s?'", condition) for condition in others)
        kept = kept * guess / size if is_equality else min(kept, guess)
    return Scan(read, min(kept, read)) if ranges and read else None


def _conditions(filters: Sequence[str]) -> Iterator[tuple[str, bool]]:
    for text in filters:
        for condition in text.replace(_OPTIONAL, "").split(" AND "):
            yield condition, _OPTIONAL in text


def _share(group: Group, low: float, high: float) -> float:
    if group.least == group.most:
        return 1
    inside, least = min(high, group.most) - max(low, group.least), _LEAST_SHARE
    if group.is_time:
        inside = max(inside, DAY)
        least = min(least, inside / _LONGEST_TIME)
    return min(max(inside / (group.most - group.least), least), 1)


def _field(stats: object, name: str) -> object:
    return stats.get(name) if isinstance(stats, dict) else None


def is_time(text: str) -> bool:
    return bool(re.match(r"\d{4}-\d\d-", text))


def number_of(text: str) -> float | None:
    """A number, or a time in seconds."""
    try:
        if is_time(text):  # a time zone is too small a shift to matter
            moment = datetime.datetime.fromisoformat(text[:19])
            return (moment - datetime.datetime.min).total_seconds()
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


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
