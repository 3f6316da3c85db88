import os
from types import SimpleNamespace

import pytest

from campaigns import candidates, manifest, policy, run
from kapso_cost import CampaignError
from kapso_cost.campaign import Judgement
from support import branch, git, plan


def generous(evaluation):
    seen = (evaluation.stdout, evaluation.stderr, evaluation.returncode, evaluation.outcome[:8])
    return Judgement(score=7, feedback=repr(seen))


def test_the_judge_reads_every_run_but_cannot_save_a_failed_one(repo):
    refs = candidates(repo, (1, "echo out; echo err >&2"), (1, "echo so; exit 3"), (9, "true"))
    branch(repo, "cheat", {"kapso_evaluation/x": ""})
    config = policy(cap_per_candidate=5)
    good, failed, refused, cheat = run(repo, [*refs, "cheat"], config, judge=generous).nodes
    assert (good.score, good.feedback) == (7, repr(("out\n", "err\n", 0, "complete")))
    assert (failed.score, failed.evaluation_valid) == (None, False)
    assert failed.feedback.endswith(repr(("so\n", "", 3, "exited 3")))
    assert refused.feedback == refused.cost_refusal.feedback
    assert (cheat.score, cheat.feedback.endswith(repr(("", "", None, "")))) == (None, True)


def test_the_judge_reads_a_failed_builds_output(repo):
    [node] = run(repo, builder="echo tried; exit 1", iterations=1, judge=generous).nodes
    assert (node.score, node.cost, "'tried\\n'" in node.feedback) == (None, None, True)


def test_a_judge_may_return_a_number_or_reject_a_run(repo):
    def judge(evaluation):
        score = evaluation.manifest["score"]
        return score * 2 if score < 5 else Judgement(score=score, valid=False)

    refs = candidates(repo, (1, manifest(score=1)), (1, manifest(score=9)))
    campaign = run(repo, refs, judge=judge)
    assert ([node.score for node in campaign.nodes], campaign.cost_used) == ([2, None], 2)


def test_no_judge_saves_a_run_that_its_manifest_calls_invalid(repo):
    def judge(evaluation):
        return Judgement(score=evaluation.manifest["score"], feedback="Judged.")

    fields = {"valid": False, "feedback": "Rows differ."}
    refs = candidates(repo, (1, manifest(score=1, **fields)), (1, manifest(**fields)))
    scored, unscored = run(repo, refs, judge=judge).nodes
    assert (scored.score, scored.evaluation_valid) == (None, False)
    assert scored.feedback == "Rows differ. Judged."
    assert unscored.feedback.startswith("Rows differ. It was not judged")


def fragile(evaluation):
    return float(os.environ.get("MENDED") or evaluation.stdout)


def test_a_paid_run_is_judged_again_once_the_judge_is_mended(repo, tmp_path, monkeypatch):
    refs = candidates(repo, (1, "exit 1"), (1, f"echo ran | tee -a {tmp_path}/runs"))
    with pytest.raises(CampaignError, match=r"judge \S+fragile raised at 'c1': ValueError"):
        run(repo, refs, judge=fragile)
    monkeypatch.setenv("MENDED", "4")
    campaign = run(repo, refs, judge=fragile, resume=True)
    assert ([node.score for node in campaign.nodes], campaign.cost_used) == ([None, 4], 2)
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_resume_observes_the_commit_that_ran_though_its_branch_has_moved(repo, monkeypatch):
    def observe(context):
        return {"amount": plan(context).amount}

    refs, options = candidates(repo, (1, "echo what")), {"iteration_evaluator": observe}
    with pytest.raises(CampaignError, match="judged again"):
        run(repo, refs, judge=fragile, **options)
    git(repo, "branch", "--force", "c0", "dear")
    monkeypatch.setenv("MENDED", "4")
    campaign = run(repo, refs, judge=fragile, resume=True, **options)
    assert [node.metrics for node in campaign.nodes] == [{"amount": 1}, {"amount": 6}]


def test_keep_going_passes_over_a_judges_failure(repo):
    refs = candidates(repo, (1, "echo what"), (1, "echo 3"))
    first, second = run(repo, refs, judge=fragile, keep_going=True).nodes
    assert (first.evaluation_valid, "not judged" in first.feedback, second.score) == (
        False,
        True,
        3,
    )


def test_external_metrics_are_only_observed(repo):
    def observe(context):
        size = float((context.workspace_dir / "plan.json").stat().st_size)
        rich = SimpleNamespace(metrics={"held_out": 99}, primary_metric="held_out", metadata={})
        return [{"size": size, "score": context.node.score}, rich, None][context.node.node_id]

    runs = [(1, manifest(score=score)) for score in (3, 2, 1)]
    refs = candidates(repo, *runs, (9, "true"))
    campaign = run(repo, refs, policy(cap_per_candidate=5), iteration_evaluator=observe)
    plain, rich, broken, refused = campaign.nodes
    assert (plain.metrics, campaign.best) == ({"size": 13, "score": 3}, plain)
    assert (rich.metrics, rich.primary_metric) == ({"held_out": 99}, "held_out")
    assert (broken.score, "invalid result" in broken.external_evaluation_error) == (1, True)
    assert (refused.metrics, refused.external_evaluation_error) == ({}, "")
