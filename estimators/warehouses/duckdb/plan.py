"""How many rows each operator of a DuckDB plan handles. The plan's own figures have gaps.

CROSS_PRODUCT and UNION have no estimated cardinality, and whatever is near a sample or a limit has
"0". Neither means that there are no rows. Under a sample, or in a deeply nested query, no join is
estimated at all: each is said to give as many rows as its larger input.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kapso_cost.estimators.toolkit import CannotPriceError
from kapso_cost.estimators.warehouses.duckdb.files import Source, closest
from kapso_cost.estimators.warehouses.duckdb.statistics import Group, scan_of

Operator = Mapping[str, Any]

EVERY_PAIR = {"CROSS_PRODUCT", "NESTED_LOOP_JOIN", "BLOCKWISE_NL_JOIN"}
_RANGE_JOINS = {"PIECEWISE_MERGE_JOIN", "IE_JOIN"}
_RESCANS = {"CTE_SCAN", "REC_CTE_SCAN", "DELIM_SCAN", "COLUMN_DATA_SCAN"}
_CONSTANTS = {"DUMMY_SCAN": 1, "EMPTY_RESULT": 0}
_FIXED_SIZE = {"UNGROUPED_AGGREGATE", "TOP_N", "LIMIT", "STREAMING_LIMIT"}
_NEVER_ADDING = {"PROJECTION", "FILTER", "WINDOW", "ORDER_BY", "HASH_GROUP_BY"}
_NEVER_ADDING |= {"LEFT_DELIM_JOIN", "RIGHT_DELIM_JOIN"}  # whose inputs hold the join itself
MULTIPLYING = {"INNER", "LEFT", "RIGHT", "FULL", "OUTER"}
_FILTERED_SIDE = {"SEMI": 0, "ANTI": 0, "MARK": 0, "RIGHT_SEMI": 1, "RIGHT_ANTI": 1}
_MADE_UP = "REPEAT"
_FILTERED = 0.2  # the share of rows that the planner takes to pass a filter on a file
_FEW_GROUPS = 0.01  # of the input: more rows would fall into the same groups


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    details: Mapping[str, Any]
    inputs: Sequence["Step"]
    rows: float  # put out
    work: float = 0  # the rows that a scan reads, or the pairs that a loop compares
    scale: float = 1  # our figure over the planner's, which holds for the steps above too
    origin: "Step | None" = None  # what a scan of a WITH query reads
    made_of: int = 0  # the projections that a scan of made-up rows includes
    is_compressed: bool = False  # whether it reads a compressed file
    grain: int = 0  # if its rows are groups, the number of their keys
    has_groups: bool = False  # whether any step under it groups rows
    has_made_up: bool = False  # whether any reads made-up rows, whose `table` is their number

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


def pairs_guessed_groups(plan: Step) -> bool:
    """Whether much of the price is a join of groups whose number the planner only guessed."""

    def is_guessed(side: Step) -> bool:
        while not side.name.endswith("GROUP_BY") and (side.origin or len(side.inputs) == 1):
            side = side.origin or side.inputs[0]
        return bool(side.listed("Aggregates")) and side.rows == _stated(side.details) > 1

    joins = (step for step in plan.walk() if step.name in EVERY_PAIR | _RANGE_JOINS)
    pairs = sum(max(join.rows, join.work) for join in joins if any(map(is_guessed, join.inputs)))
    return pairs > rows_handled(plan) / 10


def as_run(profile: Operator) -> Step:
    """The steps of a query that has run, with the rows that each really handled."""
    children = profile.get("children") or profile.get("operator") or []
    name = str(profile.get("operator_name") or profile.get("type") or "").strip()
    inputs = [as_run(child) for child in children]
    if name in ("", "EXPLAIN_ANALYZE", "RESULT_COLLECTOR"):
        return inputs[0] if inputs else Step("EMPTY_RESULT", {}, (), 0)
    rows = profile.get("operator_cardinality", profile.get("intermediate_rows", 0))
    read = profile.get("operator_rows_scanned", profile.get("rows_scanned", 0))
    work = math.prod(each.rows for each in inputs) if name in EVERY_PAIR else read
    return Step(name, profile.get("extra_info", {}), inputs, rows, work)


@dataclass
class PlanReader:
    """Turns a plan into steps. `by_keys` corrects the rows of a join or a grouping."""

    sizes: Mapping[str, int]
    growth: Mapping[str, float]
    files: Sequence[Source]
    by_keys: Callable[[Step, Sequence[str]], float | None]
    row_groups: Callable[[str, str], Mapping[int, Group]]  # of a table's column
    made_up: float = 0  # the most rows of any stand-in, whose size a sample hides
    _most: float = 0
    _ctes: dict[str, Step] = field(default_factory=dict)

    def read(self, operator: Operator, correlated: Sequence[str] = ()) -> Step:
        name, details = operator["name"].strip(), operator.get("extra_info", {})
        inputs = []
        keys = re.findall(r"(\w+) IS NOT DISTINCT FROM", str(details.get("Conditions")))
        for child in operator["children"]:
            inputs.append(self.read(child, keys or correlated))
            if name == "CTE":
                self._ctes[details.get("Table Index")] = inputs[0]
            elif name.endswith("DELIM_JOIN") and len(inputs) == 1:
                distinct = self._distinct(operator["children"][-1], inputs[0])
                self._ctes[details.get("Delim Index")] = distinct
        step = self._over(name, details, inputs) if inputs else self._leaf(name, details)
        step = _with_grain(step)
        if (rows := self._corrected(step, correlated)) is not None:
            step = replace(step, rows=rows, scale=step.scale * rows / (step.rows or 1))
        if (
            name in ("PROJECTION", "FILTER")
            and inputs[0].name == _MADE_UP
            and inputs[0].made_of < 2
        ):
            # Making up a table's columns is no more work than a scan of it.
            scan = inputs[0]
            made_of = scan.made_of + (name == "PROJECTION")
            listed = {**scan.details, "Projections": step.listed("Projections")}
            listed["Projections"] = listed["Projections"] or scan.listed("Projections")
            work = max(scan.rows, scan.work)
            step = replace(scan, details=listed, rows=step.rows, work=work, made_of=made_of)
        self._most = max(self._most, step.rows, step.work)
        return step

    def _corrected(self, step: Step, correlated: Sequence[str]) -> float | None:
        """A step's rows, or None to trust the planner."""
        if step.name in _RANGE_JOINS:
            return _pairs_in_range(step)
        if step.name == "FILTER" and (scan := step.inputs[0]).table in self.sizes and scan.rows:
            if "optional" not in str(scan.listed("Filters")):
                return None
            groups_of = functools.partial(self.row_groups, scan.table)
            whole = self.sizes[scan.table] * self.growth.get(scan.table, 1)
            known = scan_of(step.listed("Expression"), whole, step.rows, groups_of)
            return min(known.kept, scan.rows) if known else None
        return self.by_keys(step, correlated)

    def _distinct(self, grouping: Operator, outer: Step) -> Step:
        """The keys that a correlated subquery runs for. DuckDB 1.5 shows this with no input."""
        step = Step(grouping["name"].strip(), grouping.get("extra_info", {}), [outer], outer.rows)
        return _with_grain(replace(step, rows=self.by_keys(step, ()) or step.rows))

    def _leaf(self, name: str, details: Mapping[str, Any]) -> Step:
        stated, table = _stated(details), table_of(details)
        if table in self.sizes:
            scale = self.growth.get(table, 1)
            size, part = self.sizes[table], _share(details) * scale
            scan = Step(name, details, (), (stated or size) * part, size * part, scale)
            groups_of = functools.partial(self.row_groups, table)
            if size and (known := scan_of(scan.listed("Filters"), size, stated or size, groups_of)):
                scale *= known.kept / (stated or size)
                return Step(name, details, (), known.kept * part, known.read * part, scale)
            return scan
        passing = _FILTERED if "Filters" in details else 1
        if source := closest(self.files, name, stated / passing):
            read, of = map(int, details.get("Scanning Files", "1/1").split("/"))
            rows = source.rows * read / max(of, 1) * _share(details)
            scan = Step(name, details, (), rows * passing, rows, rows * passing / max(stated, 1))
            return replace(scan, is_compressed=source.is_compressed)
        if re.match("READ_(CSV|N?D?JSON|PARQUET)|PARQUET_SCAN", name):
            raise CannotPriceError(
                f"the size of the files of {name} is not known; write their path out"
            )
        if keys := self._ctes.get(details.get("Delim Index", "")):
            return Step(
                name, details, (), keys.rows, 0, keys.rows / (stated or keys.rows or 1), keys
            )
        if "GROUP_BY" in name:  # which `_distinct` has read
            return Step(name, details, (), 0)
        if name == _MADE_UP and (size := round(stated or self.made_up)):
            return Step(name, {"Table": size}, (), size, has_made_up=True)
        if stated:
            origin = self._ctes.get(details.get("CTE Index", ""))
            rows = origin.rows if origin else stated
            return Step(name, details, (), rows, 0, rows / stated, origin)
        if name in _RESCANS:  # of something that was counted before it
            return Step(name, details, (), self._most or 1)
        if name not in _CONSTANTS:
            raise CannotPriceError(f"the plan does not say how many rows {name} gives")
        return Step(name, details, (), _CONSTANTS[name])

    def _over(self, name: str, details: Mapping[str, Any], inputs: list[Step]) -> Step:
        stated, share, sizes = _stated(details), _share(details), [each.rows for each in inputs]
        work = math.prod(sizes) if name in EVERY_PAIR else 0
        side = _FILTERED_SIDE.get(details.get("Join Type", "")) if "DELIM" not in name else None
        scale = _scale(name, stated, inputs) if side is None else inputs[side].scale
        if name == "CROSS_PRODUCT":
            rows = work
        elif name == "UNGROUPED_AGGREGATE":
            rows = 1
        elif name == "CTE":
            rows = sizes[-1]
        elif stated and share == 1:
            rows = stated * scale
        else:
            rows = (sum(sizes) if name == "UNION" else max(sizes)) * share
            if (limit := details.get("Limit") or details.get("Top", "")).isdecimal():
                rows = min(rows, int(limit))
        if name in _NEVER_ADDING or side is not None or details.get("Join Type") == "SINGLE":
            rows = min(rows, max(sizes) if side is None else sizes[side])
        return Step(name, details, inputs, rows, work, rows / stated if stated else scale)


def _with_grain(step: Step) -> Step:
    """Mark a step whose rows are still groups: not yet joined to finer rows, or in a union."""
    below = [step.origin] if step.origin else step.inputs[-1 if step.name == "CTE" else 0 :]
    step = replace(step, has_made_up=any(each.has_made_up for each in (step, *below)))
    if step.name.endswith("GROUP_BY"):
        return replace(step, grain=len(step.listed("Groups")), has_groups=True)
    grains = [each.grain for each in below]
    is_kept = all(grains) and step.name not in ("UNION", "UNNEST", *EVERY_PAIR)
    grain = max(grains, default=0) * is_kept
    return replace(step, grain=grain, has_groups=any(each.has_groups for each in below))


def _pairs_in_range(join: Step) -> float | None:
    """The rows of a range join that the planner left out: half the pairs for each condition."""
    if join.details.get("Join Type") not in MULTIPLYING:
        return None
    pairs = math.prod(each.rows for each in join.inputs) / 2 ** len(join.listed("Conditions"))
    return float(pairs) if pairs > 2 * join.rows else None


def _scale(name: str, stated: float, inputs: list[Step]) -> float:
    scales, first = [each.scale for each in inputs], inputs[0]
    has_few_groups = "GROUP_BY" in name and 0 < stated * first.scale < first.rows * _FEW_GROUPS
    if name in _FIXED_SIZE or has_few_groups:
        return 1
    if name == "CTE":
        return scales[-1]
    if name == "UNION":
        planned = sum(each.rows / each.scale for each in inputs if each.scale)
        return sum(each.rows for each in inputs) / planned if planned else 1
    if name in EVERY_PAIR | _RANGE_JOINS:
        return math.prod(scales)
    return max(scales) if max(scales) > 1 else max(inputs, key=lambda each: each.rows).scale


def _stated(details: Mapping[str, Any]) -> float:
    return float(details.get("Estimated Cardinality", 0))


def _share(details: Mapping[str, Any]) -> float:
    percent = re.search(r"([\d.e-]+)%", details.get("Sample Method", ""))
    return float(percent[1]) / 100 if percent else 1.0
