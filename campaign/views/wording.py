"""The words and clauses that several views share."""

from collections.abc import Callable

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.model.spend import PlatformBudget


def describe_spend(budget: PlatformBudget, show: Callable[[float], str] = str) -> str:
    text = f"{out_of(budget.used, budget.budget, show)} {budget.unit}"
    return f"{text}, {count(budget.refused, 'candidate')} refused" if budget.refused else text


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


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


def out_of(used: float, budget: float | None, show: Callable[[float], str] = str) -> str:
    return show(used) if budget is None else f"{show(used)}/{show(budget)}"
