"""How many rows a DuckDB scan reads and keeps, by the least and greatest value of each row group.

The planner takes any range to keep a fifth of a table, so moving a bound would change no price.
"""

import datetime
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

STORAGE = """
    SELECT row_group_id, count, stats, has_updates FROM pragma_storage_info($1)
    WHERE column_name = $2 AND segment_type NOT IN ('VALIDITY', 'VARCHAR')
"""

_COMPARISON = re.compile(r"\(*([^()<>=]+?) ?([<>]=?|=) ?'?(-?\d[\d.:+e -]*?)'?(?:::[\w ]+)?\)*")
_BOUNDS = re.compile(r"\[Min: (.*?), Max: (.*?)[\],]")
_LEAST_SHARE = 0.2  # of a group that is cut by a bound, as one outlier can stretch its range


class Group(NamedTuple):
    rows: int
    least: float
    most: float


class Scan(NamedTuple):
    read: float
    kept: float


def row_groups(segments: Iterable[Sequence[Any]]) -> dict[int, Group]:
    """Empty unless the column holds numbers or times."""
    groups: dict[int, Group] = {}
    for number, rows, stats, is_outdated in segments:
        found = _BOUNDS.match(stats) if isinstance(stats, str) else None  # as DuckDB 1.5 has it
        ends = found.groups() if found else [_field(stats, "min"), _field(stats, "max")]
        least, most = (_number(str(end)) for end in ends)
        if least is None or most is None or is_outdated:
            return {}
        known = groups.get(number, Group(0, least, most))
        groups[number] = Group(known.rows + rows, min(known.least, least), max(known.most, most))
    return groups


def scan_of(
    filters: Sequence[str],
    size: float,
    guess: float,
    groups_of: Callable[[str], Mapping[int, Group]],
) -> Scan | None:
    """`guess` is the planner's figure for the rows that are kept. None leaves it at that."""
    ranges: dict[str, tuple[float, float]] = {}
    others = []
    for condition in (c for text in filters if "optional" not in text for c in text.split(" AND ")):
        found = _COMPARISON.fullmatch(condition)
        if not found or (value := _number(found[3])) is None or " OR " in "".join(filters):
            others.append(condition)
            continue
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
        kept *= guess / size if low == high else share
    if others:
        is_equality = any(re.search(r"[^<>!]=\s?'", condition) for condition in others)
        kept = kept * guess / size if is_equality else min(kept, guess)
    return Scan(read, min(kept, read)) if ranges and read else None


def _share(group: Group, low: float, high: float) -> float:
    inside = min(high, group.most) - max(low, group.least)
    return max(inside / (group.most - group.least), _LEAST_SHARE) if group.most > group.least else 1


def _field(stats: object, name: str) -> object:
    return stats.get(name) if isinstance(stats, dict) else None


def _number(text: str) -> float | None:
    try:
        if re.match(r"\d{4}-\d\d-", text):  # a time zone is too small a shift to matter
            moment = datetime.datetime.fromisoformat(text[:19])
            return (moment - datetime.datetime.min).total_seconds()
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
