"""How many rows each operator of a DuckDB plan handles. The plan's own figures have gaps.

CROSS_PRODUCT and UNION have no estimated cardinality, and whatever is near a sample or a limit has
"0". Neither means that there are no rows.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Operator = Mapping[str, Any]

EVERY_PAIR = {"CROSS_PRODUCT", "NESTED_LOOP_JOIN", "BLOCKWISE_NL_JOIN"}
_RANGE_JOINS = {"PIECEWISE_MERGE_JOIN", "IE_JOIN"}
_RESCANS = {"CTE_SCAN", "REC_CTE_SCAN", "DELIM_SCAN", "COLUMN_DATA_SCAN"}
_CONSTANTS = {"DUMMY_SCAN": 1, "EMPTY_RESULT": 0}
_FIXED_SIZE = {"UNGROUPED_AGGREGATE", "TOP_N", "LIMIT", "STREAMING_LIMIT"}
_FEW_GROUPS = 0.01  # of the input: more rows would fall into the same groups


@dataclass(frozen=True)
class Step:
    name: str
    details: Mapping[str, Any]
    inputs: Sequence["Step"]
    rows: float  # put out
    work: float = 0  # the rows that a scan reads, or the pairs that a loop compares
    scale: float = 1  # our figure over the planner's, which holds for the steps above too

    @property
    def table(self) -> str:
        return table_of(self.details)

    def walk(self) -> Iterator["Step"]:
        stack = [self]
        while stack:
            yield (step := stack.pop())
            stack += step.inputs

    def listed(self, key: str) -> list[str]:
        value = self.details.get(key) or []
        return [value] if isinstance(value, str) else list(value)


def table_of(details: Mapping[str, Any]) -> str:
    return str(details.get("Table", "")).replace('"', "").lower()


def rows_handled(plan: Step) -> float:
    """The sum over operators of the rows put out, or if more, the rows read or pairs compared."""
    return math.fsum(max(step.rows, step.work) for step in plan.walk())


@dataclass
class PlanReader:
    """`matches` says how many rows a hash join gives, where it knows better than the planner."""

    sizes: Mapping[str, int]
    growth: Mapping[str, float]
    matches: Callable[[Step], float]
    _most: float = 0
    _cte_scales: dict[str, float] = field(default_factory=dict)

    def read(self, operator: Operator) -> Step:
        name, details = operator["name"].strip(), operator.get("extra_info", {})
        inputs = []
        for child in operator["children"]:
            inputs.append(self.read(child))
            if name == "CTE":
                self._cte_scales[details.get("Table Index")] = inputs[0].scale
        step = self._over(name, details, inputs) if inputs else self._leaf(name, details)
        if name == "HASH_JOIN" and (rows := self.matches(step)) > step.rows:
            step = Step(name, details, inputs, rows, 0, step.scale * rows / max(step.rows, 1))
        self._most = max(self._most, step.rows, step.work)
        return step

    def _leaf(self, name: str, details: Mapping[str, Any]) -> Step:
        stated, table = _stated(details), table_of(details)
        if table in self.sizes:
            scale = self.growth.get(table, 1)
            size, part = self.sizes[table], _share(details) * scale
            return Step(name, details, (), (stated or size) * part, size * part, scale)
        if stated:
            scale = self._cte_scales.get(details.get("CTE Index", ""), 1)
            return Step(name, details, (), stated * scale, 0, scale)
        if name in _RESCANS:  # of something that was counted before it
            return Step(name, details, (), self._most or 1)
        if name not in _CONSTANTS:
            raise ValueError(f"the plan does not say how many rows {name} gives")
        return Step(name, details, (), _CONSTANTS[name])

    def _over(self, name: str, details: Mapping[str, Any], inputs: list[Step]) -> Step:
        stated, share, sizes = _stated(details), _share(details), [each.rows for each in inputs]
        work = math.prod(sizes) if name in EVERY_PAIR else 0
        scale = _scale(name, stated, inputs)
        if name == "CROSS_PRODUCT":
            rows = work
        elif stated and share == 1:
            rows = stated * scale
        else:
            rows = (sum(sizes) if name == "UNION" else max(sizes)) * share
            if (limit := details.get("Limit", "")).isdecimal():
                rows = min(rows, int(limit))
        return Step(name, details, inputs, rows, work, scale)


def _scale(name: str, stated: float, inputs: list[Step]) -> float:
    scales, first = [each.scale for each in inputs], inputs[0]
    has_few_groups = "GROUP_BY" in name and 0 < stated * first.scale < first.rows * _FEW_GROUPS
    if name in _FIXED_SIZE or has_few_groups:
        return 1
    if name == "CTE":
        return scales[-1]
    if name in EVERY_PAIR | _RANGE_JOINS:
        return math.prod(scales)
    return max(scales) if max(scales) > 1 else max(inputs, key=lambda each: each.rows).scale


def _stated(details: Mapping[str, Any]) -> float:
    return float(details.get("Estimated Cardinality", 0))


def _share(details: Mapping[str, Any]) -> float:
    percent = re.search(r"([\d.e-]+)%", details.get("Sample Method", ""))
    return float(percent[1]) / 100 if percent else 1.0
