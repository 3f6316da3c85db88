"""The sentences that a report opens with."""

import math
from collections.abc import Iterator

from kapso_cost.admission import budget_spent
from kapso_cost.campaign.model.campaign import Campaign, Node, time_building
from kapso_cost.campaign.store.checkpoint import Checkpoint
from kapso_cost.campaign.views.result import Result, monthly_saving_of, saving_of
from kapso_cost.campaign.views.wording import duration, no_winner, shown_outcome
from kapso_cost.compare.figures import figure, with_unit
from kapso_cost.contract.text import count

_DAYS_A_MONTH = 30


def search_cost(checkpoint: Checkpoint, best: Node | None) -> str:
    """What the campaign was charged, and how soon the best's saving repays that."""
    policy, used = checkpoint.campaign.policy, checkpoint.campaign.cost_used
    budget = policy.campaign_budget
    of_budget = "" if budget is None else f" of a budget of {with_unit(budget, policy.unit)}"
    words = f"{with_unit(used, policy.unit)}{of_budget}, paid once"
    month = best and monthly_saving_of(checkpoint, best)
    saved = month or (best and saving_of(checkpoint, best))
    if not (used and saved and saved.amount > 0) or saved.unit not in (None, policy.unit):
        return words
    periods = used / saved.amount * (_DAYS_A_MONTH if month else 1)
    soon = count(math.ceil(min(periods, 1e15)), "day" if month else "run")
    return f"{words} and repaid in {soon}"


def answer(campaign: Campaign, result: Result) -> Iterator[str]:
    if result.best:
        yield f"Best: {describe(campaign, result.best)}"
        yield from () if result.best.proof else _against_the_baseline(campaign, result)
    else:
        yield f"Best: none, as {no_winner(campaign.nodes)}."
    if campaign.policy.enabled and result.refused:
        estimate = with_unit(result.refused_estimate, campaign.policy.unit)
        yield f"The search refused {count(result.refused, 'candidate')}, estimated at {estimate}."
    if (seconds := time_building(campaign.nodes)) is not None:
        yield f"Building took {duration(seconds)} in all. No limit applies to that."


def describe(campaign: Campaign, node: Node) -> str:
    words = f"{node.branch_name} (node {node.node_id}), score {figure(node.score)}"
    if campaign.policy.enabled and node.cost and not node.proof:
        return f"{words}, cost {with_unit(node.cost.amount, node.cost.unit)}"
    return words


def _against_the_baseline(campaign: Campaign, result: Result) -> Iterator[str]:
    baseline = result.baseline
    if baseline is None:
        start = "The baseline was never evaluated, so the gain in score is unknown."
        commit = result.baseline_commit
        yield f"{start} To add it, {_how_to_add_baseline(campaign, commit)}" if commit else start
    elif baseline == result.best:
        yield "That is the baseline: no candidate beat it."
    elif result.score_change is None:
        why = shown_outcome(baseline)
        yield f"The baseline, node {baseline.node_id}, has no score: it is {why}."
    else:
        words = ("worse", "better") if campaign.maximize else ("better", "worse")
        gain = _change(figure(abs(result.score_change)), result.score_change, baseline.score, words)
        sentence = f"The best scores {gain}"
        if (change := result.cost_change) is not None and baseline.cost:
            amount = with_unit(abs(change), baseline.cost.unit)
            sentence += f", and costs {_change(amount, change, baseline.cost.amount)}"
        yield f"Baseline: {describe(campaign, baseline)}"
        yield f"{sentence}."


def _how_to_add_baseline(campaign: Campaign, commit: str) -> str:
    if budget_spent(campaign.policy, campaign.nodes):  # then a resume would start nothing
        return f"raise campaign_budget, and resume with --raise-limits --ref {commit[:12]}"
    return f"resume with --ref {commit[:12]}"


def _change(
    size: str, change: float, base: float | None, words: tuple[str, str] = ("less", "more")
) -> str:
    share = f" ({abs(change / base):.1%})" if base else ""
    return f"{size} {words[change > 0]}{share}" if change else "the same"
