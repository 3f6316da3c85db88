import base64
import dataclasses
import html.parser
import json
import random
from xml.etree import ElementTree

import pytest

from campaigns import candidates, manifest, node, policy, run, saved, store, store_four
from kapso_cost.campaign import read_campaign
from kapso_cost.campaign.views.analysis import pareto_front, replay
from support import commit


def rows(text):
    return [
        line.split(maxsplit=2)[::2]
        for line in text.partition("How good")[2].splitlines()
        if " generic_exp_" in line[:20] and line.split()[0].isdigit()
    ]


def test_accuracy_is_over_completed_runs_with_the_worst_miss_first(cli, tmp_path):
    cut_short = node(4, None, 10, 0.1, evaluation_valid=False, frame_run_outcome="exited 1")
    store(
        tmp_path, [node(0, 1, 2, 6), node(1, 1, 8, 2), node(2, 1, 2, 3), node(3, 1, 7), cut_short]
    )
    shown = cli("report", ".").out
    assert "for 3 completed runs: median 1.5, worst 0.25." in shown
    assert "Bias: it estimates high, as the runs cost 8.3% less in all." in shown
    assert [number for number, _ in rows(shown)[:3]] == ["1", "0", "2"]


def test_it_says_how_often_estimates_covered_the_cost_and_when_to_calibrate(cli, tmp_path):
    store(tmp_path, [node(0, 1, 2, 6), node(1, 1, 2, 2), node(2, 1, 2, 3), node(3, 1, 2, 4)])
    shown = cli("report", ".").out
    assert ("covered the real cost in 1 of 4 (25%)" in shown, "calibrated" in shown) == (True, True)
    assert "calibrated" not in cli("report", store_four(tmp_path)).out


def test_it_opens_with_the_winner_against_the_baseline(cli, repo):
    baseline = commit(repo, {"run.sh": manifest(score=0.8, cost="4.0001 credits")})
    refs = candidates(repo, (2, manifest(score=0.9, cost="3.0001 credits")), (7, ""), (8, ""))
    limits = policy(cap_per_candidate=5, campaign_budget=20)
    run(repo, refs, limits)
    assert f"resume with --ref {baseline[:12]}\n" in cli("report", repo).out
    run(repo, [baseline[:12]], limits, resume=True)
    assert cli("report", repo).out.splitlines()[2:15] == [
        "Saving: 1 credits a run (25.0%), from 4 to 3, as measured.",
        "Search: 7 credits of a budget of 20 credits, paid once and repaid in 8 runs.",
        "Best: c0 (node 0), score 0.9, cost 3 credits",
        f"Baseline: {baseline[:12]} (node 3), score 0.8, cost 4 credits",
        "The best scores 0.1 better (12.5%), and costs 1 credits less (25.0%).",
        "The search refused 2 candidates, estimated at 15 credits.",
        "",
        "The change: 1 file",
        "------------------",
        "",
        "    changed  run.sh",
        "",
        "    diff --git a/run.sh b/run.sh",
    ]
    facts = json.loads(cli("report", repo, "--json", "--cap", 7).out)
    assert (facts["best"]["cost"], facts["baseline"]["commit"]) == (3.0001, baseline)
    assert (facts["score_change"], facts["cost_change"], facts["refused_estimate"]) == (0.1, -1, 15)
    figures = {"amount": 1, "before": 4.0001, "after": 3.0001}
    assert facts["saving"] == figures | {"is_measured": True, "unit": None}
    assert (facts["accuracy"]["covered"], facts["front"][0]["weights"]) == (0, [0, None])
    assert [(n["node_id"], n["would_be"]) for n in facts["what_if"]["changed"]] == [(1, "run")]


def test_it_has_a_table_of_candidates_with_rounded_figures(cli, tmp_path):
    nodes = [node(0, 1 / 3, 4_123_456.7, 1.23456), node(1, None, 6, refused="cap_per_candidate")]
    shown = cli("report", store(tmp_path, nodes)).out
    assert shown.partition("Costs are in credits.\n\n")[2].splitlines()[:3] == [
        "node  branch            score  estimated  measured  outcome",
        "   0  generic_exp_0  0.333333      4.12M      1.23  best",
        "   1  generic_exp_1         -          6         -  refused: cap",
    ]
    store(tmp_path, [node(n, -n, 1) for n in range(500)])
    table = cli("report", ".").out.partition("the latest 100")[2].partition("How good")[0]
    assert [int(line[:4]) for line in table.splitlines()[3:-1]] == [0, *range(400, 500)]


def test_a_diff_on_the_page_is_text(cli, repo, tmp_path):
    pytest.importorskip("matplotlib")
    run(repo, candidates(repo, (1, manifest(score=1) + "# </pre><script>")), policy(enabled=False))
    cli("report", repo, "--html", "page.html")
    assert "+# &lt;/pre&gt;&lt;script&gt;" in (tmp_path / "page.html").read_text()


def test_a_candidate_that_ran_after_a_raised_limit_is_not_counted_as_refused(cli, repo):
    refs = candidates(repo, (6, manifest(score=1)), (9, ""))
    run(repo, refs, policy(cap_per_candidate=5))
    run(repo, refs, policy(cap_per_candidate=7), resume=True, raise_limits=True)
    shown = cli("report", repo).out
    assert "search refused 1 candidate, estimated at 9 credits." in shown
    assert "cost.cap_per_candidate, from 5 to 7" in shown
    facts = json.loads(cli("report", repo, "--json").out)
    assert facts["platform_budget"] == saved(repo, "status.json")["platform_budget"]
    assert (facts["platform_budget"]["refused"], facts["raised_limits"][0]["from"]) == (1, 5)


def test_an_estimate_of_zero_is_the_worst_miss(cli, tmp_path):
    store(tmp_path, [node(0, 1, 0, 0), node(1, 1, 0, 1)])
    assert "worst inf" in cli("report", ".").out
    assert json.loads(cli("report", ".", "--json").out)["accuracy"]["worst"][0]["ratio"] is None


def test_a_candidate_on_the_front_may_never_win(cli, tmp_path):
    store(tmp_path, [node(0, 1, 1), node(1, 1.1, 2), node(2, 2, 3), node(3, 1.5, 4)])
    listed = [(number, rest.split(maxsplit=2)[2]) for number, rest in rows(cli("report", ".").out)]
    assert listed == [("0", "0.5 and up"), ("1", "none"), ("2", "0 to 0.5")]


@pytest.mark.parametrize("seed", range(20))
def test_the_front_and_its_weights_agree_with_ranking(tmp_path, seed):
    rng, sign = random.Random(seed), 1 if seed % 2 else -1
    nodes = [node(n, rng.randrange(20) / 10, rng.randrange(9)) for n in range(rng.randrange(1, 15))]
    campaign = read_campaign(store(tmp_path, nodes, maximize=sign > 0))
    front = pareto_front(campaign)
    places = {(node.cost.amount, sign * node.score) for node in campaign.nodes}
    unbeaten = {
        p for p in places if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in places)
    }
    assert [(point.cost, sign * point.node.score) for point in front] == sorted(unbeaten)
    for weight in (rng.expovariate(3) for _ in range(30)):
        policy = campaign.policy.model_copy(update={"weight": weight})
        winners = [p.node for p in front if p.weights and p.weights[0] < weight < p.weights[1]]
        assert winners == [dataclasses.replace(campaign, policy=policy).best]


@pytest.mark.parametrize("change", [{"weight": 1}, {"cap_per_candidate": 99}])
def test_a_retry_is_charged_once_and_a_resume_past_a_stop_stands(tmp_path, change):
    nodes = [
        node(0, None, 6, refused="cap_per_candidate", branch_name="again"),
        node(1, None, 50, refused="campaign_budget"),
        node(2, 1, 6, branch_name="again"),
    ]
    campaign = read_campaign(store(tmp_path, nodes, cap_per_candidate=7, campaign_budget=20))
    other = replay(campaign, campaign.policy.model_copy(update=change))
    assert (other.cost_used, other.best.node_id) == (6, 2)


def test_the_page_never_replaces_the_checkpoint(cli, tmp_path):
    assert cli("report", store_four(tmp_path), "--html", ".kapso/run_state.json").code == 2
    assert read_campaign(tmp_path).cost_used == 4.5


@pytest.mark.parametrize(
    ("args", "lines"),
    [
        ("--weight 0", ["Best: generic_exp_2", "0 decisions would change"]),
        ("--cap 1.5", ["0/8 credits, 4 candidates refused", "Best: none"]),
        ("--budget 1.5", ["Best: none", "not reached"]),
        ("--cap none --budget none", ["14.5 credits\n", "Best known:", "score is unknown"]),
    ],
)
def test_what_another_policy_would_have_decided(cli, tmp_path, args, lines):
    shown = cli("report", store_four(tmp_path), *args.split()).out.partition("another policy")[2]
    assert [line for line in lines if line not in shown] == []


class Tags(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))


@pytest.mark.parametrize(("count", "plots"), [(0, 0), (3, 5)])
def test_the_page_is_self_contained_and_its_text_is_inert(cli, tmp_path, count, plots):
    pytest.importorskip("matplotlib")
    hostile = '"><script src="x"></script> $\\nope$ \x00 \ud800 字'
    nodes = [node(n, n**0.5, n + 1, n + 2, branch_name=hostile) for n in range(count)]
    checkpoint = store(tmp_path, nodes) / ".kapso/run_state.json"
    checkpoint.write_text(checkpoint.read_text().replace("credits", "<b>$\\\\nope$"))
    assert cli("report", ".", "--cap", 2, "--html", "page.html").code == 0
    tags = Tags((tmp_path / "page.html").read_text()).found
    assert not {"script", "b", "link", "a"} & {tag for tag, _ in tags}
    images = [attrs["src"].split(",") for _, attrs in tags if "src" in attrs]
    assert [kind for kind, _ in images] == ["data:image/svg+xml;base64"] * plots
    drawn = ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for _, svg in images]
    assert not plots or "<b>$\\nope$" in drawn[0]


def test_adding_the_baseline_to_a_spent_campaign_takes_a_raised_budget(cli, repo):
    baseline = commit(repo, {"run.sh": manifest(score=1)})[:12]
    run(repo, candidates(repo, (2, manifest(score=2))), policy(campaign_budget=2))
    advice = f"raise campaign_budget, and resume with --raise-limits --ref {baseline}\n"
    assert advice in cli("report", repo).out
