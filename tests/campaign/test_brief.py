import re
import subprocess

from campaigns import node, store
from kapso_cost import CostEstimate
from kapso_cost.campaign import Node, read_campaign
from kapso_cost.campaign.model.options import CampaignOptions
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.campaign.views import history
from kapso_cost.campaign.views.brief import Briefing
from kapso_cost.campaign.views.calibration import calibrate
from support import COMMAND

TEXT = "é" * 1000


def brief(folder, nodes, goal="Go faster"):
    state = CampaignState(read_campaign(store(folder, nodes)))
    state.goal = goal
    options = CampaignOptions(folder, "cost.yaml", evaluator="true")
    briefing = Briefing(program=COMMAND, folder=folder, options=options)
    text = briefing.brief(state, Node(node_id=len(nodes), parent_node_id=3))
    assert len(text.encode()) < 200_000
    return text


def shown(text):
    return [int(number) for number in re.findall(r"(?m)^## Experiment (\d+)", text)]


def test_a_short_history_is_whole(tmp_path):
    text = brief(tmp_path, [node(n, 1, 1, solution=TEXT) for n in range(45)])
    assert (shown(text), "leaves out" in text) == (list(range(45)), False)


def test_a_long_history_has_the_best_the_parent_the_latest_and_the_failures(tmp_path):
    scores = {7: 9, 50: None, 60: None}
    text = brief(tmp_path, [node(n, scores.get(n, 1), 1, solution=TEXT) for n in range(500)])
    assert shown(text) == [3, 7, 50, 60, *range(490, 500)]
    assert (text.count(TEXT), "Campaign budget used: 500.0" in text) == (14, True)
    assert f"leaves out 486 experiments. To read them, run `{COMMAND} history {tmp_path}" in text


def test_a_field_that_cannot_fit_is_replaced_by_the_command_that_reads_it(tmp_path):
    huge = "word " * 60_000 + "end"
    nodes = [node(n, 1, 1, solution=TEXT, feedback=huge * (n == 2)) for n in range(4)]
    text = brief(tmp_path, nodes, goal=huge)
    assert (text.count(TEXT), "word" in text, text.count("too long")) == (4, False, 2)
    [command] = re.findall(r"Feedback: .* run `(.*)`", text)
    assert huge in subprocess.check_output(command, shell=True, text=True)


def priced(number, parent, monthly=None, factor=1, **items):
    metadata = {"breakdown": items, "paths": dict.fromkeys(items, "x.sql"), "own": "kept"}
    metadata |= {"notes": ["Old.", *["New."] * (number == 4)], "monthly": monthly or {}}
    raw = CostEstimate(sum(items.values()), "credits", "A plan", metadata)
    estimate = calibrate(raw, [factor], 0.1).model_dump()
    return node(number, 1, parent_node_id=parent, estimated_cost=estimate)


def test_it_has_one_ranking_and_what_each_candidate_changed(tmp_path):
    nodes = [
        priced(0, None, big=9, hourly=1, gone=2),
        priced(1, 0, big=3, hourly=1, new=4),
        priced(2, 0, factor=1.1, big=9, hourly=1, gone=2),
        priced(3, 0, {"big": 9, "hourly": 720}, factor=3, big=9, hourly=1),
        priced(4, 3, {"big": 9, "hourly": 360}, big=9, hourly=0.5),
    ]
    _, _, second, third, _, fifth = brief(tmp_path, nodes).split("## Experiment")
    assert second.partition("Changed: ")[2].split("\n    ") == [
        "the estimated cost a run of 3 items",
        "- big: from 9 credits to 3 credits",
        "- new: from absent to 4 credits",
        "- gone: from 2 credits to absent\n\n",
    ]
    assert "Changed: no item's estimated cost\n" in third
    assert (
        "a month of 1 item\n    - hourly: from 720 credits to 360 credits\nNotes: New.\n" in fifth
    )
    assert "by their cost a month:\n- hourly: 720 credits\n- big: 9 credits\n" in fifth
    assert ('"own": "kept"' in second, "x.sql" in second, "Old." in second) == (True, False, False)
    campaign = read_campaign(tmp_path)
    assert '"breakdown": {"big": 3' in history.describe(campaign, campaign.nodes)
