"""No process or folder outlives its call."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from kapso_cost import EstimatorCrashedError, estimate_in_worktree
from support import alive, output, plan, python, seen, wait_for_text, wait_until

# Leaves an orphan in a new session, and notes its own pid, the orphan's and its supervisor's.
HANGING_HOST = """
    import os, subprocess, sys, time, kapso_cost
    repo, note, entry = sys.argv[1:]
    def hang(context):
        script = "trap '' TERM; sleep 600 >/dev/null 2>&1 & echo $!"
        orphan = subprocess.check_output(["sh", "-c", script], start_new_session=True)
        with open(note, "w") as file:
            file.write(f"{os.getpid()} {int(orphan)}")
        time.sleep(600)
    try:
        if entry == "many":
            with kapso_cost.EstimatorPool(repo) as pool:
                pool.estimate_many(hang, ["main", "dear"], timeout=None)
        kapso_cost.estimate_in_worktree(hang, repo=repo, timeout=None)
    except KeyboardInterrupt:
        print([os.path.exists(f"/proc/{pid}") for pid in open(note).read().split()])
"""


def test_a_grandchild_in_a_new_session_is_gone_on_return(repo):
    def daemonize(context):
        script = "trap '' TERM; sleep 600 >/dev/null 2>&1 & echo $!"
        return seen(pid=int(subprocess.check_output(["sh", "-c", script], start_new_session=True)))

    assert not psutil.pid_exists(estimate_in_worktree(daemonize, repo=repo).metadata["pid"])


@pytest.mark.parametrize("entry", ["one", "many"])
def test_ctrl_c_ends_everything_before_it_is_raised(repo, tmp_path, scratch, entry):
    host = python(HANGING_HOST, repo, tmp_path / "pids", entry, start_new_session=True)
    wait_for_text(tmp_path / "pids")
    os.killpg(host.pid, signal.SIGINT)
    assert output(host) == "[False, False]"
    assert not list(scratch.iterdir())


def test_a_killed_host_is_cleaned_up_and_a_live_one_is_not_touched(repo, tmp_path, scratch):
    (scratch / "kapso-cost-main").mkdir()  # somebody's clone
    with python(HANGING_HOST, repo, tmp_path / "pids", "one") as host:
        pids = wait_for_text(tmp_path / "pids").split()
        pids += [process.pid for process in psutil.Process(host.pid).children(recursive=True)]
        estimate_in_worktree(plan, repo=repo)
        assert len(list(scratch.glob("*/*/tree/plan.json"))) == 1
        host.kill()
    wait_until(lambda: not any(map(alive, pids)))
    estimate_in_worktree(plan, repo=repo)
    assert [path.name for path in scratch.iterdir()] == ["kapso-cost-main"]


def test_a_fork_of_the_host_does_not_keep_its_estimator_alive(repo, tmp_path):
    forks = """
    import os, sys, threading, time, support, pathlib
    def fork():
        support.wait_for_text(pathlib.Path(sys.argv[2]))
        print(os.fork() or time.sleep(600), flush=True)
    threading.Thread(target=fork).start()
    """
    with python(forks + HANGING_HOST, repo, tmp_path / "pids", "one") as host:
        fork = int(host.stdout.readline())
        host.kill()
    try:
        wait_until(lambda: not any(map(alive, (tmp_path / "pids").read_text().split())))
    finally:
        os.kill(fork, signal.SIGKILL)


def test_an_estimator_that_kills_its_supervisor_is_still_ended(repo, tmp_path):
    def patricide(context):
        (tmp_path / "pid").write_text(str(os.getpid()))
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)

    with pytest.raises(EstimatorCrashedError, match="supervising process was killed"):
        estimate_in_worktree(patricide, repo=repo)
    assert not alive((tmp_path / "pid").read_text())
    assert estimate_in_worktree(plan, repo=repo).amount == 2
