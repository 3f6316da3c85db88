"""The words and clauses that several views share."""

from collections.abc import Callable

from pydantic import BaseModel

from kapso_cost.campaign.model.book import Book
from kapso_cost.campaign.model.campaign import Campaign, Node, refusals
from kapso_cost.contract.values import Amount


class PlatformBudget(BaseModel):
    used: Amount
    budget: Amount | None
    unit: str
    refused: int

    @classmethod
    def of(cls, campaign: Campaign | Book) -> "PlatformBudget | None":
        if not (policy := campaign.policy).enabled:
            return None
        refused = campaign.refused if isinstance(campaign, Book) else refusals(campaign.nodes)
        return cls(
            used=campaign.cost_used,
            budget=policy.campaign_budget,
            unit=policy.unit,
            refused=len(refused),
        )

    def __str__(self) -> str:
        return self.describe(str)

    def describe(self, show: Callable[[float], str]) -> str:
        text = f"{out_of(self.used, self.budget, show)} {self.unit}"
        return f"{text}, {count(self.refused, 'candidate')} refused" if self.refused else text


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
