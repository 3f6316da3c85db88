"""The pull request that adds the first thing to price."""

import json

import pytest

from kapso_cost import MissingContentWarning
from kapso_cost.compare import Change, compare_refs
from kapso_cost.estimators import DuckDB
from support import branch, commit, git

PLAN_FILE = "kapso_cost.estimators.plan_file"


@pytest.fixture
def try_(cli, repo):
    branch(repo, "first", {"platform_plan.json": {"estimated_credits": 5}})
    return lambda *args: cli("try", PLAN_FILE, "--repo", repo, *args)


@pytest.mark.parametrize(
    ("limit", "code"),
    [("--max-increase=0%", 0), ("--max-increase=5", 0), ("--max-increase=4.9", 1), ("--cap=4", 1)],
)
def test_it_costs_nothing_and_only_amounts_apply(try_, limit, code):
    result = try_("--base=main", "--ref=first", limit, "--json")
    base, head = map(json.loads, result.out.splitlines())
    assert (base["amount"], base["unit"], base["empty"], base["base"]) == (0, "credits", True, True)
    assert (head["change"], result.code, result.err) == (5, code, "")


def test_the_comment_says_so(try_):
    text = try_("--base=main", "--ref=first", "--max-increase=10%", "--markdown").out
    assert text.startswith("**Within the cost limits.** The total is 5 credits, +5 credits (new).")
    assert "- On `main`: It has nothing to price, so it costs 0" in text


@pytest.mark.parametrize("args", [[], ["--base=first"], ["--base=main"]], ids=str)
def test_any_other_ref_with_nothing_to_price_is_an_error(try_, args):
    result = try_("--ref=main", *args)
    assert (result.code, result.err.count("found nothing to price")) == (3, 1)


def test_each_ref_gets_its_own_base_when_only_one_is_empty(try_, repo):
    commit(repo, {"platform_plan.json": {"estimated_credits": 1}})
    branch(repo, "later", {"platform_plan.json": {"estimated_credits": 2}})
    refs = ("--ref=first", "--ref=later", "--base=main", "--merge-base")
    *_, first, later = map(json.loads, try_(*refs, "--max-increase=9%", "--json").out.splitlines())
    assert [(row["change"], "refused" in row) for row in (first, later)] == [(5, False), (1, True)]


@pytest.fixture
def estimator(tmp_path):
    pytest.importorskip("duckdb").connect(tmp_path / "shop.duckdb").close()
    return DuckDB(tmp_path / "shop.duckdb", files="*.sql")


def test_the_first_query_is_a_new_item_but_a_broken_base_is_not_empty(repo, estimator):
    branch(repo, "broken", {"q.sql": "SELECT * FROM absent"})
    branch(repo, "first", {"q.sql": "SELECT * FROM range(1000)"})
    result = compare_refs(estimator, repo=repo, base="main", ref="first", max_item_increase="0%")
    assert result.changes == {"q.sql": Change(result.head.estimate.amount, None)}
    assert (result.verdict, result.base.empty) == ("passed", True)
    with pytest.warns(UserWarning, match="broken has commits"):
        result = compare_refs(estimator, repo=repo, base="broken", ref="first")
    assert (result.verdict, result.base.empty) == ("unchecked", False)


def test_a_base_that_has_the_queries_in_another_place_is_not_empty(repo, estimator):
    commit(repo, {"old/q.txt": "SELECT * FROM range(1000)"})
    branch(repo, "moved", {"old/q.txt": None, "q.sql": "SELECT * FROM range(1000)"})
    result = compare_refs(estimator, repo=repo, base="main", ref="moved")
    assert result.verdict == "unchecked"
    assert "'q.sql' was moved from 'old/q.txt'" in str(result.error)


def test_nor_is_one_that_lacks_a_submodule(repo):
    git(repo, "update-index", "--add", "--cacheinfo", "160000", "1" * 40, "lib")
    git(repo, "commit", "--message", "Add a submodule")
    (repo / "lib").mkdir()
    branch(repo, "first", {"platform_plan.json": {"estimated_credits": 5}})
    with pytest.warns(MissingContentWarning):
        result = compare_refs(PLAN_FILE, repo=repo, base="main", ref="first")
    assert (result.verdict, result.base.empty) == ("unchecked", False)
    assert "- Note on `first`: The submodule lib is not on this machine" in result.markdown
