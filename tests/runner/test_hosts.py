"""Hosts and Pythons that are not like the tests' own."""

import importlib.util
import re
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest

from kapso_cost.runner import memory
from support import alive, branch, git, output, python, wait_for_text, wait_until, write

USES_EVERYTHING = """
    import subprocess, sys, kapso_cost, support
    def untidy(context):
        subprocess.Popen(["sleep", "600"])
        return support.plan(context)
    amounts = [kapso_cost.estimate_in_worktree(untidy, repo=sys.argv[1]).amount]
    with kapso_cost.EstimatorPool(sys.argv[1], preload=["json"]) as pool:
        amounts += [each.amount for each in pool.estimate_many(untidy, ["dear", "main"], jobs=2)]
    print(amounts)
"""


@pytest.mark.skipif(not importlib.util.find_spec("gevent"), reason="needs gevent")
def test_a_host_patched_by_gevent(repo):
    patch = "\n    from gevent import monkey; monkey.patch_all()"
    assert output(python(patch + USES_EVERYTHING, repo)) == "[2.0, 6.0, 2.0]"


def test_a_python_without_waitid(repo, tmp_path):
    write(tmp_path, {"site/sitecustomize.py": "import os; del os.waitid"})
    site = f"\n    import os; os.environ['PYTHONPATH'] += ':{tmp_path}/site'; del os.waitid"
    assert output(python(site + USES_EVERYTHING, repo)) == "[2.0, 6.0, 2.0]"


@pytest.mark.parametrize(("platform", "size"), [("linux", 3072), ("darwin", 3)])
def test_peak_memory_is_in_the_platforms_unit(monkeypatch, platform, size):
    monkeypatch.setattr(sys, "platform", platform)
    assert memory.peak(SimpleNamespace(ru_maxrss=3)) == size


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_every_process_at_once_leaves_none(repo, tmp_path, number):
    code = """
        import os, signal, sys, time, pathlib, kapso_cost
        def stubborn(context, note=sys.argv[2]):
            for number in signal.SIGTERM, signal.SIGHUP:
                assert signal.signal(number, signal.SIG_IGN) == signal.SIG_DFL
            pathlib.Path(note).write_text("started")
            time.sleep(600)
        kapso_cost.estimate_in_worktree(stubborn, repo=sys.argv[1], timeout=None)
    """
    with python(code, repo, tmp_path / "note") as host:
        wait_for_text(tmp_path / "note")
        family = [*psutil.Process(host.pid).children(recursive=True), psutil.Process(host.pid)]
        for process in family:
            process.send_signal(number)
    wait_until(lambda: not any(alive(process.pid) for process in family))


def test_a_host_that_ignores_sigchld_still_hears_of_gits_failures(repo):
    code = """
    import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    import kapso_cost, support, sys
    try:
        kapso_cost.estimate_in_worktree(support.plan, repo=sys.argv[1], ref="broken")
    except kapso_cost.WorktreeError as error:
        print(error)
    """
    branch(repo, "broken", {"lost.txt": "lost"})
    blob = git(repo, "rev-parse", "broken:lost.txt")
    (repo / ".git/objects" / blob[:2] / blob[2:]).unlink()
    *error, amounts = output(python(code + USES_EVERYTHING, repo)).splitlines()
    assert re.search("cannot check out 'broken'.*lost.txt", error[0])
    assert amounts == "[2.0, 6.0, 2.0]"


@pytest.mark.heavy
@pytest.mark.parametrize("closed", ["0", "1", "0, 1, 2"])
def test_a_host_without_standard_streams(repo, tmp_path, closed):
    start = f"""
    import os, sys
    sys.stdout = open({str(tmp_path / "printed")!r}, "w")
    for descriptor in [{closed}]:
        os.close(descriptor)"""
    output(python(start + USES_EVERYTHING, repo))
    assert (tmp_path / "printed").read_text() == "[2.0, 6.0, 2.0]\n"
