"""The host survives whatever an estimator does."""

import ctypes
import os
import signal
import subprocess
import sys
import time

import pytest

from kapso_cost import (
    EstimatorCrashedError,
    EstimatorMemoryError,
    EstimatorTimeoutError,
    estimate_in_worktree,
)
from kapso_cost.runner import progress
from support import output, plan, python, seen


def test_a_hang_that_ignores_sigterm_shows_where_it_was_stuck(repo):
    def stuck_here(context):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        ctypes.PyDLL(None).sleep(600)  # holds the GIL
        time.sleep(600)

    with pytest.raises(EstimatorTimeoutError, match="no answer within 1.5 s") as caught:
        estimate_in_worktree(stuck_here, repo=repo, timeout=1.5)
    assert "in stuck_here" in caught.value.traceback
    assert "supervisor" not in caught.value.traceback


def test_an_async_hang_shows_where_it_waited(repo):
    async def waits_here(context):
        import asyncio

        await asyncio.sleep(600)

    with pytest.raises(EstimatorTimeoutError, match="line \\d+ in waits_here"):
        estimate_in_worktree(waits_here, repo=repo, timeout=3)


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (lambda _: ctypes.string_at(0), "(?s)killed by SIGSEGV.*in <lambda>"),
        (lambda _: os._exit(0), "exit code 0"),
        (lambda _: os._exit(7), "exit code 7"),
        (lambda _: sys.exit(5), "exit code 5"),
        (lambda _: os.killpg(0, signal.SIGKILL), "killed by SIGKILL"),
    ],
)
def test_a_crash_names_its_signal_or_exit_code(repo, estimator, cause):
    with pytest.raises(EstimatorCrashedError, match=cause):
        estimate_in_worktree(estimator, repo=repo)
    assert estimate_in_worktree(plan, repo=repo).amount == 2


def test_allocating_without_bound_is_stopped(repo):
    def hog(context):
        return [b"x" * 2**20 for _ in range(8000)]

    with pytest.raises(EstimatorMemoryError, match="limit of 64 MiB"):
        estimate_in_worktree(hog, repo=repo, memory_limit=2**26)


def test_the_memory_limit_covers_subprocesses(repo):
    def delegate(context):
        subprocess.run([sys.executable, "-c", "import time; x = b'x' * 2**27; time.sleep(600)"])

    with pytest.raises(EstimatorMemoryError):
        estimate_in_worktree(delegate, repo=repo, memory_limit=2**26)


def test_a_spike_between_two_looks_is_caught(repo):
    def spike(context):
        # While the supervisor is stopped, it cannot look.
        os.kill(os.getppid(), signal.SIGSTOP)
        try:
            bytearray(b"x") * 2**27
        finally:
            os.kill(os.getppid(), signal.SIGCONT)
        return seen()

    with pytest.raises(EstimatorMemoryError):
        estimate_in_worktree(spike, repo=repo, memory_limit=2**26)


def forks_of_48_mib(own_mib):
    def estimate(context):
        shared = b"x" * (48 * 2**20)
        for _ in range(8):
            if not os.fork():
                sys.own = b"y" * (own_mib * 2**20)
                time.sleep(600)
        time.sleep(600 if own_mib else 0.3)
        return seen(size=len(shared))

    return estimate


def test_pages_that_forks_share_count_once_and_their_own_add_up(repo):
    estimate_in_worktree(forks_of_48_mib(0), repo=repo, memory_limit=2**27)
    with pytest.raises(EstimatorMemoryError):
        estimate_in_worktree(forks_of_48_mib(24), repo=repo, memory_limit=2**27)


def test_reserved_but_untouched_memory_is_free(repo):
    def reserve(context):
        import mmap

        with mmap.mmap(-1, 2**30):
            time.sleep(0.15)
        return seen()

    assert estimate_in_worktree(reserve, repo=repo, memory_limit=2**26) == seen()


def test_stdin_is_empty_and_changes_to_the_process_stay_in_it(repo):
    def meddle(context):
        before = os.environ.get("MEDDLED")
        os.chdir("/")
        os.environ["MEDDLED"] = "yes"
        return seen(stdin=sys.stdin.read(), before=before)

    cwd = os.getcwd()
    for _ in range(2):
        assert estimate_in_worktree(meddle, repo=repo).metadata == {"stdin": "", "before": None}
    assert (os.getcwd(), os.environ.get("MEDDLED")) == (cwd, None)


def test_a_fork_that_also_returns_does_not_garble_the_answer(repo):
    def forks(context):
        if pid := os.fork():
            os.waitpid(pid, 0)
        return seen(parent=bool(pid))

    assert estimate_in_worktree(forks, repo=repo).metadata == {"parent": True}


@pytest.mark.heavy
def test_printing_100_mb_leaves_the_hosts_memory_flat(repo):
    code = """
        import sys, tracemalloc, kapso_cost, support
        def chatty(context):
            for _ in range(100):
                print("x" * 2**20)
            sys.exit(print("last words"))
        kapso_cost.estimate_in_worktree(support.plan, repo=sys.argv[1])
        tracemalloc.start()
        try:
            kapso_cost.estimate_in_worktree(chatty, repo=sys.argv[1])
        except kapso_cost.EstimatorError as error:
            print(error.output[-12:].strip(), tracemalloc.get_traced_memory()[1] < 2**21)
    """
    assert output(python(code, repo)) == "last words True"


def test_a_timeout_names_the_stage_and_how_far_it_had_come(repo):
    def slow(_):
        progress.report("starting")
        progress.report("planning statements", 3, 1200)
        time.sleep(600)

    with pytest.raises(
        EstimatorTimeoutError, match="was planning statements, with 3 of 1,200 done"
    ):
        estimate_in_worktree(slow, repo=repo, timeout=1)
