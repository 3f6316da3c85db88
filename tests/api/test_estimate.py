import dataclasses
import importlib.util
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import kapso_cost
from kapso_cost import (
    CostEstimate,
    EstimatorImportError,
    EstimatorRaisedError,
    InvalidEstimateError,
    estimate_in_worktree,
)
from support import commit, git, plan, seen, write

COSTS = """
    from kapso_cost import CostEstimate
    calls = []
    def estimate(context):
        calls.append(1)
        return CostEstimate({amount} * len(calls), "credits", "why")
"""


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """A folder on the caller's path."""
    (tmp_path / "modules").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "modules")
    return tmp_path / "modules"


def test_a_ref_is_priced_and_nothing_is_left(repo, scratch):
    assert estimate_in_worktree(plan, repo=repo, ref="dear") == CostEstimate(
        6, "credits", "The plan"
    )
    assert estimate_in_worktree(plan, repo=repo / "src").amount == 2
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "name", ["pkg.costs.estimate", "pkg.costs:estimate", "./pkg/costs.py:estimate"]
)
def test_a_name_is_imported_afresh_and_in_the_child_only(repo, modules, name):
    for amount in (1, 2):
        write(modules, {"pkg/costs.py": COSTS.format(amount=amount)})
        assert estimate_in_worktree(name, repo=repo).amount == amount
    assert "pkg" not in sys.modules


def test_an_async_closure_works(repo):
    rate = 3

    async def estimate(context):
        import asyncio

        await asyncio.sleep(0)
        return CostEstimate(rate, "credits", "why")

    assert estimate_in_worktree(estimate, repo=repo).amount == 3


def test_a_candidate_cannot_set_its_own_price(repo, tmp_path, monkeypatch):
    commit(repo, {"costs.py": COSTS.format(amount=0)})
    write(tmp_path, {"costs.py": COSTS.format(amount=9)})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])

    def estimate(context):
        os.chdir(context.workspace_dir)
        import costs

        return costs.estimate(context)

    assert estimate_in_worktree(estimate, repo=repo).amount == 9


def test_the_child_has_the_current_folder_and_environment(repo, monkeypatch):
    def estimate(context):
        return seen(cwd=os.getcwd(), env=[os.environ.get(name) for name in "ABC"])

    estimate_in_worktree(estimate, repo=repo, env={"C": "earlier"})
    monkeypatch.chdir(repo / "src")
    monkeypatch.setenv("A", "late")
    monkeypatch.setenv("B", "removed")
    result = estimate_in_worktree(estimate, env={"B": None}, timeout=None, memory_limit=None)
    assert result.metadata == {"cwd": str(repo / "src"), "env": ["late", None, None]}


def test_the_context_is_frozen_and_its_node_a_snapshot(repo):
    def estimate(context):
        context.node.notes.append("child")
        with pytest.raises(dataclasses.FrozenInstanceError):
            context.goal = "other"
        assert isinstance(context.workspace_dir, Path)
        assert git(context.workspace_dir, "branch", "--show-current") == ""
        return seen(**{**vars(context), "node": context.node.notes, "workspace_dir": None})

    node = SimpleNamespace(notes=["host"])
    result = estimate_in_worktree(
        estimate, repo=repo, ref="dear", parent_ref="main", iteration=3, goal="Win", node=node
    )
    assert node.notes == ["host"]
    assert result.metadata == {
        "iteration": 3,
        "goal": "Win",
        "workspace_dir": None,
        "git_ref": "dear",
        "parent_ref": "main",
        "node": ["host", "child"],
        "commit": git(repo, "rev-parse", "dear"),
    }


def test_the_default_node_has_kapsos_fields(repo):
    def estimate(context):
        node = context.node
        assert node.workspace_dir == str(context.workspace_dir)
        return seen(fields=[node.node_id, node.branch_name, node.solution, node.score])

    result = estimate_in_worktree(estimate, repo=repo, ref="dear")
    assert result.metadata["fields"] == [0, "dear", "", None]


def test_an_estimator_written_for_kapso_runs_without_kapso(repo):
    def estimate(context):
        from kapso.execution.cost_estimator import CostEstimate
        from kapso.execution.iteration_evaluator import IterationEvaluationContext

        assert isinstance(context, IterationEvaluationContext)
        return CostEstimate(
            amount=4, unit="credits", basis="why", metadata={"ref": context.git_ref}
        )

    assert estimate_in_worktree(estimate, repo=repo).metadata == {"ref": "HEAD"}
    assert "kapso" not in sys.modules


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nowhere.estimate", "No module named 'nowhere'"),
        ("pkg.broken.estimate", "No module named 'absent_dependency'"),
        ("pkg.odd.absent", "has no attribute 'absent'"),
        ("pkg.odd.number", "it is 3, which cannot be called"),
        ("pkg.odd.two", "must take one argument, but takes (a, b)"),
        ("pkg/odd.py", "module.function"),
    ],
)
def test_what_cannot_be_loaded_is_named(repo, modules, name, cause):
    write(modules, {"pkg/broken.py": "import absent_dependency"})
    write(modules, {"pkg/odd.py": "number = 3\ndef two(a, b): pass"})
    with pytest.raises(EstimatorImportError) as caught:
        estimate_in_worktree(name, repo=repo)
    assert name in caught.value.message
    assert cause in caught.value.message


def test_a_function_from_a_module_that_no_path_leads_to_works(repo, tmp_path, monkeypatch):
    write(tmp_path, {"hidden.py": COSTS.format(amount=7)})
    spec = importlib.util.spec_from_file_location("hidden", tmp_path / "hidden.py")
    monkeypatch.setitem(sys.modules, "hidden", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert estimate_in_worktree(module.estimate, repo=repo).amount == 7


def test_a_callable_that_cannot_be_pickled_gets_the_remedy(repo):
    lock = threading.Lock()
    with pytest.raises(EstimatorImportError, match="pass its dotted name"):
        estimate_in_worktree(lambda context: lock, repo=repo)


def test_an_exception_carries_its_own_frames_and_output(repo):
    def outage(context):
        print("asking the warehouse \x1b[2J")
        raise ConnectionError("no route")

    with pytest.raises(EstimatorRaisedError, match="outage raised at 'dear': Conn") as caught:
        estimate_in_worktree(outage, repo=repo, ref="dear")
    error = caught.value
    assert (error.ref, error.output) == ("dear", "asking the warehouse \x1b[2J\n")
    assert error.traceback.count('File "') == 1
    assert "in outage" in error.traceback
    assert "\x1b" not in str(error)


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (lambda _: 2.5, "it returned 2.5"),
        (lambda _: None, "it returned None"),
        (lambda _: CostEstimate(-3, "credits", "why"), "amount must not be negative, but is -3"),
        (lambda _: CostEstimate(1, "credits"), "missing 1 required positional argument: 'basis'"),
        (lambda _: CostEstimate(1, "USD", "why"), "its unit is 'USD', but 'credits' is expected"),
        (lambda _: CostEstimate(1, "credits", "x" * 2**23), "limit of 8 MiB"),
        (lambda _: seen().model_copy(update={"amount": True}), "must be a number, not True"),
    ],
)
def test_an_invalid_estimate_names_the_value(repo, estimator, cause):
    with pytest.raises(InvalidEstimateError) as caught:
        estimate_in_worktree(estimator, repo=repo, unit="credits")
    assert cause in caught.value.message


def test_a_result_just_within_the_limits_arrives_whole(repo):
    def estimate(context):
        deep = []
        for _ in range(98):
            deep = [deep]
        return seen(text="é" * (2**22 - 1000), deep=deep)

    assert len(estimate_in_worktree(estimate, repo=repo).metadata["text"]) == 2**22 - 1000


@pytest.mark.parametrize(
    "options",
    [{"timeout": 0}, {"timeout": "1"}, {"memory_limit": True}, {"iteration": 0}, {"unit": " "},
     {"env": {"A": 1}}, {"env": {"A=": ""}}, {"paths": "plan.json"}, {"paths": ["../x"]}],
)  # fmt: skip
def test_a_bad_option_is_refused_by_name(repo, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options)).rstrip("s")):
        estimate_in_worktree(plan, repo=repo, **options)


@pytest.mark.parametrize("raised", [kapso_cost.CannotPriceError, ConnectionError, ValueError])
def test_a_caller_can_tell_the_candidates_fault_from_any_other(repo, raised):
    def estimate(context):
        raise raised("no column totl")

    with pytest.raises(kapso_cost.EstimatorRaisedError, match="no column totl") as caught:
        estimate_in_worktree(estimate, repo=repo)
    is_candidates = isinstance(caught.value, kapso_cost.CannotPriceError)
    assert is_candidates == (raised is kapso_cost.CannotPriceError)
