"""The rows of a join whose keys repeat on both sides.

DuckDB takes a computed key to be as distinct as the column that it comes from, and an outer join
to match one to one. So `a.id % 10 = b.id % 10` is planned as small, and is huge.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from kapso_cost.estimators.sql.names import name_of, reads
from kapso_cost.estimators.sql.tokens import Sql, bare, find, items, word_at
from kapso_cost.estimators.warehouses.duckdb_plan import Step

_MULTIPLYING = {"INNER", "LEFT", "RIGHT", "FULL", "OUTER"}
_EQUALS = re.compile(r" = | IS NOT DISTINCT FROM ")
_REMAINDER = re.compile(r"(?:%|\bmod\(.*,)\s*(\d+)(?:\W*|\)* AS \w+\)*)$", re.IGNORECASE)
# What maps many values to one, by an amount that only the data knows.
_COARSE = re.compile(
    r"[/%&<>]| AS (DATE|BOOLEAN)\)|\bCASE\b|\b(date_?trunc|date_?part|time_bucket|extract|year"
    r"|quarter|month|week|day\w*|hour|strftime|floor|ceil\w*|round|trunc|sign|left|right|substr\w*"
    r'|split_part|length)"?\s*\(',
    re.IGNORECASE,
)
_NOISE = 2  # distinct counts are approximate


@dataclass(frozen=True)
class Joins:
    aliases: Mapping[str, str]  # a plan shows an expression's alias, and not the expression
    distinct: Callable[[str, str], float | None]  # the values of a table's column

    def matches(self, join: Step) -> float:
        """The rows that the join gives, or 0 to leave that to the planner."""
        sizes = [side.rows for side in join.inputs]
        if join.details.get("Join Type") not in _MULTIPLYING or min(sizes) <= _NOISE:
            return 0
        rows, unknown = math.prod(sizes), ""
        for condition in join.listed("Conditions"):
            if len(keys := _EQUALS.split(condition)) == 2:
                counts = [n for n in map(self._values, keys, join.inputs) if n]
                rows /= max(counts, default=1)
                unknown = unknown if counts else condition
        if rows <= _NOISE * max(*sizes, join.rows):
            return 0
        if unknown:
            raise ValueError(
                f"the plan does not say how many rows match on {unknown}; "
                "group one side by that key, or join on stored columns"
            )
        return rows

    def _values(self, key: str, side: Step) -> float | None:
        """How many different ones the key has, at most. None if it has some unknown few."""
        if _is_grouped(side):
            return side.rows
        expression = self.aliases.get(_column(key), key)
        if remainder := _REMAINDER.search(expression):
            return min(int(remainder[1]), side.rows)
        if _COARSE.search(re.sub("->>?", "", expression)):  # an arrow into JSON compares nothing
            return None
        tables = {step.table for step in side.walk() if step.table}
        counts = [n for table in tables if (n := self.distinct(table, _column(expression)))]
        return min(max(counts, default=side.rows), side.rows)


def _column(key: str) -> str:
    return key.rpartition(".")[2].strip('"').lower()


def _is_grouped(side: Step) -> bool:
    """Or else made of something other than stored rows, so that their statistics say nothing."""
    while len(side.inputs) == 1 and "GROUP_BY" not in side.name:
        side = side.inputs[0]
    return "GROUP_BY" in side.name or side.name == "DELIM_SCAN"


def aliases_in(sql: Sql, view: Callable[[str], Sql]) -> dict[str, str]:
    """The expression behind each column alias, in `sql` and in the stored views under it."""
    found: dict[str, str] = {}
    seen: set[str] = set()
    pending = [sql]
    while pending:
        for alias, expression in _aliases(current := pending.pop()):
            if alias != _column(expression):
                found.setdefault(alias, expression)
        names = {read.name[-1] for read in reads(current)} - seen
        seen |= names
        pending += map(view, sorted(names))
    return found


def _aliases(sql: Sql) -> Iterator[tuple[str, str]]:
    for at in (at for at, token in enumerate(sql) if token.word == "SELECT"):
        rest = sql[at + 1 :]
        for item in items(rest[: find(rest, "FROM", "SELECT")]):
            if len(item) > 2 and word_at(item, len(item) - 2) != ".":
                end = -2 if item[-2].word == "AS" else -1
                yield "".join(name_of(item[-1:])), bare(item[:end])
