"""A campaign's spend against its budget, under Kapso's names."""

from pydantic import BaseModel

from kapso_cost.campaign.model.book import Book
from kapso_cost.campaign.model.campaign import Campaign, refusals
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
