"""Reading a PostgreSQL plan, and correcting it for what the planner did not know."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kapso_cost.estimators.toolkit import STAND_IN, Name

PlanNode = Mapping[str, Any]

_JOINS = {"Hash Join", "Merge Join"}
_JOINED_ROW = 0.0125  # the planner's usual cost for a row and one comparison
_ROW, _OPERATOR, _WRITTEN_ROW = 0.01, 0.0025, 0.02
_PAGE_AGAIN = 0.1  # an index scan counts a page for each row that it fetches from it
_PASS_ROWS_ON = ("Limit", "Append", "Materialize", "Memoize", "Result")
_FEW_GROUPS = 0.01  # of the input: more rows would fall into the same groups
_COLUMN = re.compile(r'\(*(\w|\.|"[^"]*")+(\)::text)?\)*')
_REMAINDER = re.compile(r"\w % '?(\d+)")


class Scaled(NamedTuple):
    cost: float
    rows: float
    scale: float  # our rows over the planner's


def nodes(node: PlanNode) -> Iterator[PlanNode]:
    yield node
    for child in node.get("Plans", ()):
        yield from nodes(child)


def scaled(node: PlanNode, growth: Mapping[Name, float], is_opened: bool = False) -> Scaled:
    """A node's cost and rows, once tables have grown. `growth` is by schema and table.

    A plan through opened definitions must not find repeats in a key only because it is computed.
    """
    children = node.get("Plans", ())
    inputs = [scaled(child, growth, is_opened) for child in children]
    table = (node.get("Schema", ""), node.get("Relation Name", ""))
    scale = growth.get(table) or _scale_of(inputs)
    if _compares_every_pair(node):
        scale = math.prod(each.scale for each in inputs)
    if node.get("Alias", "").startswith(STAND_IN) and "Function Call" in node:
        # Made-up rows cost what a scan of the table would.
        rows = float(re.findall(r"\d+", node["Function Call"])[-1])
        per_row = 0.01 + (28 + node["Plan Width"]) / 8192 + 0.0025 * ("Filter" in node)
        runs = (_runs(child, node, rows) for child in children)
        subqueries = sum(each.cost * count for each, count in zip(inputs, runs, strict=True))
        return Scaled(rows * per_row + subqueries, node["Plan Rows"], 1)
    if node.get("Subplans Removed"):  # by a value such as current_date, but still in the total
        rows = min(sum(each.rows for each in inputs), node["Plan Rows"] * max(scale, 1))
        return Scaled(sum(each.cost for each in inputs), rows, rows / max(node["Plan Rows"], 1))
    if node["Node Type"] in _JOINS and (matches := _matches(node, inputs, is_opened)):
        scale = matches / max(node["Plan Rows"], 1)
        if STAND_IN in _condition(node):  # whose casts the planner charges for at each match
            handled = matches + sum(each.rows for each in inputs)
            return Scaled(sum(each.cost for each in inputs) + handled * _JOINED_ROW, matches, scale)
    if groups := _groups(node, inputs):
        own = node["Total Cost"] - children[-1]["Total Cost"]
        # Groups that the planner made for an IN or an EXISTS did not enter its count of the join.
        is_semi = any(re.fullmatch(rf"{STAND_IN}\w*\.n", each) for each in node.get("Output", ()))
        more = scale if is_semi else groups / max(node["Plan Rows"], 1)
        return Scaled(inputs[-1].cost + own * scale, groups, more)
    if scale == 1 and all(
        each.cost == c["Total Cost"] for each, c in zip(inputs, children, strict=True)
    ):
        return Scaled(node["Total Cost"], node["Plan Rows"], 1)
    below, stated = sum(each.cost for each in inputs), sum(c["Total Cost"] for c in children)
    own, busier = node["Total Cost"] - stated, scale
    if node["Node Type"] in _JOINS:  # whose work on one side does not grow with the other
        planned = sum(each["Plan Rows"] for each in (node, *children))
        busier = (node["Plan Rows"] * scale + sum(each.rows for each in inputs)) / max(planned, 1)
    # A limit costs less than its input, and stops after as many rows whatever the size.
    limited = min(below, node["Total Cost"] * max(1, below / (stated or 1)))
    cost = below + own * busier if own >= 0 else limited
    scale = 1 if _has_fixed_size(node) else growth.get(table) or _scale_of_rows(node, inputs, scale)
    return Scaled(cost, node["Plan Rows"] * scale, scale)


def _runs(subquery: PlanNode, scan: PlanNode, rows: float) -> float:
    """How often a subquery runs, in a scan that reads so many rows."""
    name, test = rf"{re.escape(subquery.get('Subplan Name', ''))}\b", scan.get("Filter", "")
    is_hashed = re.search(f"hashed {name}", f"{test} {scan.get('Output')}")
    if is_hashed or subquery["Parent Relationship"] != "SubPlan":
        return 1
    return rows if re.search(name, test) else float(scan["Plan Rows"])


def _scale_of(inputs: list[Scaled]) -> float:
    most = max((each.scale for each in inputs), default=1)
    return most if most > 1 or not inputs else max(inputs, key=lambda each: each.rows).scale


def _scale_of_rows(node: PlanNode, inputs: list[Scaled], scale: float) -> float:
    """How a node's rows grow. A subquery, or the other side of a semi-join, adds none."""
    roles = [child["Parent Relationship"] for child in node.get("Plans", ())]
    kept = {"Semi": "Outer", "Anti": "Outer", "Right Semi": "Inner", "Right Anti": "Inner"}
    if (side := kept.get(node.get("Join Type", ""))) in roles:
        return inputs[roles.index(side)].scale
    giving = [each for each, role in zip(inputs, roles, strict=True) if not role.endswith("Plan")]
    return scale if len(giving) == len(inputs) else _scale_of(giving)


def _compares_every_pair(node: PlanNode) -> bool:
    """Whether a join would be a nested loop at any size, having no key to hash or to look up."""
    if node["Node Type"] != "Nested Loop" or " = " in node.get("Join Filter", ""):
        return False
    return not any("Index Cond" in each for each in nodes(node["Plans"][-1]))


def _matches(join: PlanNode, inputs: list[Scaled], is_opened: bool) -> float:
    """The rows of a join on keys with no statistics, each of which the planner gives 200 values.

    0 leaves it to the planner.
    """
    keys = [each.split(" = ") for each in _condition(join).split(" AND ")]
    sizes = [max(each.rows, 1) for each in inputs[-2:]]
    is_unknown = all(
        len(key) == 2 and all(_has_no_statistics(side, is_opened) for side in key) for key in keys
    )
    if not is_unknown or join.get("Join Type") in ("Semi", "Anti"):
        return 0
    values = math.prod(max(map(_values, key, sizes)) for key in keys)
    return max(math.prod(sizes) / values, *sizes) if values < min(sizes) else max(sizes)


def _condition(join: PlanNode) -> str:
    return str(join.get("Hash Cond") or join.get("Merge Cond", ""))


def _groups(node: PlanNode, inputs: list[Scaled]) -> float:
    """How many groups made-up rows fall into. 0 leaves it to the planner."""
    keys = node.get("Group Key", ())
    if not keys or not inputs or not all(STAND_IN in key for key in keys):
        return 0
    rows = max(inputs[-1].rows, 1)
    return min(math.prod(_values(key, rows) for key in keys), rows)


def _has_no_statistics(key: str, is_opened: bool) -> bool:
    is_computed = not _COLUMN.fullmatch(key)
    return STAND_IN in key or bool(_REMAINDER.search(key)) or (is_opened and is_computed)


def _values(key: str, rows: float) -> float:
    remainder = _REMAINDER.search(key)
    return max(min(int(remainder[1]), rows), 1) if remainder else rows


def measured(node: PlanNode) -> float:
    """The cost of a plan that has run, from the rows and pages that each node really handled.

    The prices are the planner's defaults. Rows are an average of the loops, and pages a total.
    """
    children, kind = node.get("Plans", ()), node["Node Type"]
    removed = sum(count for key, count in node.items() if key.startswith("Rows Removed"))
    given, tested = (count * node["Actual Loops"] for count in (node["Actual Rows"], removed))
    taken = sum(each["Actual Rows"] * each["Actual Loops"] for each in children)
    pages = _pages(node) - sum(map(_pages, children))
    if kind == "ModifyTable":
        own = taken * _WRITTEN_ROW
    elif kind.endswith("Scan"):
        own = (given + tested) * (_ROW + _OPERATOR * ("Filter" in node))
        own += pages * (1 if kind == "Seq Scan" else _PAGE_AGAIN)
    elif kind.endswith("Sort"):
        own = 2 * _OPERATOR * taken * math.log2(taken / max(node["Actual Loops"], 1) + 1)
    else:
        keys = len(node.get("Group Key", ())) + 1
        own = given * _ROW * (kind not in _PASS_ROWS_ON) + (taken * keys + tested) * _OPERATOR
    return float(own) + sum(map(measured, children))


def _pages(node: PlanNode) -> int:
    kinds = ("Shared Hit", "Shared Read", "Local Hit", "Local Read")
    return sum(node.get(f"{kind} Blocks", 0) for kind in kinds)


def _has_fixed_size(node: PlanNode) -> bool:
    if node["Node Type"] != "Aggregate":
        return bool(node["Node Type"] == "Limit")
    return bool(node["Plan Rows"] < max(2, _FEW_GROUPS * node["Plans"][-1]["Plan Rows"]))
