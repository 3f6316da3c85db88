"""Admission, spend and selection, in exact decimal arithmetic."""

import decimal
import functools
import math
import sys
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal, TypeVar

from kapso_cost.admission.candidate import Candidate, CostRefusal, MeasuredCost
from kapso_cost.admission.policy import CostPolicy
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import exact

_Candidate = TypeVar("_Candidate", bound=Candidate)

EXACT = decimal.Context(prec=decimal.MAX_PREC)


def admit(
    policy: CostPolicy, estimate: CostEstimate, history: Iterable[Candidate]
) -> CostRefusal | None:
    """Decide whether a candidate may run after `history`. Returns None, or the refusal.

    An estimate equal to a limit is allowed. If it exceeds both limits, the refusal names the
    budget. Candidates that are still running belong in `history`, with their estimates.
    """
    return refusal_after(policy, estimate, _used(policy, history)) if policy.enabled else None


def refusal_after(policy: CostPolicy, estimate: CostEstimate, used: Decimal) -> CostRefusal | None:
    """The refusal of an estimate once `used` is spent, or None if it fits both limits."""
    amount = _amount(policy, estimate)
    limits: tuple[tuple[Literal["campaign_budget", "cap_per_candidate"], Decimal], ...] = (
        ("campaign_budget", EXACT.add(used, amount)),
        ("cap_per_candidate", amount),
    )
    for reason, needed in limits:
        if (limit := getattr(policy, reason)) is not None and needed > exact(limit):
            return CostRefusal(
                estimate=estimate, cap=limit, reason=reason, campaign_cost_used=as_float(used)
            )
    return None


def cost_used(policy: CostPolicy, history: Iterable[Candidate]) -> float:
    """Sum the measured cost, else the estimate, of every candidate that ran, valid or not."""
    return as_float(_used(policy, history)) if policy.enabled else 0.0


def budget_spent(policy: CostPolicy, history: Iterable[Candidate]) -> bool:
    """Whether the budget is used up, so that no other candidate should be built."""
    budget = policy.campaign_budget
    return policy.enabled and budget is not None and _used(policy, history) >= exact(budget)


def selection_score(policy: CostPolicy, candidate: Candidate, *, maximize: bool = True) -> float:
    """The score (negated if minimizing) minus weight times cost. Higher wins; -inf never does."""
    return float(selection(policy, candidate, maximize))


def rank(
    policy: CostPolicy, history: Iterable[_Candidate], *, maximize: bool = True
) -> list[_Candidate]:
    """The valid, scored candidates, best first. Of two equals, the earlier wins."""
    scored = [(selection(policy, candidate, maximize), candidate) for candidate in history]
    scored.sort(key=lambda pair: pair[0], reverse=True)
    return [candidate for value, candidate in scored if value.is_finite()]


def selection(policy: CostPolicy, candidate: Candidate, maximize: bool) -> Decimal:
    barred = candidate.cost_refusal or candidate.had_error or candidate.suspended
    if candidate.score is None or barred or not candidate.evaluation_valid:
        return exact(-math.inf)
    score = exact(candidate.score if maximize else -candidate.score)
    if not policy.enabled:
        return score
    return EXACT.fma(exact(-policy.weight), charge(policy, candidate), score)


def _used(policy: CostPolicy, history: Iterable[Candidate]) -> Decimal:
    return functools.reduce(EXACT.add, (charge(policy, each) for each in history), Decimal())


def charge(policy: CostPolicy, candidate: Candidate) -> Decimal:
    if candidate.cost_refusal:
        return Decimal()
    if cost := candidate.cost:
        return _amount(policy, cost)
    if candidate.score is not None and not candidate.suspended:
        raise ValueError(f"a candidate scored {candidate.score}, but has no cost to be charged")
    return Decimal()


def _amount(policy: CostPolicy, cost: CostEstimate | MeasuredCost) -> Decimal:
    if cost.unit != policy.unit:
        raise ValueError(f"a cost is in {cost.unit!r}, but cost.unit is {policy.unit!r}")
    return exact(cost.amount)


def as_float(total: Decimal) -> float:
    return min(float(total), sys.float_info.max)  # JSON has no infinity
