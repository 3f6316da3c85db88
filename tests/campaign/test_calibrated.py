import random

import pytest

from campaigns import candidates, hints, manifest, node, policy, run, store
from kapso_cost import CampaignError, CostEstimate, estimate_in_worktree, isolated
from kapso_cost.campaign import calibrated
from kapso_cost.campaign.views.calibration import calibrate
from support import write


def ten(context):
    return CostEstimate(10, "credits", "A guess", {"breakdown": {"a": 4, "b": 6}})


def factor(history, **options):
    return calibrated(ten, history, **options)(None).metadata["calibration"]["factor"]


@pytest.mark.parametrize(
    ("ratios", "quantile", "expected"),
    [
        (range(1, 20), 0.9, 18),
        (range(1, 10), 0.9, 9),
        ([0.1] * 9, 0.9, 0.1),
        ([0.1] * 8, 0.9, 1),  # too few
        ([3, 2], 0.9, 3),
        ([3, 1, 2], 0.5, 2),
        ([99] * 50 + [2] * 200, 0.9, 2),
    ],
)
def test_the_factor_is_the_conformal_quantile_of_the_latest(tmp_path, ratios, quantile, expected):
    store(tmp_path, [node(n, 1, 1, ratio) for n, ratio in enumerate(ratios)])
    assert factor(tmp_path, quantile=quantile) == expected


def test_about_that_share_of_runs_is_covered():
    rng, raw = random.Random(0), CostEstimate(1, "credits", "A guess")
    trials = [[rng.lognormvariate(1, 1) for _ in range(20)] for _ in range(1000)]
    covered = sum(new <= calibrate(raw, seen, 0.9).amount for new, *seen in trials)
    assert 870 < covered < 930


def test_it_says_what_it_did_and_scales_the_breakdown(tmp_path):
    estimate = calibrated(ten, store(tmp_path, [node(0, 1, 10, 11)]))(None)
    assert (estimate.amount, estimate.metadata["breakdown"]) == (11, {"a": 4.4, "b": 6.6})
    assert estimate.metadata["calibration"] == {
        "raw": 10,
        "factor": 1.1,
        "runs": 1,
        "quantile": 0.9,
    }
    assert estimate.basis.startswith("A guess; calibrated from 10 by a factor of 1.1, to cover")


def test_with_no_runs_it_changes_nothing_and_says_so(tmp_path):
    estimate = calibrated(ten, tmp_path)(None)
    assert (estimate.amount, estimate.metadata["calibration"]["factor"]) == (10, 1)
    assert f"no run in {tmp_path}" in estimate.metadata["notes"][0]


def test_only_runs_that_can_teach_something_count_from_any_of_the_folders(tmp_path):
    failed = {"evaluation_valid": False, "frame_run_outcome": "exited 1"}
    useless = [node(0, 1, 0, 9), node(1, 1, 1), node(2, None, 1, 9, **failed)]
    ended = node(0, None, 1, 5, evaluation_valid=False, ending="overrun")
    folders = [store(tmp_path / name, n) for name, n in (("a", useless), ("b", [ended]))]
    dollars = store(tmp_path / "c", [node(0, 1, 1, 9)]) / ".kapso/run_state.json"
    dollars.write_text(dollars.read_text().replace("credits", "usd"))
    folders += [tmp_path / "c", folders[1], folders[1] / ".kapso"]
    found = calibrated(ten, folders)(None).metadata["calibration"]
    assert (found["factor"], found["runs"]) == (5, 1)


def admitted(folder, runs, raw, ratio, count=12):
    """Whether each of some like candidates fits a cap of 5, after runs of (estimate, cost)."""
    nodes, fits = [node(n, 1, *costs) for n, costs in enumerate(runs)], []
    estimator = calibrated(lambda _: CostEstimate(raw, "credits", "A guess"), folder)
    for number in range(len(nodes), len(nodes) + count):
        store(folder, nodes)
        estimate = estimator(None)
        fits.append(estimate.amount <= 5)
        outcome = {"measured": raw * ratio} if fits[-1] else {"refused": "cap_per_candidate"}
        nodes.append(new := node(number, None, estimate.amount, **outcome))
        new["estimated_cost"]["metadata"] = estimate.metadata
    return "".join("y" if each else "-" for each in fits), estimate


@pytest.mark.parametrize(
    ("runs", "ratio", "expected", "last_factor"),
    [
        ([(0.01, 2)], 1.5, "----yyyyyyyy", 1.5),
        ([(0.01, 2), (0.02, 2), (0.01, 3)], 1, "----yyyyyyyy", 1),
        ([(2, 2)] * 9 + [(2, 300)], 1, "----yyyyyyyy", 1),
        ([(2, 4), (2, 90), (2, 4), (2, 80)], 2, "----yyyyyyyy", 2),
        ([(2, 20)], 10, "----y-------", 10),  # a second run bears it out
        ([(2, 20)] * 2, 10, "------------", 10),
        ([(2, 6)], 3, "------------", 3),
    ],
)
def test_it_recovers_from_an_outlier_and_from_nothing_else(
    tmp_path, runs, ratio, expected, last_factor
):
    fits, last = admitted(tmp_path, runs, 2, ratio)
    assert (fits, last.metadata["calibration"]["factor"]) == (expected, last_factor)
    assert ("outlier" in str(last.metadata.get("notes"))) == fits.endswith("y")


def test_candidates_that_are_too_dear_anyway_do_not_clear_an_outlier(tmp_path):
    assert admitted(tmp_path, [(0.01, 2)], 6, 1)[1].amount == 1200


def test_an_absent_or_damaged_history_is_an_error(tmp_path):
    with pytest.raises(CampaignError, match="absent is not a folder"):
        factor(tmp_path / "absent")
    write(tmp_path, {".kapso/run_state.json": "{"})
    with pytest.raises(CampaignError, match="run_state.json is corrupt"):
        factor(tmp_path)
    write(tmp_path, {".kapso/run_state.json": None, ".kapso/journal.jsonl": ""})
    with pytest.raises(CampaignError, match="but no run_state.json"):
        factor(tmp_path)
    with pytest.raises(TypeError, match="history must be a folder or a list of them, not None"):
        factor(None)


@pytest.mark.parametrize("quantile", [0, 1, 90, True, "0.9", float("nan")])
def test_a_quantile_lies_between_0_and_1(quantile):
    with pytest.raises(ValueError, match="between 0 and 1"):
        calibrated(ten, quantile=quantile)


def test_it_wraps_an_async_estimator_and_can_be_isolated(repo, tmp_path):
    async def later(context):
        return CostEstimate(10, "credits", "A guess")

    estimator = isolated(calibrated(later, store(tmp_path / "old", [node(0, 1, 1, 2)])))
    assert estimate_in_worktree(estimator, repo=repo).amount == 20


def test_it_learns_from_its_own_live_campaign_without_feeding_on_itself(
    repo, tmp_path, monkeypatch
):
    source = "from kapso_cost.campaign import calibrated\nestimate = calibrated('support.plan')"
    write(tmp_path, {"learning.py": source})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(repo)
    refs = candidates(
        repo, *((n, manifest(score=1, cost=f"{3 * n} credits")) for n in (1, 2, 3, 4))
    )
    limits, lines = policy(estimator="learning.estimate", cap_per_candidate=10), []
    campaign = run(repo, refs, limits, on_line=lines.append)
    assert [node.estimated_cost.amount for node in campaign.nodes] == [1, 6, 9, 12]
    assert (campaign.cost_used, hints(lines)) == (18, [])


def test_a_history_that_is_another_folder_is_pointed_out(cli, repo, tmp_path, monkeypatch):
    source = "from kapso_cost.campaign import calibrated\nestimate = calibrated('support.plan')"
    write(tmp_path, {"astray.py": source})
    monkeypatch.syspath_prepend(tmp_path)
    refs, lines = candidates(repo, *((n, manifest(cost="9 credits")) for n in (1, 2))), []
    run(repo, refs, policy(estimator="astray.estimate"), on_line=lines.append)
    [hint] = hints(lines)
    assert "calibrated has found none of this campaign's runs" in hint
    assert "calibrated found no run to learn from" in cli("report", repo).out
