import pytest

from kapso_cost import CostEstimate, EstimatorRaisedError, estimate_in_worktree, isolated
from kapso_cost.estimators import PlanFile, plan_file
from support import commit


def test_a_first_try_needs_no_code(cli, repo):
    commit(repo, {"platform_plan.json": {"estimated_credits": 2.5}})
    assert "2.5 credits" in cli("try", "kapso_cost.estimators.plan_file", "--repo", repo).out
    assert (
        "0 failures, 0 warnings"
        in cli("check", "kapso_cost.estimators.plan_file", "--repo", repo).out
    )


@pytest.mark.parametrize(
    ("path", "key", "content"),
    [
        ("plan.json", "a.b", b'\xef\xbb\xbf{"a": {"b": 1e3}}\r\n'),
        ("plan.json", "a.b", '{"a.b": 1000}'.encode("utf-16")),
        ("deploy/plan.YML", "a.b", b"# The plan\r\na:\r\n  b: 1e3\r\n"),
    ],
)
def test_it_reads_json_and_yaml_as_they_are_saved(cost_candidate, path, key, content):
    candidate, estimator = cost_candidate({path: content}), PlanFile(path, key, unit="usd")
    assert candidate.estimate(isolated(estimator)) == CostEstimate(1000, "usd", f"{key} in {path}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no such file: 'platform_plan.json'$"),
        ({"credits": 1}, r"platform_plan.json has no key 'estimated_credits'; found \['credits'\]"),
        ({"estimated_credits": None}, "estimated_credits in platform_plan.json must be a number"),
        ({"estimated_credits": "2"}, "must be a number, not '2'"),
        ('{"estimated_credits": 9, "estimated_credits": 0}', "given twice"),
        ("", "platform_plan.json cannot be read"),
        pytest.param(" " * 2**23 + "{}", "over the limit of 8 MiB", id="huge"),
    ],
)
def test_no_amount_is_never_zero(cost_candidate, content, message):
    candidate = cost_candidate({} if content is None else {"platform_plan.json": content})
    with pytest.raises(EstimatorRaisedError, match=message):
        candidate.estimate(plan_file)


def test_a_link_out_of_the_candidate_is_not_followed(repo, tmp_path):
    (tmp_path / "private.json").write_text('{"secret": 1}')
    (repo / "platform_plan.json").symlink_to(tmp_path / "private.json")
    commit(repo, {})
    with pytest.raises(EstimatorRaisedError, match="leads out of the candidate"):
        estimate_in_worktree(plan_file, repo=repo)
