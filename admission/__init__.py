"""Admit, charge and rank candidates by cost. Pure functions, for any search loop."""

from kapso_cost.admission.candidate import Candidate, CostRefusal, MeasuredCost
from kapso_cost.admission.policy import CostPolicy
from kapso_cost.admission.rules import admit, budget_spent, cost_used, rank, selection_score

__all__ = [
    "Candidate",
    "CostPolicy",
    "CostRefusal",
    "MeasuredCost",
    "admit",
    "budget_spent",
    "cost_used",
    "rank",
    "selection_score",
]
