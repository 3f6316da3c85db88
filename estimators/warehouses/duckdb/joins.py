"""The rows of a join or a grouping, by how often its keys repeat.

DuckDB takes a computed key to be as distinct as the column that it comes from, an outer join to
match one to one, and a grouping to halve its input. So `a.id % 10 = b.id % 10` is planned as
small, and is huge, while ten groups are planned as a million.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kapso_cost.estimators.toolkit import (
    CannotPriceError,
    Sql,
    bare,
    find,
    items,
    reachable,
    word_at,
)
from kapso_cost.estimators.warehouses.duckdb.plan import MULTIPLYING, Step
from kapso_cost.estimators.warehouses.duckdb.statistics import Statistics, period_of

_EQUALS = re.compile(r" = | IS NOT DISTINCT FROM ")
_REMAINDER = re.compile(
    r"(?:%|\bmod\(.*,)\s*(\d+)(?:\W*|(?:\W* AS [\w ]+(?:\([\d, ]+\))?)+\W*)$", re.IGNORECASE
)
# What maps many values to one, by an amount that only the data knows.
_COARSE = re.compile(
    r"[/%&<>]| AS (DATE|BOOLEAN)\)|\bCASE\b|\b(date_?trunc|date_?part|time_bucket|extract|year"
    r"|quarter|month|week|day\w*|hour|strftime|floor|ceil\w*|round|trunc|sign|left|right|substr\w*"
    r'|split_part|length)"?\s*\(',
    re.IGNORECASE,
)
_CONSTANT = r"(?:'[^']*'|-?[\d.]+|NULL|TRUE|FALSE)"
_CHOICE = re.compile(  # a constant, or a CASE that gives only constants
    rf"{_CONSTANT}|CASE\b(?:(?!\b(?:THEN|ELSE)\b).|THEN {_CONSTANT} )*(?:ELSE {_CONSTANT} )?END",
    re.IGNORECASE,
)
_KEPT_WHOLE = {"INNER": (), "LEFT": (0,), "RIGHT": (1,), "FULL": (0, 1), "OUTER": (0, 1)}
_POSITION = re.compile(r"(?:__internal_\w+\()?#(\d+)(?:\)|, [^#]*\))?")
_WIDENED = re.compile(r"^CAST\((.*) AS U?(?:TINY|SMALL|BIG|HUGE)?INT(?:EGER)?\)$")
_NOISE = 2  # distinct counts are approximate


@dataclass(frozen=True)
class Keys:
    aliases: Mapping[str, Sequence[str]]  # a plan shows an expression's alias, and not its text
    stored: Callable[[str, str], Statistics | None]  # of a table's column
    made_up: Mapping[int, Mapping[str, Statistics]]  # by the table's size, and the column

    def rows(self, step: Step, correlated: Sequence[str]) -> float | None:
        """A step's rows, or None to trust the planner. `correlated` has its subquery's keys."""
        if step.name == "HASH_JOIN" and step.details.get("Join Type") in MULTIPLYING:
            rows = None if step.has_groups else self._more_matches(step)
            is_guessed = step.has_groups or step.has_made_up
            return self._matches(step) if is_guessed and rows is None else rows
        return self._groups(step, correlated) if step.name.endswith("HASH_GROUP_BY") else None

    def _groups(self, grouping: Step, correlated: Sequence[str]) -> float | None:
        if not grouping.inputs:
            return None
        [below] = grouping.inputs
        keys = [_named(key, below) for key in grouping.listed("Groups")]
        if len(keys) == len(correlated) and not grouping.listed("Aggregates"):
            keys = list(correlated) if all(key.startswith("#[") for key in keys) else keys
        count = self._combinations(keys, below) or math.inf
        rows = min(count * max(below.scale, 1) ** 0.5, below.rows)
        noise = 1 if grouping.has_made_up else _NOISE  # the planner has no statistics of those
        return rows if rows * noise < grouping.rows else None

    def _more_matches(self, join: Step) -> float | None:
        """A join's rows, where its keys repeat far more than the planner takes them to."""
        sizes = [side.rows for side in join.inputs]
        if min(sizes) <= _NOISE:
            return None
        rows, unknown = math.prod(sizes), ""
        for keys in _equal_keys(join):
            counts = [n for n in map(self._values, keys, join.inputs) if n]
            rows /= max(counts, default=1)
            unknown = unknown if counts else " = ".join(keys)
        if rows <= _NOISE * max(*sizes, join.rows):
            return None
        if unknown:
            raise CannotPriceError(
                f"the plan does not say how many rows match on {unknown}; "
                "group one side by that key, or join on stored columns"
            )
        return rows

    def _matches(self, join: Step) -> float:
        """A join's rows, where the planner has no statistics. Only known repeats multiply them."""
        pairs, sizes, counts = _equal_keys(join), [side.rows for side in join.inputs], []
        for at, side in enumerate(join.inputs):
            if 0 < side.grain <= len(pairs):  # each key comes once
                counts.append(side.rows)
            elif count := self._combinations([_named(keys[at], side) for keys in pairs], side):
                counts.append(min(count, side.rows))
        matches = math.prod(sizes) / max([1, *counts])
        matches = matches if len(counts) == len(sizes) else min(matches, max(sizes))
        return max([matches, *(sizes[at] for at in _KEPT_WHOLE[join.details["Join Type"]])])

    def _values(self, key: str, side: Step) -> float | None:
        """A key's distinct values, at most. None if they are few, but their number is not known."""
        [expression, *_] = self.aliases.get(_column(key), [key])
        if remainder := _REMAINDER.search(expression):
            return min(int(remainder[1]), side.rows)
        if _COARSE.search(re.sub("->>?", "", expression)):  # an arrow into JSON compares nothing
            return None
        return min(self._combinations([key], side) or side.rows, side.rows)

    def _combinations(self, keys: Sequence[str], side: Step) -> float | None:
        """How many different values some keys have together, if that is known for each.

        The columns of one table have no more together than it has rows.
        """
        steps = _steps_under(side)
        scans = [step for step in steps if step.table]
        counts: dict[str, float] = {}
        for key in keys:
            if not (found := max(self._counts(key, scans, frozenset()), default=None)):
                return None
            count, table = found
            if len(keys) > 1 and table:
                count = math.ceil(count * self._share_in_use(table, steps))
            counts[table] = counts.get(table, 1) * count
        for table in filter(None, counts):
            rows = math.prod(max(scan.work, 1) for scan in scans if scan.table == table)
            counts[table] = min(counts[table], rows)
        return math.prod(counts.values()) if keys else None

    def _counts(
        self, key: str, scans: Sequence[Step], seen: frozenset[str]
    ) -> list[tuple[float, str]]:
        """The values of each thing that a key may stand for, with the table that it is from."""
        if remainder := _REMAINDER.search(key):
            return [(int(remainder[1]) * 2 - 1 if "-" in key else int(remainder[1]), "")]
        if _CHOICE.fullmatch(key):
            return [(len(re.findall(r"(?i)\bTHEN\b", key)) + 1, "")]
        column, days = period_of(key) or (key, 0)
        name = _column(column)
        meanings = () if days or name in seen else self.aliases.get(name, ())
        counts = [count for each in meanings for count in self._counts(each, scans, seen | {name})]
        if counts or any(map(_COARSE.search, meanings)):
            return counts
        found = ((self._statistics(scan, name), scan.table) for scan in scans)
        return [(each.values(days), table) for each, table in found if each]

    def _share_in_use(self, table: str, steps: Sequence[Step]) -> float:
        """How much of a table's range of ids its joins reach, as sales reach part of a calendar."""
        shares = [1.0]
        for join in (step for step in steps if step.details.get("Join Type") == "INNER"):
            for keys in _equal_keys(join):
                sides = [*map(self._stored, keys, join.inputs)]
                for ours, theirs in itertools.permutations(filter(None, sides), 2):
                    (scan, ids), (_, used) = ours, theirs
                    if scan.table == table and ids.distinct * _NOISE > scan.work and used.span:
                        shares.append(used.span / (ids.span or used.span))
        return min(shares)

    def _statistics(self, scan: Step, column: str) -> Statistics | None:
        if scan.has_made_up:
            return self.made_up.get(int(scan.table), {}).get(column)
        return self.stored(scan.table, column)

    def _stored(self, key: str, side: Step) -> tuple[Step, Statistics] | None:
        scans = (step for step in _steps_under(side) if step.table)
        column = _column(_named(key, side))
        found = ((scan, self._statistics(scan, column)) for scan in scans)
        return next(((scan, each) for scan, each in found if each), None)


def _equal_keys(join: Step) -> list[list[str]]:
    """The two sides of each equality that a join has."""
    return [keys for each in join.listed("Conditions") if len(keys := _EQUALS.split(each)) == 2]


def _named(key: str, below: Step) -> str:
    """The column or expression that a position, such as `#0`, stands for in the step below."""
    while position := _POSITION.fullmatch(key := _WIDENED.sub(r"\1", key)):
        below = below.origin or below
        listed = below.listed("Projections") or below.listed("Groups")
        if int(position[1]) >= len(listed):
            return ""
        key = listed[int(position[1])]
        below = below.inputs[0] if len(below.inputs) == 1 else Step("", {}, (), 0)
    return key


def _steps_under(side: Step) -> list[Step]:
    """A step and all under it, including the WITH queries that it reads, once each."""
    return reachable([side], lambda step: [step.origin] if step.origin else step.inputs)


def _column(key: str) -> str:
    return key.rpartition(".")[2].strip('"').lower()


def aliases_in(queries: Iterable[Sql]) -> dict[str, list[str]]:
    """The expressions behind each column alias."""
    found: dict[str, list[str]] = {}
    for sql in queries:
        for alias, expression in _aliases(sql):
            if alias != _column(expression) and expression not in found.get(alias, ()):
                found.setdefault(alias, []).append(expression)
    return found


def _aliases(sql: Sql) -> Iterator[tuple[str, str]]:
    for at in (at for at, token in enumerate(sql) if token.word == "SELECT"):
        rest = sql[at + 1 :]
        for item in items(rest[: find(rest, "FROM", "SELECT")]):
            if len(item) > 2 and word_at(item, len(item) - 2) != ".":
                end = -2 if item[-2].word == "AS" else -1
                yield _column(item[-1].text), _with_units(item[:end])


def _with_units(expression: Sql) -> str:
    """An expression's text, keeping only strings of one word, such as the unit of `date_trunc`."""
    return bare(tuple(t._replace(word="") if t.text[1:-1].isalpha() else t for t in expression))
