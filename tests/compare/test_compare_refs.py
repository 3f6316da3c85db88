import dataclasses
import json

import pytest

from kapso_cost import CostEstimate, EstimatorRaisedError, UnknownRefError
from kapso_cost.compare import Change, compare_refs
from support import branch, commit, git, init, plan, write


def itemized(context):
    items = json.loads((context.workspace_dir / "items.json").read_text())
    return CostEstimate(sum(items.values()), "usd", "Items", {"breakdown": items})


def test_the_result_has_the_items_their_changes_a_verdict_and_the_comment(tmp_path):
    repo = init(tmp_path / "repo", {"items.json": {"same": 99, "up": 1}})
    head = branch(repo, "topic", {"items.json": {"same": 99, "up": 7}})
    result = compare_refs(itemized, repo=repo, base="main", ref="topic", max_item_increase="50%")
    assert (result.head.commit, result.base.commit) == (head, git(repo, "rev-parse", "main"))
    assert (result.total, result.total.rise) == (Change(106, 100), 6)
    assert result.items == {"up": Change(7, 1), "same": Change(99, 99)}
    assert result.changes == {"up": Change(7, 1)}
    assert (result.verdict, result.error) == ("refused", None)
    assert result.markdown.startswith("**Over the cost limit.** `up`, at +6 usd")
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.items = {}


def test_try_prints_the_same_comment(cli, repo):
    result = compare_refs(
        "support.plan", repo=repo, base="main", ref="dear", max_increase=[4, "9%"]
    )
    limits = ("--max-increase=4", "--max-increase=9%", "--markdown")
    printed = cli("try", "support.plan", "--repo", repo, "--base=main", "--ref=dear", *limits)
    assert (printed.code, printed.out) == (1, f"{result.markdown}\n")


def test_the_working_copy_is_compared_with_where_it_left_the_base(repo):
    commit(repo, {"plan.json": {"amount": 1}})
    git(repo, "switch", "dear")
    write(repo, {"plan.json": {"amount": 3}})
    result = compare_refs(plan, repo=repo, base="main", merge_base=True, uncommitted=True, cap=3)
    assert (result.head.name, result.total, result.verdict) == (
        "working copy",
        Change(3, 2),
        "passed",
    )


@pytest.mark.parametrize(
    ("base", "ref", "error"),
    [("broken", "main", EstimatorRaisedError), ("main", "absent", UnknownRefError)],
)
@pytest.mark.filterwarnings("ignore:broken has commits")
def test_a_ref_that_cannot_be_priced_never_passes(repo, base, ref, error):
    branch(repo, "broken", {"plan.json": "{"})
    result = compare_refs(plan, repo=repo, base=base, ref=ref, merge_base=ref == "absent")
    assert (result.verdict, type(result.error), result.total) == ("unchecked", error, None)


@pytest.mark.parametrize(
    "wrong",
    [{"cap": -1}, {"max_increase": "ten"}, {"max_item_increase": [True]}, {"ignore_below": "1"}],
    ids=str,
)
def test_a_wrong_limit_is_named_before_anything_is_priced(tmp_path, wrong):
    with pytest.raises(ValueError, match=f"^{min(wrong)}"):
        compare_refs(plan, repo=tmp_path, base="main", **wrong)
