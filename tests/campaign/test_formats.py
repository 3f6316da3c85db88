"""Campaigns as each format's own code stored them, stopped with node 1 at each stage.

From format 2, their checkpoints lag behind their journals, as a large campaign's does.
"""

import json
import shutil

import pytest

from campaigns import by_score, run, saved
from kapso_cost.campaign import read_campaign
from kapso_cost.campaign.executor.opening import find_ours
from support import ROOT, git


def restore(tmp_path, sample):
    folder, repo = ROOT / "tests/campaign" / sample, tmp_path / "repo"
    git(tmp_path, "init", "--initial-branch=main", repo)
    git(repo, "fast-import", stdin=(folder.parent / "commits.fast-export").read_bytes())
    shutil.copytree(folder, repo / ".kapso")
    return repo


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    ("stage", "spent", "score"),
    [("pending", 3, 2), ("evaluating", 5, None), ("evaluated", 6, 2), ("done", 6, 2)],
)
def test_a_stored_campaign_opens_whole_and_resumes(tmp_path, version, stage, spent, score):
    repo = restore(tmp_path, f"format_{version}/{stage}")
    before, first = read_campaign(repo), saved(repo)["strategy_state"]["node_history"][0]
    assert ([node.stage for node in before.nodes], before.cost_used) == (["done", stage], spent)
    options = {"builder": "echo 3 > idea", "iterations": 3, "judge": by_score}
    after = run(repo, config=before.policy, resume=True, **options)
    assert ([node.score for node in after.nodes], after.cost_used) == ([1, score, 3], 9)
    assert (after.nodes[1].commit, after.nodes[1].solution) == (before.nodes[1].commit, "An idea")
    assert first.items() <= saved(repo)["strategy_state"]["node_history"][0].items()


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_campaign_recalls_what_it_stored_and_says_what_it_did_not(cli, tmp_path, version):
    repo = restore(tmp_path, f"format_{version}/pending")
    done = cli("run", repo, "--resume")
    assert (done.code, "stored neither its config's" in done.err) == (0, True)
    assert [(n.score, n.build_seconds) for n in read_campaign(repo).nodes] == [(1, None), (2, None)]
    assert saved(repo)["format_version"] == 4


def test_a_stored_proof_opens_whole(tmp_path):
    shutil.copytree(ROOT / "tests/campaign/format_3/verified", tmp_path / ".kapso")
    baseline, best = read_campaign(tmp_path).nodes
    assert (baseline.is_baseline, baseline.proof.measured) == (True, 7004)
    assert (best.iteration, best.stage, best.proof.same_results) == (1, "done", True)
    assert [(item.name, item.rows) for item in best.proof.items] == [("query.sql", 2)]


def test_a_stored_saving_of_time_opens_with_its_terms(tmp_path):
    shutil.copytree(ROOT / "tests/campaign/format_4/verified", tmp_path / ".kapso")
    proof = read_campaign(tmp_path).best.proof
    assert (proof.saving, proof.saving_of) == (0.9396, "seconds")
    assert [item.status for item in proof.items] == ["accepted", "same"]
    setup = find_ours(tmp_path / ".kapso", required=True)[1]
    assert (setup.accept, setup.append_only) == (("old.sql",), True)


def test_the_options_are_stored_under_the_keys_of_format_4(repo):
    sample = ROOT / "tests/campaign/format_4/verified/run_state.json"
    run(repo, ["main"])
    stored = json.loads(sample.read_text())["setup"]["options"]
    assert saved(repo)["setup"]["options"].keys() == stored.keys()
