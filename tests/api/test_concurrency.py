import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kapso_cost import estimate_in_worktree
from kapso_cost.runner import landlock
from support import branch, output, plan, python, snapshot, wait_until, write

pytestmark = pytest.mark.heavy


@pytest.fixture
def eight(repo):
    for number in range(8):
        branch(repo, f"b{number}", {"plan.json": {"amount": number}})
    return repo


def test_8_threads_by_25_calls_leak_nothing(eight, scratch):
    def work(number):
        return {estimate_in_worktree(plan, repo=eight, ref=f"b{number}").amount for _ in range(25)}

    def resources():
        gc.collect()
        servers = psutil.Process().children()
        supervisors = [each for server in servers for each in server.children()]
        wait_until(lambda: all(len(each.children()) == 1 for each in supervisors))  # the spare
        return psutil.Process().num_fds(), {*servers, *supervisors}

    estimate_in_worktree(plan, repo=eight)
    before = resources()
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [{number} for number in range(8)]
    assert resources() == before
    assert not list(scratch.iterdir())


def test_8_daemonic_workers_by_25_calls_forked_from_a_host_in_use(eight, scratch):
    code = """
        import multiprocessing, sys, support
        from kapso_cost import estimate_in_worktree
        def work(n):
            assert multiprocessing.current_process().daemon
            call = lambda: estimate_in_worktree(support.plan, repo=sys.argv[1], ref=f"b{n}")
            return {call().amount for _ in range(25)}
        estimate_in_worktree(support.plan, repo=sys.argv[1])
        with multiprocessing.get_context("fork").Pool(8) as workers:
            print(workers.map(work, range(8), chunksize=1))
        print(estimate_in_worktree(support.plan, repo=sys.argv[1]).amount)
    """
    before = snapshot(eight)
    assert output(python(code, eight)) == f"{[{float(n)} for n in range(8)]}\n2.0"
    assert snapshot(eight) == before
    assert not list(scratch.iterdir())


def test_a_script_needs_no_main_guard(repo, tmp_path):
    script = """
        from kapso_cost import CostEstimate, estimate_in_worktree
        print("once")
        def estimate(context):
            return CostEstimate(5, "credits", "why")
        print(estimate_in_worktree(estimate).amount)
    """
    write(tmp_path, {"script.py": script})
    command = [sys.executable, "-X", "dev", tmp_path / "script.py"]
    done = subprocess.run(command, cwd=repo, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("once\n5.0\n", "")


def test_estimates_and_errors_cross_a_dask_cluster(repo):
    code = """
        import sys, support
        from distributed import Client
        from kapso_cost import estimate_in_worktree
        options = dict(n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1")
        with Client(**options) as client:
            def submit(estimator, ref, **more):
                where = dict(repo=sys.argv[1], ref=ref, **more)
                return client.submit(estimate_in_worktree, estimator, **where, pure=False)
            print(submit("support.plan", "dear").result().amount)
            print(type(submit("support.plan", "absent").exception()).__name__)
            error = submit(lambda context: 1 / 0, "main").exception()
            print(type(error).__name__, error.ref, "ZeroDivisionError" in error.traceback)
            stray = lambda context, file=sys.argv[1] + "/plan.json": open(file, "w")
            print(submit(stray, "main", writable=[]).exception())
    """
    *lines, confined = output(python(code, repo)).split("\n", 3)
    assert lines == ["6.0", "UnknownRefError", "EstimatorRaisedError main True"]
    assert ("It was confined" if landlock.is_supported() else "needs Landlock") in confined
