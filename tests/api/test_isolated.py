import os
import sys
import time
from types import SimpleNamespace

import pytest

from kapso_cost import (
    EstimatorCrashedError,
    EstimatorRaisedError,
    EstimatorTimeoutError,
    estimate_in_worktree,
    isolated,
)
from support import files, git, plan, seen, write


@pytest.fixture
def context(repo, tmp_path):
    """As Kapso makes it: a linked worktree, and a parent that need not exist."""
    git(repo, "worktree", "add", "--detach", tmp_path / "theirs", "dear")
    node = SimpleNamespace(workspace_dir=str(tmp_path / "theirs"))
    return SimpleNamespace(
        iteration=2,
        goal="Win",
        workspace_dir=tmp_path / "theirs",
        git_ref="dear",
        parent_ref="trunk",
        node=node,
    )


def test_the_estimator_gets_our_worktree_under_the_original_names(context):
    @isolated
    def estimate(ours):
        assert ours.node.workspace_dir == str(ours.workspace_dir) != str(context.workspace_dir)
        return seen(names=[ours.git_ref, ours.parent_ref, ours.goal], amount=plan(ours).amount)

    assert estimate(context).metadata == {"names": ["dear", "trunk", "Win"], "amount": 6}


def test_the_commit_is_the_one_handed_over_even_if_the_branch_moved(context, repo):
    git(repo, "branch", "--force", "dear", "main")
    found = isolated(files, paths=["plan.json"])(context).metadata
    assert found == {"plan.json": '{"amount": 6}'}


def test_a_failure_is_loud_by_default(context):
    with pytest.raises(EstimatorCrashedError):
        isolated(lambda _: os._exit(0))(context)


@pytest.fixture(params=["from Kapso", "under our runner"])
def call(request, context, repo):
    if request.param == "from Kapso":
        return lambda estimator: estimator(context)
    return lambda estimator: estimate_in_worktree(estimator, repo=repo, ref="dear")


def test_retries_outlast_an_outage(call, tmp_path):
    def flaky(context):
        with open(tmp_path / "tries", "a") as tries:
            tries.write("x")
        assert len((tmp_path / "tries").read_text()) > 2
        return plan(context)

    with pytest.raises(EstimatorRaisedError):
        call(isolated(flaky))
    assert call(isolated(flaky, retries=3)).metadata == {}
    assert (tmp_path / "tries").read_text() == "xxx"


def test_a_fallback_is_recorded_with_its_reason(call):
    def hang(context):
        time.sleep(600)

    with pytest.raises(EstimatorTimeoutError):
        call(isolated(hang, timeout=0.1))
    estimate = call(isolated(hang, timeout=1.5, fallback="support.plan"))
    why = estimate.metadata["fallback"]
    assert (estimate.amount, why["estimator"], why["attempts"]) == (6, "support.plan", 1)
    assert "no answer within 1.5 s" in why["reason"]


def test_a_decorated_function_runs_in_one_child(call, tmp_path, monkeypatch):
    source = f"""
        import os, threading, psutil, support
        from kapso_cost import isolated
        unpicklable = threading.Lock()
        @isolated(timeout=30, env={{"RATE": "7"}})
        def estimate(context):
            with unpicklable:
                depth = [p.pid for p in psutil.Process().parents()].index({os.getpid()})
                return support.seen(depth=depth, rate=os.environ["RATE"])
    """
    write(tmp_path, {"decorated.py": source})
    monkeypatch.syspath_prepend(tmp_path)
    import decorated

    # Between the child and this process stand a supervisor and the fork server.
    # In a child of ours, the outer call's fork server and supervisor stand there too.
    assert call(decorated.estimate).metadata in [{"depth": n, "rate": "7"} for n in (2, 4)]
    del sys.modules["decorated"]


@pytest.mark.parametrize("arguments", [{"estimator": 30}, {"estimator": plan, "fallback": 5.0}])
def test_a_wrong_function_is_refused_before_the_outage(arguments):
    with pytest.raises(TypeError, match="must be a dotted name or a callable"):
        isolated(**arguments)
