"""Reading a PostgreSQL plan, and correcting it for tables that are yet to be built."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kapso_cost.estimators.sql.names import Name
from kapso_cost.estimators.sql.session import STAND_IN

Node = Mapping[str, Any]

_JOINS = {"Hash Join", "Merge Join"}
_FEW_GROUPS = 0.01  # of the input: more rows would fall into the same groups


class Scaled(NamedTuple):
    cost: float
    rows: float
    scale: float  # our rows over the planner's


def nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", ()):
        yield from nodes(child)


def scaled(node: Node, growth: Mapping[Name, float]) -> Scaled:
    """A node's own cost grows as its inputs do. `growth` is by schema and table."""
    children = node.get("Plans", ())
    inputs = [scaled(child, growth) for child in children]
    table = (node.get("Schema", "").lower(), node.get("Relation Name", "").lower())
    scale = growth.get(table) or _scale_of(inputs)
    if _compares_every_pair(node):
        scale = math.prod(each.scale for each in inputs)
    if node["Node Type"] in _JOINS and _joins_stand_ins(node):
        # With no statistics, the planner would take each key to have only 200 values.
        scale = min(scale, max(each.rows for each in inputs) / max(node["Plan Rows"], 1))
    if scale == 1 and all(
        each.cost == c["Total Cost"] for each, c in zip(inputs, children, strict=True)
    ):
        return Scaled(node["Total Cost"], node["Plan Rows"], 1)
    below, stated = sum(each.cost for each in inputs), sum(c["Total Cost"] for c in children)
    own = node["Total Cost"] - stated
    # A limit costs less than its input, and stops after as many rows whatever the size.
    cost = below + own * scale if own >= 0 else node["Total Cost"] * max(1, below / stated)
    scale = 1 if _has_fixed_size(node) else scale
    return Scaled(cost, node["Plan Rows"] * scale, scale)


def _scale_of(inputs: list[Scaled]) -> float:
    most = max((each.scale for each in inputs), default=1)
    return most if most > 1 or not inputs else max(inputs, key=lambda each: each.rows).scale


def _compares_every_pair(node: Node) -> bool:
    """And would go on doing so at any size, having no key to hash or to look up."""
    if node["Node Type"] != "Nested Loop" or " = " in node.get("Join Filter", ""):
        return False
    return not any("Index Cond" in each for each in nodes(node["Plans"][-1]))


def _joins_stand_ins(join: Node) -> bool:
    condition = join.get("Hash Cond") or join.get("Merge Cond", "")
    return len(set(re.findall(rf"\b{STAND_IN}\w*\.", condition))) > 1


def _has_fixed_size(node: Node) -> bool:
    if node["Node Type"] != "Aggregate":
        return bool(node["Node Type"] == "Limit")
    return bool(node["Plan Rows"] < max(2, _FEW_GROUPS * node["Plans"][-1]["Plan Rows"]))
