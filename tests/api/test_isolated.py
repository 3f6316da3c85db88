import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from kapso_cost import (
    CannotPriceError,
    CostEstimate,
    EstimatorCrashedError,
    EstimatorMemoryError,
    EstimatorRaisedError,
    EstimatorTimeoutError,
    InvalidEstimateError,
    estimate_in_worktree,
    isolated,
)
from support import alive, files, git, plan, seen, write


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


def typo(context):
    raise CannotPriceError("a.sql: no column named amont")


def test_a_candidate_at_fault_is_refused_at_once_and_an_outage_is_not(call, tmp_path):
    def counted(context):
        with open(tmp_path / "tries", "a") as tries:
            tries.write("x")
        raise CannotPriceError("a.sql: no column named amont")

    refusal = call(isolated(counted, refuse_at=5.5, retries=3, fallback=plan))
    assert (refusal.amount, refusal.unit, (tmp_path / "tries").read_text()) == (5.5, "credits", "x")
    assert refusal.basis.endswith("a.sql: no column named amont")
    assert call(isolated(lambda _: 1 / 0, refuse_at=5.5, fallback=plan)).amount == 6
    with pytest.raises(EstimatorRaisedError, match="by zero"):
        call(isolated(lambda _: 1 / 0, refuse_at=5.5))


def test_a_fallback_may_find_the_candidate_at_fault(context):
    assert isolated(lambda _: 1 / 0, refuse_at=5.5, fallback=typo)(context).amount == 5.5


def test_without_refuse_at_the_fallback_answers_with_a_warning(context):
    with pytest.warns(RuntimeWarning, match="'dear' has a fault and cannot be priced.*refuse_at"):
        assert isolated(typo, fallback=plan)(context).amount == 6
    with pytest.raises(CannotPriceError):
        isolated(typo)(context)


def test_a_refusal_has_the_unit_that_is_given_declared_or_last_seen(context):
    class Declaring:
        unit = "GiB"

        def __call__(self, context):
            raise CannotPriceError("typo")

    def second_fails(context):
        return CostEstimate(1, "USD", "why") if context.iteration == 2 else Declaring()(context)

    assert isolated(Declaring(), refuse_at=9)(context).unit == "GiB"
    assert isolated(Declaring(), refuse_at=9, unit="rows")(context).unit == "rows"
    estimate = isolated(second_fails, refuse_at=9)
    assert estimate(context).amount == 1
    context.iteration = 3
    assert (estimate(context).amount, estimate(context).unit) == (9, "USD")


@pytest.mark.parametrize("amount", [0, -1, float("inf"), True, "5"])
def test_refuse_at_must_be_an_amount_that_a_cap_can_refuse(amount):
    with pytest.raises(ValueError, match="refuse_at must"):
        isolated(plan, refuse_at=amount)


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


@pytest.mark.parametrize(
    ("estimator", "limits", "error"),
    [
        (lambda _: time.sleep(600), {"timeout": 0.1}, EstimatorTimeoutError),
        (lambda _: os.abort(), {}, EstimatorCrashedError),
        (lambda _: (b"x" * 2**28, time.sleep(600)), {"memory_limit": 2**26}, EstimatorMemoryError),
        (lambda _: 3, {}, InvalidEstimateError),
    ],
    ids=["time", "crash", "memory", "invalid"],
)
def test_a_failure_keeps_its_class_and_reaches_the_fallback(call, estimator, limits, error):
    with pytest.raises(error):
        call(isolated(estimator, **limits))
    rescued = call(isolated(estimator, fallback=plan, **{**limits, "timeout": 1}))
    assert (rescued.amount, rescued.metadata["fallback"]["error"]) == (6, error.__name__)


def test_env_and_paths_hold_for_one_call_in_any_thread(call):
    def look(context):
        return seen(rate=os.environ.get("RATE"), files=sorted(files(context).metadata))

    def both(context):
        with ThreadPoolExecutor() as threads:
            narrow = isolated(look, env={"RATE": "7"}, paths=["plan.json"])
            first = threads.submit(narrow, context).result().metadata
        return seen(first=first, second=isolated(look)(context).metadata)

    assert call(both).metadata == {
        "first": {"rate": "7", "files": ["plan.json"]},
        "second": {"rate": None, "files": ["plan.json", "src/job.py"]},
    }


@pytest.mark.parametrize("inner_hangs", [True, False])
def test_an_outer_timeout_holds_and_leaves_nothing(repo, tmp_path, scratch, inner_hangs):
    def inner(context):
        (tmp_path / "pid").write_text(str(os.getpid()))
        return time.sleep(600) if inner_hangs else seen()

    def outer(context):
        isolated(inner, timeout=500)(context)
        time.sleep(600)

    with pytest.raises(EstimatorTimeoutError, match="within 2 s") as caught:
        estimate_in_worktree(outer, repo=repo, timeout=2)
    assert f"in {'inner' if inner_hangs else 'outer'}" in caught.value.traceback
    assert not alive((tmp_path / "pid").read_text())
    assert not list(scratch.iterdir())


def test_outer_paths_and_uncommitted_changes_carry_into_an_inner_call(repo):
    write(repo, {"plan.json": "edited"})
    found = estimate_in_worktree(isolated(files), repo=repo, paths=["plan.json"], uncommitted=True)
    assert found.metadata == {"plan.json": "edited"}
