"""What is known about one candidate's score and cost, under Kapso's field names."""

import math
import re
from typing import Literal

from pydantic import BaseModel, ConfigDict

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import Amount, Label, Number

_COST = re.compile(r"\+?((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s+(.+)")


class MeasuredCost(BaseModel):
    """What an evaluation really cost."""

    model_config = ConfigDict(frozen=True)

    amount: Amount
    unit: Label

    @classmethod
    def parse(cls, text: object, unit: str) -> "MeasuredCost":
        """Read a manifest's cost, such as "2.5 core hours". Raises ValueError."""
        match = _COST.fullmatch(text.strip()) if isinstance(text, str) else None
        if not match or not math.isfinite(float(match[1])):
            raise ValueError(f'the cost {brief(text)} is malformed; write it as "2.5 {unit}"')
        if match[2].split() != unit.split():
            raise ValueError(f"the cost {brief(text)} is not in the campaign's unit, {unit!r}")
        return cls(amount=float(match[1]), unit=unit)


class CostRefusal(BaseModel):
    """Why a candidate was not run. `cap` is the limit that `reason` names."""

    model_config = ConfigDict(frozen=True)

    estimate: CostEstimate
    cap: Amount
    reason: Literal["cap_per_candidate", "campaign_budget"]
    campaign_cost_used: Amount

    @property
    def stops_campaign(self) -> bool:
        return self.reason == "campaign_budget"

    @property
    def feedback(self) -> str:
        """The refusal in words, for whoever proposes the next candidate."""
        unit = self.estimate.unit
        return (
            f"Not evaluated: its estimate of {self.estimate.amount} {unit} does not fit "
            f"{self.reason}, which is {self.cap} {unit}. The campaign had used "
            f"{self.campaign_cost_used} {unit}. Look for a design that costs less."
        )


class Candidate(BaseModel):
    """A candidate's score, validity and cost, as admission and ranking need them.

    `Candidate.model_validate(node)` also reads one of Kapso's `SearchNode` objects.
    """

    model_config = ConfigDict(frozen=True, from_attributes=True, extra="forbid")

    score: Number | None = None
    evaluation_valid: bool = True
    had_error: bool = False
    suspended: bool = False
    estimated_cost: CostEstimate | None = None
    measured_cost: MeasuredCost | None = None
    cost_refusal: CostRefusal | None = None

    @property
    def cost(self) -> MeasuredCost | CostEstimate | None:
        """The measured cost, else the estimated one, else None."""
        return self.measured_cost or self.estimated_cost
