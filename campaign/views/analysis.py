"""Analysis for reports: the estimator's accuracy, the Pareto front, and what-if replays."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from kapso_cost.admission import (
    Candidate,
    CostPolicy,
    MeasuredCost,
    admit,
    budget_spent,
    cost_used,
    rank,
)
from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.contract.values import exact

_WORST = 5
_NOTICEABLE = 1.005  # a smaller miss would show as a ratio of 1
_LOW = 1.05


@dataclass(frozen=True)
class Miss:
    node: Node
    estimated: float
    measured: float

    @property
    def ratio(self) -> float:
        return _ratio(self.measured, self.estimated)

    @property
    def factor(self) -> float:
        """How far off the estimate was, such that half is as bad as double."""
        return max(self.ratio, _ratio(self.estimated, self.measured))


@dataclass(frozen=True)
class Accuracy:
    """How measured costs compare with their estimates, as ratios. The worst miss is first."""

    misses: list[Miss]
    overall: float
    median: float

    @property
    def worst(self) -> list[Miss]:
        return [miss for miss in self.misses[:_WORST] if miss.factor >= _NOTICEABLE]

    @property
    def covered(self) -> int:
        """How many runs cost no more than their estimate."""
        return sum(miss.measured <= miss.estimated for miss in self.misses)

    @property
    def runs_low(self) -> bool:
        return max(self.overall, self.median) >= _LOW


@dataclass(frozen=True)
class Point:
    """A candidate on the Pareto front, and the range of weights at which it wins, if any."""

    node: Node
    cost: float
    weights: tuple[float, float] | None


def has_comparable_cost(node: Node) -> bool:
    """Whether a run's cost can be compared with its estimate: it completed, or overran.

    A proof's cost cannot, because its estimate is an upper bound.
    """
    return not node.proof and (node.evaluation_valid or node.ending in ("completed", "overrun"))


def accuracy(campaign: Campaign) -> Accuracy | None:
    misses = [
        Miss(node, node.estimated_cost.amount, node.measured_cost.amount)
        for node in filter(has_comparable_cost, campaign.nodes)
        if node.estimated_cost and node.measured_cost
    ]
    if not misses:
        return None
    misses.sort(key=lambda miss: (miss.factor, abs(miss.measured - miss.estimated)), reverse=True)
    overall = _ratio(sum(miss.measured for miss in misses), sum(miss.estimated for miss in misses))
    return Accuracy(misses, overall, statistics.median(miss.ratio for miss in misses))


def pareto_front(campaign: Campaign) -> list[Point]:
    """The candidates that no other equals or beats in both score and cost, cheapest first."""
    sign = 1 if campaign.maximize else -1
    places = [
        _ExactPoint(Fraction(exact(node.cost.amount)), sign * Fraction(exact(node.score)), node)
        for node in rank(campaign.policy, campaign.nodes, maximize=campaign.maximize)
        if node.cost and node.score is not None
    ]
    front: list[_ExactPoint] = []
    for place in sorted(places, key=lambda place: (place.cost, -place.score, place.node.node_id)):
        if not front or place.score > front[-1].score:
            front.append(place)
    weights = _winning_weights(front)
    return [Point(p.node, float(p.cost), weights.get(p.node.node_id)) for p in front]


def replay(campaign: Campaign, policy: CostPolicy, *, skip_over_budget: bool = False) -> Campaign:
    """Replay the candidates in their order under another policy, until it would stop.

    A refused candidate that would now run is charged its estimate, and has no score. Refusals that
    were later retried are kept. Where the real campaign was resumed after a budget stop, the replay
    goes on too.
    """
    if policy.model_copy(update={"weight": campaign.policy.weight}) == campaign.policy:
        return dataclasses.replace(campaign, policy=policy)  # the weight only affects ranking
    last_turn = {node.branch_name: node for node in campaign.nodes}
    nodes: list[Node] = []
    spend: list[Candidate] = []  # one entry holds the total, to keep this linear
    for old in campaign.nodes:
        if budget_spent(policy, spend):
            break
        node, retried = old, old.cost_refusal and last_turn[old.branch_name] is not old
        if old.estimated_cost and not retried:
            node = old.model_copy(update={"cost_refusal": admit(policy, old.estimated_cost, spend)})
        nodes.append(node)
        if _stops(node) and not _stops(old) and not skip_over_budget:
            break
        total = MeasuredCost(amount=cost_used(policy, [*spend, node]), unit=policy.unit)
        spend = [Candidate(measured_cost=total)]
    return dataclasses.replace(campaign, policy=policy, nodes=tuple(nodes))


def _stops(node: Node) -> bool:
    return node.cost_refusal is not None and node.cost_refusal.stops_campaign


@dataclass(frozen=True)
class _ExactPoint:
    cost: Fraction
    score: Fraction
    node: Node


def _winning_weights(front: Sequence[_ExactPoint]) -> dict[int, tuple[float, float]]:
    """The weights over which each node wins. Neighbours on the convex hull tie at their slope."""

    def slope(cheaper: _ExactPoint, dearer: _ExactPoint) -> Fraction:
        return (dearer.score - cheaper.score) / (dearer.cost - cheaper.cost)

    hull: list[_ExactPoint] = []
    for place in front:
        while len(hull) > 1 and slope(hull[-2], hull[-1]) <= slope(hull[-1], place):
            hull.pop()
        hull.append(place)
    slopes = (slope(*pair) for pair in itertools.pairwise(hull))
    ties = [math.inf, *(float(min(each, Fraction(10**308))) for each in slopes), 0.0]
    return {place.node.node_id: (ties[i + 1], ties[i]) for i, place in enumerate(hull)}


def _ratio(above: float, below: float) -> float:
    return above / below if below else math.inf if above else 1.0
