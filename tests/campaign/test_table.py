"""The model alone: random lanes and kills, with a list for the journal."""

import itertools
import json
import random

import pytest

from campaigns import policy
from kapso_cost import CostEstimate
from kapso_cost.admission import MeasuredCost, budget_spent, cost_used, rank
from kapso_cost.campaign import Campaign, Judgement, Node
from kapso_cost.campaign.model import events, table
from kapso_cost.campaign.model.options import RunOptions
from kapso_cost.campaign.model.scheduler import Scheduler
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.campaign.store import journal

KINDS = sorted({kind for _, kind in table.TABLE}, key=str)


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        limits = policy(cap_per_candidate=0.8, campaign_budget=rng.choice([None, 3.0]), weight=0.3)
        self.start = Campaign(goal="", policy=limits, maximize=rng.random() < 0.5)
        self.options = RunOptions(
            lanes=150, skip_duplicates=seed % 2 > 0, skip_over_budget=seed % 3 > 0
        )
        self.lines, self.launches, self.bills = [], [], {}
        self.resume()

    def resume(self):
        self.state, self.alive = CampaignState(self.start), set()
        for line in self.lines:
            self.state.enter(self.state.after(journal.decode(json.loads(line))))
        self.scheduler = Scheduler(self.state, self.options)

    def step(self):
        unfinished = [node for node in self.state.nodes if node.stage != "done"]
        if len(unfinished) < 3 and self.scheduler.may_start():
            names = dict.fromkeys(("branch_name", "parent_branch_name", "parent_commit"), "a")
            self.record(events.Started(node_id=len(self.state.nodes), **names))
        elif unfinished and (event := self.next_for(self.rng.choice(unfinished))):
            self.record(event)

    def record(self, event):
        node = self.state.after(event)
        self.lines.append(journal.encode(event))
        self.state.enter(node)
        self.scheduler.observe(event, node)
        if isinstance(event, events.Admitted):
            budget = self.state.policy.campaign_budget
            assert budget is None or self.state.cost_used <= budget
            self.bills[node.node_id] = event.estimate.amount
            self.launches.append(node.node_id)
            self.alive.add(node.node_id)

    def next_for(self, node):
        rng, number = self.rng, node.node_id
        if node.stage == "evaluated":
            return events.Judged(node_id=number, judgement=Judgement(score=rng.randrange(5) / 10))
        if node.stage == "evaluating":
            endings = (
                ["completed", "failed", "deadline"] if number in self.alive else ["interrupted"]
            )
            ending, printed = rng.choice(endings), rng.choice([None, rng.randrange(10) / 10])
            if printed is not None:
                floor = 0 if ending in ("completed", "failed") else self.bills[number]
                self.bills[number] = max(floor, printed)
            measured = None if printed is None else MeasuredCost(amount=printed, unit="credits")
            return events.RunEnded(
                node_id=number, exit=events.CommandEnd(ending=ending), measured=measured
            )
        if rng.random() < 0.1:
            return events.Dropped(node_id=number, cause="no_checkout")
        if not node.commit:
            return events.Built(
                node_id=number, commit="c", tree=str(rng.randrange(30)), solution=""
            )
        return self.scheduler.admission(
            node, CostEstimate(rng.randrange(10) / 10, "credits", "Chance")
        )


@pytest.mark.parametrize("seed", range(40))
def test_through_any_events_and_kills_every_launch_is_charged_exactly_once(seed):
    world = World(seed)
    for _ in range(150):
        world.step()
        if world.rng.random() < 0.05:
            before = world.state.nodes
            world.resume()
            assert world.state.nodes == before
        state = world.state
        assert state.cost_used == pytest.approx(sum(world.bills.values()))
        assert state.cost_used == cost_used(state.policy, state.nodes)
        assert state.is_spent == budget_spent(state.policy, state.nodes)
        assert list(state.ranked()) == rank(state.policy, state.nodes, maximize=state.maximize)
    assert world.launches == sorted(set(world.launches)) != []


def test_a_pair_that_the_table_lacks_raises():
    stages = [None, "pending", "evaluating", "evaluated", "done"]
    for stage, kind in itertools.product(stages, KINDS):
        if (stage, kind) not in table.TABLE:
            node = stage and Node(node_id=0, stage=stage)
            with pytest.raises(table.IllegalEvent, match=f"cannot be {kind.__name__}"):
                table.apply(node, kind.model_construct(node_id=0))
