"""How many rows a DuckDB scan reads and keeps, by the least and greatest value of each row group.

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
