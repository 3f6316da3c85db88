import decimal
import math
from types import SimpleNamespace

import pytest

from campaigns import node, policy
from kapso_cost import CostEstimate
from kapso_cost.admission import (
    Candidate,
    MeasuredCost,
    admit,
    budget_spent,
    cost_used,
    rank,
    selection_score,
)


def made(*args, **fields):
    return Candidate.model_validate(SimpleNamespace(**node(0, *args, **fields)))


def estimate(amount, unit="credits"):
    return CostEstimate(amount, unit, "A plan")


@pytest.mark.parametrize(
    ("cap", "budget", "used", "amount", "reason"),
    [
        (None, None, 1e300, 1e300, None),
        (5, 8, 3, 5, None),
        (None, 0.3, 0.1, 0.2, None),
        (None, 0.3, 0.1, 0.20000000000000004, "campaign_budget"),
        (None, 1e30, 1e30, 1e-30, "campaign_budget"),
        (5, 100, 0, 5.01, "cap_per_candidate"),
        (5, 8, 3, 6, "campaign_budget"),
        (0, None, 0, 0, None),
        (0, None, 0, 0.001, "cap_per_candidate"),
        (None, 0, 0, 0.001, "campaign_budget"),
    ],
)
def test_equal_is_allowed_and_the_budget_wins(cap, budget, used, amount, reason):
    limits = policy(cap_per_candidate=cap, campaign_budget=budget)
    with decimal.localcontext(decimal.Context(prec=1)):  # the caller's context is not ours
        refusal = admit(limits, estimate(amount), [made(1, used)])
    assert (refusal and refusal.reason) == reason
    assert not refusal or refusal.stops_campaign == (reason == "campaign_budget")


def test_a_refusal_has_the_figures_and_feedback():
    refusal = admit(policy(cap_per_candidate=5), estimate(6), [made(0.8, 2, 1.5)])
    assert (refusal.estimate, refusal.cap, refusal.campaign_cost_used) == (estimate(6), 5, 1.5)
    assert all(part in refusal.feedback for part in ("6.0 credits", "5.0 credits", "1.5 credits"))


def test_what_ran_is_charged_its_measurement_or_else_its_estimate():
    history = [
        made(0.5, 100, 0.1),
        made(0.5, 100, 0),
        made(None, 0.2, evaluation_valid=False),
        made(None, 100, refused="cap_per_candidate"),
        made(None, had_error=True),
        made(0.5, suspended=True),
    ]
    assert cost_used(policy(), history) == 0.3
    assert budget_spent(policy(campaign_budget=0.3), history)
    assert not budget_spent(policy(campaign_budget=0.31), history)
    assert not budget_spent(policy(), history)


@pytest.mark.parametrize(("maximize", "value"), [(True, 0.65), (False, -0.95)])
def test_selection_is_the_signed_score_less_weighted_cost(maximize, value):
    candidate = made(0.8, 2, 1.5)
    assert selection_score(policy(weight=0.1), candidate, maximize=maximize) == value
    assert candidate.score == 0.8


@pytest.mark.parametrize("maximize", [True, False])
def test_equal_scores_prefer_the_cheaper_and_equal_costs_the_better(maximize):
    dear, cheap, low, high = made(1, 5), made(1, 2), made(1, 3), made(2, 3)
    assert rank(policy(weight=0.1), [dear, cheap], maximize=maximize) == [cheap, dear]
    assert rank(policy(weight=0), [dear, cheap], maximize=maximize) == [dear, cheap]
    assert rank(policy(weight=0.1), [low, high], maximize=maximize)[0] == (
        high if maximize else low
    )


def test_refused_and_invalid_candidates_never_rank():
    barred = [
        made(9, 1, refused="cap_per_candidate", evaluation_valid=True),
        made(9, 1, evaluation_valid=False),
        made(9, 1, had_error=True),
        made(None, 1),
    ]
    assert rank(policy(), barred) == []
    assert {selection_score(policy(), candidate) for candidate in barred} == {-math.inf}


@pytest.mark.parametrize("rule", [rank, cost_used])
def test_a_scored_candidate_with_no_cost_is_an_error(rule):
    with pytest.raises(ValueError, match="scored 0.5, but has no cost"):
        rule(policy(), [made(0.5)])


def test_a_mistyped_field_does_not_drop_a_charge():
    with pytest.raises(ValueError, match="estimate"):
        Candidate(estimate=estimate(7))


def test_units_are_never_converted():
    with pytest.raises(ValueError, match="in 'usd', but cost.unit is 'credits'"):
        admit(policy(), estimate(1, "usd"), [])


def test_a_disabled_policy_changes_nothing():
    off = policy(enabled=False, cap_per_candidate=0, campaign_budget=0, weight=9)
    history = [made(1), made(2, 100)]
    assert admit(off, estimate(5), history) is None
    assert (cost_used(off, history), budget_spent(off, history)) == (0, False)
    assert rank(off, history) == history[::-1]


@pytest.mark.parametrize(
    ("text", "amount"),
    [("2.5 core hours", 2.5), ("0 core hours", 0), (" 1e-3  core hours ", 0.001)],
)
def test_a_measurement_may_have_spaces_in_its_unit(text, amount):
    assert MeasuredCost.parse(text, "core hours") == MeasuredCost(amount=amount, unit="core hours")


@pytest.mark.parametrize(
    "text", ["2.5", 2.5, "-1 usd", "nan usd", "1e999 usd", "1,5 usd", "1_0 usd", "$2", "2 eur", {}]
)
def test_a_malformed_or_foreign_measurement_is_rejected(text):
    with pytest.raises(ValueError, match=r"malformed|not in the campaign's unit"):
        MeasuredCost.parse(text, "usd")
