import pytest

from campaigns import candidates, manifest, policy, run
from kapso_cost import EstimatorRaisedError
from kapso_cost.campaign import read_campaign
from support import write


def meet(folder, count):
    """A script that goes on only when `count` evaluations have started."""
    folder.mkdir()
    return f"touch {folder}/$$; until [ $(ls {folder} | wc -l) -ge {count} ]; do sleep 0.01; done\n"


def test_lanes_run_together_each_with_its_environment(repo, tmp_path):
    lanes = [{"LANE": "a"}, {"LANE": "b"}]
    write(tmp_path, {"c.yaml": {"search_strategy": {"params": {"expansion_lane_env": lanes}}}})
    script = meet(tmp_path / "met", 2) + "echo $LANE"
    campaign = run(repo, candidates(repo, *[(1, script)] * 2), tmp_path / "c.yaml", lanes=2)
    assert sorted(node.evaluation_output for node in campaign.nodes) == ["a", "b"]


@pytest.mark.parametrize(("measured", "scores", "used"), [(4, [1, 1, None], 8), (1, [1] * 4, 4)])
def test_running_candidates_hold_their_estimates(repo, tmp_path, measured, scores, used):
    script = meet(tmp_path / "met", 2) + manifest(score=1, cost=f"{measured} credits")
    refs, held = candidates(repo, *[(4, script)] * 4), []

    def look(_):
        held.append(read_campaign(repo).cost_used)

    campaign = run(repo, refs, policy(campaign_budget=10), lanes=4, on_line=look)
    assert [node.score for node in campaign.nodes if node.stage == "done"] == scores
    assert (campaign.cost_used, max(held) <= 10) == (used, True)


def test_one_lanes_failure_lets_a_paid_run_finish(repo, tmp_path):
    wait = f"until grep -q '\"c1\"' {repo}/.kapso/run_state.json; do sleep 0.01; done\n"
    slow_failure = f"""
        import pathlib, time, support
        def estimate(context):
            while context.git_ref == "c1" and not pathlib.Path({str(tmp_path / "on")!r}).exists():
                time.sleep(0.01)
            return support.plan(context) if context.git_ref == "c0" else 1 / 0
    """
    write(tmp_path, {"slow_failure.py": slow_failure})
    refs = candidates(
        repo, (1, f"touch {tmp_path}/on; {wait}sleep 0.2; {manifest(score=1)}"), (1, "")
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(EstimatorRaisedError):  # noqa: PT012
        patch.syspath_prepend(tmp_path)
        run(repo, refs, policy(estimator="slow_failure.estimate"), lanes=2)
    assert [(n.stage, n.score) for n in read_campaign(repo).nodes] == [
        ("done", 1),
        ("pending", None),
    ]
