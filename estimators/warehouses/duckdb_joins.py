"""The rows of a join or a grouping, by how often its keys repeat.

DuckDB takes a computed key to be as distinct as the column that it comes from, an outer join to
match one to one, and a grouping to halve its input. So `a.id % 10 = b.id % 10` is planned as
small, and is huge, while ten groups are planned as a million.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.sql.tokens import Sql, bare, find, items, word_at
from kapso_cost.estimators.warehouses.duckdb_plan import MULTIPLYING, Step
from kapso_cost.estimators.warehouses.duckdb_statistics import Statistics, period_of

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
_POSITION = re.compile(r"(?:__internal_\w+\()?#(\d+)(?:\)|, [^#]*\))?")
_WIDENED = re.compile(r"^CAST\((.*) AS U?(?:TINY|SMALL|BIG|HUGE)?INT(?:EGER)?\)$")
_NOISE = 2  # distinct counts are approximate


@dataclass(frozen=True)
class Keys:
    aliases: Mapping[str, str]  # a plan shows an expression's alias, and not the expression
    statistics: Callable[[str, str], Statistics | None]  # of a table's column

    def rows(self, step: Step, correlated: Sequence[str]) -> float | None:
        """A step's rows, or None to trust the planner. `correlated` has its subquery's keys."""
        if step.name == "HASH_JOIN":
            return self._matches(step)
        return self._groups(step, correlated) if step.name.endswith("HASH_GROUP_BY") else None

    def _groups(self, grouping: Step, correlated: Sequence[str]) -> float | None:
        if not grouping.inputs:
            return None
        [below] = grouping.inputs
        keys = [_named(key, below) for key in grouping.listed("Groups")]
        if len(keys) == len(correlated) and not grouping.listed("Aggregates"):
            keys = list(correlated) if all(key.startswith("#[") for key in keys) else keys
        counts = [self._known_values(key, below) for key in keys]
        if not counts or not all(counts):
            return None
        rows = min(math.prod(filter(None, counts)) * max(below.scale, 1) ** 0.5, below.rows)
        return float(rows) if rows * _NOISE < grouping.rows else None

    def _matches(self, join: Step) -> float | None:
        sizes = [side.rows for side in join.inputs]
        if join.details.get("Join Type") not in MULTIPLYING or min(sizes) <= _NOISE:
            return None
        conditions = join.listed("Conditions")
        if all(" IS NOT DISTINCT " in each for each in conditions) and any(
            map(_is_grouped, join.inputs)
        ):
            return min(join.rows, _ungrouped(join).rows)  # a subquery's one answer for each row
        rows, unknown = math.prod(sizes), ""
        for condition in conditions:
            if len(keys := _EQUALS.split(condition)) == 2:
                counts = [n for n in map(self._values, keys, join.inputs) if n]
                rows /= max(counts, default=1)
                unknown = unknown if counts else condition
        if rows <= _NOISE * max(*sizes, join.rows):
            return None
        if unknown:
            raise CannotPriceError(
                f"the plan does not say how many rows match on {unknown}; "
                "group one side by that key, or join on stored columns"
            )
        return rows

    def _values(self, key: str, side: Step) -> float | None:
        """How many different values a key has, at most. None if it has some unknown few."""
        if _is_grouped(side):
            return side.rows
        expression = self.aliases.get(_column(key), key)
        if remainder := _REMAINDER.search(expression):
            return min(int(remainder[1]), side.rows)
        if _COARSE.search(re.sub("->>?", "", expression)):  # an arrow into JSON compares nothing
            return None
        return min(self._known_values(key, side) or side.rows, side.rows)

    def _known_values(self, key: str, side: Step) -> float | None:
        """How many different values a key has, where a remainder or the statistics tell."""
        expression = self.aliases.get(_column(key), key)
        if remainder := _REMAINDER.search(expression):
            return int(remainder[1]) * 2 - 1 if "-" in expression else int(remainder[1])
        column, days = period_of(expression) or (expression, 0)
        found = (self.statistics(table, _column(column)) for table in _tables_under(side))
        return max((each.values(days) for each in found if each), default=None)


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


def _tables_under(side: Step) -> set[str]:
    tables, pending, seen = set(), [side], set()
    while pending:
        for step in pending.pop().walk():
            tables.add(step.table)
            if step.origin and id(step.origin) not in seen:
                seen.add(id(step.origin))
                pending.append(step.origin)
    return tables - {""}


def _ungrouped(join: Step) -> Step:
    return next((side for side in join.inputs if not _is_grouped(side)), join)


def _column(key: str) -> str:
    return key.rpartition(".")[2].strip('"').lower()


def _is_grouped(side: Step) -> bool:
    """Whether a side's rows are groups, of which the stored statistics say nothing."""
    while len(side.inputs) == 1 and "GROUP_BY" not in side.name:
        side = side.inputs[0]
    return "GROUP_BY" in side.name or side.name == "DELIM_SCAN"


def aliases_in(queries: Iterable[Sql]) -> dict[str, str]:
    """The expression behind each column alias."""
    found: dict[str, str] = {}
    for sql in queries:
        for alias, expression in _aliases(sql):
            if alias != _column(expression):
                found.setdefault(alias, expression)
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
