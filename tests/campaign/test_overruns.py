"""Keeping to the limits when an estimate is wrong."""

import random
from fractions import Fraction

import pytest

from campaigns import candidates, hints, manifest, policy, run
from kapso_cost import CostEstimate
from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign import Campaign, Node, read_campaign
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.options import RunOptions
from kapso_cost.campaign.model.scheduler import Scheduler
from kapso_cost.campaign.model.state import CampaignState

TELL = 'echo "${KAPSO_COST_LIMIT-absent}"'


def costs(amount, **fields):
    return manifest(cost=f"{amount} credits", **fields)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, ["absent", "absent"]),
        ({"cap_per_candidate": 1e22}, ["10000000000000000000000"] * 2),
        ({"cap_per_candidate": 3, "campaign_budget": 4.1}, ["3", "2.1"]),
    ],
)
def test_an_evaluator_is_told_the_most_that_it_may_cost(repo, monkeypatch, limits, expected):
    monkeypatch.setenv("KAPSO_COST_LIMIT", "inherited")
    campaign = run(repo, candidates(repo, (2, TELL), (1, TELL)), policy(**limits))
    assert [node.evaluation_output for node in campaign.nodes] == expected


def test_a_run_past_the_cap_is_ended_unless_it_is_about_to_exit(repo):
    refs = candidates(repo, (2, f"{costs(1)}{costs(7)}sleep 99"), (2, costs(8, score=1)))
    limits = policy(cap_per_candidate=5)
    campaign = run(repo, refs, limits, stop_overruns=True, max_failures=1)
    ended, final = campaign.nodes
    assert (ended.evaluation_valid, ended.ending, ended.cost.amount) == (False, "overrun", 7)
    assert "had cost 7.0 credits, passing cap_per_candidate, which is 5.0" in ended.feedback
    assert (final.score, final.cost.amount, campaign.stopped_reason) == (1, 8, "max_iterations")
    assert read_campaign(repo) == campaign


def test_without_the_flag_one_line_says_that_a_run_passed_a_limit(repo, tmp_path):
    def on_line(line):
        if "--stop-overruns" in line:
            said.append(line)
            (tmp_path / "said").touch()

    wait, said = f"until [ -e {tmp_path}/said ]; do sleep 0.01; done\n", []
    refs = candidates(repo, (2, costs(6) + wait + costs(7, score=1)), (2, costs(4, score=1)))
    campaign = run(repo, refs, policy(cap_per_candidate=5, campaign_budget=10), on_line=on_line)
    assert [node.score for node in campaign.nodes] == [1, 1]
    assert [line.partition(";")[0].removeprefix("[Orchestrator] ") for line in said] == [
        "node 0 has cost 6.0 credits, passing cap_per_candidate, which is 5.0",
        "node 1 has cost 4.0 credits, taking the campaign past campaign_budget, which is 10.0",
    ]


def test_lanes_pass_the_budget_together_but_not_one_that_keeps_to_its_estimate():
    two = CostEstimate(2, "credits", "A plan")
    nodes = [Node(node_id=n, stage="evaluating", estimated_cost=two) for n in range(3)]
    waiting = Node(node_id=3, stage="pending")
    start = Campaign(
        goal="", policy=policy(campaign_budget=10), maximize=True, nodes=(*nodes, waiting)
    )
    scheduler = Scheduler(CampaignState(start), RunOptions(stop_overruns=True))
    reports = [(0, 4), (1, 4), (1, 4.1), (2, 2)]
    passed = [
        scheduler.note_total(nodes[n], MeasuredCost(amount=x, unit="credits")) for n, x in reports
    ]
    assert [overrun and overrun.reason for overrun in passed] == [
        None,
        None,
        "campaign_budget",
        None,
    ]
    assert scheduler.admission(waiting, two) is None


@pytest.mark.parametrize(("count", "limits"), [(1, [24]), (4, [8, 8, 8])])
def test_lanes_share_what_is_left_among_the_candidates_that_there_are(repo, count, limits):
    spend_it = 'echo KAPSO_EVAL_MANIFEST "{\\"cost\\": \\"$KAPSO_COST_LIMIT credits\\"}"'
    journal = repo / ".kapso/journal.jsonl"
    meet = f"until [ $(grep -c Admitted {journal}) = {len(limits)} ]; do sleep 0.01; done\n"
    refs = candidates(repo, *[(2, meet + spend_it)] * count)
    campaign = run(repo, refs, policy(campaign_budget=24), lanes=3)
    assert [node.cost.amount for node in campaign.nodes if node.ending] == limits
    assert campaign.cost_used == 24


@pytest.mark.parametrize("lanes", [1, 2, 3, 8, 50])
@pytest.mark.parametrize("stops", [False, True])
def test_runs_that_keep_to_their_limits_never_pass_the_budget(lanes, stops):
    for rng in map(random.Random, range(20)):
        limits = policy(campaign_budget=25, cap_per_candidate=rng.choice([None, 7]))
        state = CampaignState(Campaign(goal="", policy=limits, maximize=True))
        scheduler, told = (
            Scheduler(state, RunOptions(stop_overruns=stops, skip_over_budget=True, lanes=lanes)),
            {},
        )
        for _ in range(150):
            if event := next_event(rng, scheduler, told, lanes):
                state.enter(node := state.after(event))
                scheduler.observe(event, node)
            if isinstance(event, events.Admitted):
                told[event.node_id] = event.limit
                assert event.limit >= event.estimate.amount
            amounts = [n.measured_cost.amount for n in state.nodes if n.measured_cost]
            assert sum(map(Fraction, map(str, [*amounts, *told.values()]))) <= 25
        assert state.cost_used > 15


def next_event(rng, scheduler, told, lanes):
    state = scheduler.state
    if len(state.pending) + len(told) < lanes and scheduler.may_start():
        names = dict.fromkeys(("branch_name", "parent_branch_name", "parent_commit"), "a")
        return events.Started(node_id=len(state.nodes), **names)
    if told and rng.random() < 0.4:
        number = rng.choice(list(told))
        total = MeasuredCost(amount=told.pop(number) * min(1, 2 * rng.random()), unit="credits")
        assert scheduler.note_total(state.nodes[number], total) is None
        exit = events.CommandEnd(ending="completed")
        return events.RunEnded(node_id=number, exit=exit, measured=total)
    estimate = CostEstimate(rng.uniform(0, 6), "credits", "Chance")
    return state.pending and scheduler.admission(state.nodes[min(state.pending)], estimate)


def test_a_machine_that_is_paid_by_time_is_charged_and_stopped_by_the_clock(repo):
    scripts = [f"sleep 0.1; {manifest(score=1)}", costs(0.5, score=1), "sleep 99"]
    refs, options = candidates(repo, *((0, script) for script in scripts)), {"stop_overruns": True}
    limits = policy(cap_per_candidate=1)
    run(repo, refs[:2], limits, cost_per_hour=36_000)
    timed, told, ended = run(repo, refs, limits, cost_per_hour=36_000, resume=True, **options).nodes
    assert 1 <= timed.measured_cost.amount <= 10 * timed.duration_seconds
    assert (timed.score, told.cost.amount) == (1, 0.5)
    assert (ended.ending, ended.cost.amount >= 11) == ("overrun", True)


def test_a_campaign_can_go_on_past_a_candidate_that_does_not_fit(repo, tmp_path):
    refs = candidates(repo, (3, manifest(score=1)), (50, ""), (2, manifest(score=2)))
    options = {"builder": f"cat > {tmp_path}/brief", "iterations": 4, "skip_over_budget": True}
    campaign = run(repo, refs, policy(campaign_budget=6), **options)
    assert [node.score for node in campaign.nodes] == [1, None, 2, None]
    assert (campaign.cost_used, campaign.stopped_reason) == (5, "max_iterations")
    assert campaign.nodes[1].feedback.endswith("Only 3.0 credits of the budget is left.")
    assert "Only 1.0 credits of the budget is left" in (tmp_path / "brief").read_text()
    assert read_campaign(repo) == campaign


def test_a_stop_with_budget_left_suggests_going_on(repo):
    lines = []
    run(repo, ["dear"], policy(campaign_budget=5), on_line=lines.append)
    [hint] = hints(lines)
    assert "5.0 credits of the budget is left; --skip-over-budget" in hint
