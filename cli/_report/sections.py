"""What a report says, on a terminal and on a page alike."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.views import analysis, history
from kapso_cost.campaign.views.wording import PlatformBudget, count
from kapso_cost.cli._figures import figure

NUMBERS = ("node", "score", "cost", "estimated", "measured", "ratio")

_WORST = 5
_NOTICEABLE = 1.005  # a smaller miss would show as a ratio of 1
_LISTED = 20


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    paragraphs: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


def sections(campaign: Campaign, other: Campaign | None) -> list[Section]:
    """`other` is the campaign as replayed under another policy."""
    if not campaign.policy.enabled:
        return [_overview(campaign), _ranking(campaign)]
    parts = [_overview(campaign), _accuracy(campaign), _front(campaign)]
    return [*parts, _what_if(campaign, other)] if other else parts


def _overview(campaign: Campaign) -> Section:
    direction = "higher" if campaign.maximize else "lower"
    lines = [f"Goal: {campaign.goal}"] if campaign.goal else []
    lines.append(f"{count(len(campaign.nodes), 'candidate')}; a {direction} score is better.")
    if budget := PlatformBudget.of(campaign):
        lines += [f"Policy: {_limits(campaign.policy)}", f"Platform cost: {budget}"]
    return Section("overview", "Campaign", [*lines, f"Best: {_best(campaign)}"])


def _ranking(campaign: Campaign) -> Section:
    rows = [[*_identify(node), figure(node.score)] for node in history.top(campaign, _LISTED)]
    lines = [] if rows else ["No candidate has a valid score."]
    return Section("ranking", "Best candidates", lines, ("node", "branch", "score"), rows)


def _accuracy(campaign: Campaign) -> Section:
    title = "How good is the estimator?"
    if not (found := analysis.accuracy(campaign)):
        return Section("accuracy", title, ["Unknown: no completed run reported its cost."])
    lines = [
        f"Measured over estimated, for {count(len(found.misses), 'completed run')}: "
        f"median {found.median:.3g}, worst {found.misses[0].ratio:.3g}.",
        f"Bias: {_bias(found.overall)}.",
    ]
    rows = [
        [*_identify(miss.node), figure(miss.estimated), figure(miss.measured), f"{miss.ratio:.3g}"]
        for miss in found.misses[:_WORST]
        if miss.factor >= _NOTICEABLE
    ]
    header = ("node", "branch", "estimated", "measured", "ratio")
    return Section("accuracy", title, [*lines, *["It missed most on:"] * bool(rows)], header, rows)


def _bias(ratio: float) -> str:
    if math.isinf(ratio):
        return "it estimated nothing for runs that had a cost"
    if round(ratio, 3) == 1:
        return "none to speak of"
    more, low = ("more", "low") if ratio > 1 else ("less", "high")
    return f"it estimates {low}, as the runs cost {abs(ratio - 1):.1%} {more} in all"


def _front(campaign: Campaign) -> Section:
    title = "Which candidates are worth their cost?"
    if not (front := analysis.pareto_front(campaign)):
        return Section("front", title, ["No candidate has a valid score."])
    rows = [
        [
            *_identify(point.node),
            figure(point.node.score),
            figure(point.cost),
            _range(point.weights),
        ]
        for point in front
    ]
    line = "The Pareto front: no other candidate scores better than these without costing more."
    return Section(
        "front", title, [line], ("node", "branch", "score", "cost", "wins at weight"), rows
    )


def _range(weights: tuple[float, float] | None) -> str:
    if weights is None:
        return "none"
    low, high = weights
    if math.isinf(high):
        return f"{low:.4g} and up" if low else "any"
    return f"{low:.4g} to {high:.4g}"


def _what_if(campaign: Campaign, other: Campaign) -> Section:
    pairs = list(itertools.zip_longest(campaign.nodes, other.nodes))
    changed = [(old, new) for old, new in pairs if _decision(old) != _decision(new)]
    unknown = sum(bool(old.cost_refusal) and _decision(new) == "run" for old, new in changed)
    lines = [
        f"Policy: {_limits(other.policy)}",
        f"Platform cost: {PlatformBudget.of(other)}",
        f"Best{' known' if unknown else ''}: {_best(other)}",
    ]
    if unknown:
        lines.append(
            f"{count(unknown, 'refused candidate')} would have run. A refused candidate's score is "
            "unknown, so it might have been the best. Its cost here is its estimate."
        )
    lines.append(
        f"{count(len(changed), 'decision')} would change. This replays the same candidates in "
        "the same order; a search would have built others after a different decision."
    )
    rows = [
        [*_identify(old), _decision(old), _decision(new), _known_score(old)]
        for old, new in changed[:_LISTED]
    ]
    lines += [f"The first {_LISTED}:"] * (len(changed) > _LISTED)
    header = ("node", "branch", "was", "would be", "score")
    return Section("what-if", "What would another policy have decided?", lines, header, rows)


def _decision(node: Node | None) -> str:
    if node is None:
        return "not reached"
    if node.cost_refusal:
        return "over budget" if node.cost_refusal.stops_campaign else "over cap"
    return "run" if node.cost else "not estimated"


def _known_score(node: Node) -> str:
    return "unknown" if node.cost_refusal else figure(node.score)


def _limits(policy: CostPolicy) -> str:
    limits = {"cap": policy.cap_per_candidate, "budget": policy.campaign_budget}
    words = [f"no {name}" if limit is None else f"{name} {limit}" for name, limit in limits.items()]
    return f"{', '.join(words)}, weight {policy.weight}, in {policy.unit}"


def _best(campaign: Campaign) -> str:
    if not (best := campaign.best):
        return "none"
    cost = f", cost {figure(best.cost.amount)}" if campaign.policy.enabled and best.cost else ""
    return f"{best.branch_name} (node {best.node_id}), score {figure(best.score)}{cost}"


def _identify(node: Node) -> list[str]:
    return [str(node.node_id), node.branch_name]
