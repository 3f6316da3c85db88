"""A report's facts as JSON, with no rounding."""

import math
from typing import Any

from kapso_cost.campaign.model.campaign import Campaign, Node, time_building
from kapso_cost.campaign.model.state import PlatformBudget
from kapso_cost.campaign.views import analysis, history
from kapso_cost.campaign.views.result import monthly_saving_of, saving_of
from kapso_cost.campaign.views.wording import outcome
from kapso_cost.cli.report.sections import LISTED, ReportData, changed_decisions, decision


def facts(report: ReportData) -> dict[str, Any]:
    """The report's JSON object. With cost disabled, the keys about cost are left out."""
    campaign, result = report.checkpoint.campaign, report.result
    common = {
        "best": _node(result.best),
        "baseline": _node(result.baseline),
        "baseline_commit": result.baseline_commit,
        "score_change": result.score_change,
        "files": report.files,
        "goal": campaign.goal,
        "maximize": campaign.maximize,
        "candidates": sum(not node.is_baseline for node in campaign.nodes),
        "stopped_reason": campaign.stopped_reason,
        "build_seconds": time_building(campaign.nodes),
        "nodes": [_node(node) for node in campaign.nodes],
    }
    if not campaign.policy.enabled:
        return common | {"ranking": [_node(node) for node in history.top(campaign, LISTED)]}
    saved = result.best and saving_of(report.checkpoint, result.best)
    monthly = result.best and monthly_saving_of(report.checkpoint, result.best)
    return common | {
        "saving": {"amount": saved.amount, **vars(saved)} if saved else None,
        "monthly_saving": {"amount": monthly.amount, **vars(monthly)} if monthly else None,
        "proof": result.best and result.best.proof and result.best.proof.model_dump(),
        "cost_change": result.cost_change,
        "refused_estimate": result.refused_estimate,
        **_spend(campaign),
        "raised_limits": [each.model_dump(by_alias=True) for each in report.raised_limits],
        "accuracy": _accuracy(campaign),
        "front": [
            {**_node(point.node), "weights": point.weights and list(map(_finite, point.weights))}
            for point in analysis.pareto_front(campaign)
        ],
        "what_if": _what_if(campaign, report.other) if report.other else None,
    }


def _spend(campaign: Campaign) -> dict[str, Any]:
    budget = PlatformBudget.of(campaign)
    return {"policy": campaign.policy.model_dump(), "platform_budget": budget and dict(budget)}


def _accuracy(campaign: Campaign) -> dict[str, Any] | None:
    if not (found := analysis.accuracy(campaign)):
        return None
    return {
        "runs": len(found.misses),
        "covered": found.covered,
        "median_ratio": _finite(found.median),
        "overall_ratio": _finite(found.overall),
        "runs_low": found.runs_low,
        "worst": [
            {**_node(miss.node), "estimated": miss.estimated, "ratio": _finite(miss.ratio)}
            for miss in found.worst
        ],
    }


def _what_if(campaign: Campaign, other: Campaign) -> dict[str, Any]:
    changed = [
        {**_node(old), "was": decision(old), "would_be": decision(new)}
        for old, new in changed_decisions(campaign, other)
    ]
    return {**_spend(other), "best": _node(other.best), "changed": changed}


def _node(node: Node | None) -> Any:
    if node is None:
        return None
    names = node.model_dump(include={"node_id", "branch_name", "commit", "score"})
    return names | {"outcome": outcome(node)} | ({"cost": node.cost.amount} if node.cost else {})


def _finite(number: float) -> float | None:
    """The number, or None for an infinity, which JSON lacks."""
    return number if math.isfinite(number) else None
