import importlib.resources
import random

import pytest
from kapso.execution import cost_estimator as theirs
from kapso.execution.search_strategies.base import SearchNode

from campaigns import node, policy
from kapso_cost.admission import Candidate, CostPolicy, cost_used, selection_score


def random_node(rng, number):
    score, estimate, measured = rng.uniform(-5, 5), rng.uniform(0, 9), rng.choice([0, rng.random()])
    fields = rng.choice(
        [
            node(number, score, estimate),
            node(number, score, estimate, measured),
            node(number, None, estimate, measured, evaluation_valid=False),
            node(number, None, estimate, refused="cap_per_candidate"),
            node(number, had_error=True),
        ]
    )
    return SearchNode(**fields)


@pytest.mark.parametrize("seed", range(50))
def test_spend_and_selection_agree_with_kapsos(seed):
    rng = random.Random(seed)
    nodes = [random_node(rng, number) for number in range(rng.randrange(40))]
    ours = [Candidate.model_validate(each) for each in nodes]
    limits, maximize = policy(enabled=seed % 5 > 0, weight=rng.random()), rng.random() < 0.5
    config = {"cost": limits.model_dump(), "maximize_scoring": maximize}
    assert cost_used(limits, ours) == pytest.approx(
        theirs.campaign_cost_used(nodes, config["cost"])
    )
    assert [selection_score(limits, each, maximize=maximize) for each in ours] == pytest.approx(
        [theirs.selection_score(each, config) for each in nodes]
    )


def test_kapsos_own_config_gives_our_defaults():
    packaged = (importlib.resources.files("kapso") / "config.yaml").read_bytes()
    assert CostPolicy.from_yaml(packaged).model_dump() == theirs.DEFAULT_COST_CONFIG
