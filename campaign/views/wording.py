"""The words and clauses that several views share."""

from collections.abc import Callable, Iterable

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.model.state import PlatformBudget
from kapso_cost.contract.text import count


def describe_spend(budget: PlatformBudget, show: Callable[[float], str] = str) -> str:
    text = f"{out_of(budget.used, budget.budget, show)} {budget.unit}"
    return f"{text}, {count(budget.refused, 'candidate')} refused" if budget.refused else text


def outcome(node: Node) -> str:
    """One word for where a node stands."""
    if node.cost_refusal:
        return "refused"
    if node.duplicate_of is not None:
        return "duplicate"
    if node.stage != "done":
        return node.stage
    if node.suspended:
        return "waiting"
    if node.had_error or not node.evaluation_valid:
        return "error" if node.had_error else "invalid"
    return "unscored" if node.score is None else "ok"


def shown_outcome(node: Node) -> str:
    """The `outcome` for display, which also tells apart interrupted, baseline and no saving."""
    if node.proof and outcome(node) == "unscored":
        return "baseline" if node.is_baseline else "no saving"
    return "interrupted" if node.ending == "interrupted" else outcome(node)


def count_candidates(nodes: Iterable[Node]) -> str:
    return count(sum(not node.is_baseline for node in nodes), "candidate")


def no_winner(nodes: Iterable[Node]) -> str:
    """Why a campaign has no best candidate."""
    if any(node.is_baseline for node in nodes):
        return "no candidate was proved to give the same results for less"
    return "no candidate has a valid score"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds:.0f}s"


def out_of(used: float, budget: float | None, show: Callable[[float], str] = str) -> str:
    return show(used) if budget is None else f"{show(used)}/{show(budget)}"
