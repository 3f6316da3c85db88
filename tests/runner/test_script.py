"""A child begins and ends as a script does."""

import atexit
import gzip
import logging.handlers
import multiprocessing
import os
import sys
import tempfile
import threading
import time

import pytest

from kapso_cost import (
    EstimatorPool,
    EstimatorRaisedError,
    EstimatorTimeoutError,
    estimate_in_worktree,
)
from support import alive, seen, write


@pytest.mark.parametrize("fails", [False, True])
def test_handlers_run_files_are_flushed_and_temporary_ones_removed(repo, tmp_path, scratch, fails):
    def untidy(context):
        atexit.register((tmp_path / "handler").write_text, "ran")
        sys.kept = [open(tmp_path / "plain", "w"), gzip.open(tmp_path / "zipped", "wt")]  # noqa: SIM115
        for file in sys.kept:
            file.write("written")
        sys.kept += [tempfile.TemporaryDirectory(), tempfile.NamedTemporaryFile()]  # noqa: SIM115
        held = logging.handlers.MemoryHandler(9, target=logging.FileHandler(tmp_path / "log"))
        logging.root.addHandler(held)
        logging.root.warning("logged")
        return 1 / 0 if fails else seen()

    if fails:
        with pytest.raises(EstimatorRaisedError):
            estimate_in_worktree(untidy, repo=repo)
    else:
        estimate_in_worktree(untidy, repo=repo)
    texts = [(tmp_path / name).read_text() for name in ("handler", "plain", "log")]
    assert texts == ["ran", "written", "logged\n"]
    assert gzip.decompress((tmp_path / "zipped").read_bytes()) == b"written"
    assert not list(scratch.iterdir())


def test_an_exit_handler_is_under_the_timeout(repo):
    def stuck_here():
        time.sleep(600)

    def estimate(context):
        atexit.register(stuck_here)
        return seen()

    with pytest.raises(EstimatorTimeoutError, match="(?s)exit handlers did not end.*stuck_here"):
        estimate_in_worktree(estimate, repo=repo, timeout=1.5)


def test_threads_and_workers_left_running_are_not_waited_for(repo):
    def estimate(context):
        reader = os.fdopen(os.pipe()[0])
        threading.Thread(target=reader.read).start()
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        worker.start()
        return seen(pid=worker.pid)

    assert not alive(estimate_in_worktree(estimate, repo=repo, timeout=30).metadata["pid"])


def test_what_a_preload_made_lasts_until_the_pool_closes(repo, tmp_path, monkeypatch):
    source = f"""
        import atexit, tempfile
        folder = tempfile.TemporaryDirectory(dir={str(tmp_path)!r})
        atexit.register(open, {str(tmp_path / "handler")!r}, "x")
    """
    write(tmp_path, {"cache.py": source})
    monkeypatch.syspath_prepend(tmp_path)
    with EstimatorPool(repo, preload=["cache"]) as pool:
        folder = pool.estimate(lambda _: seen(at=sys.modules["cache"].folder.name)).metadata["at"]
        assert (os.path.exists(folder), (tmp_path / "handler").exists()) == (True, False)
    assert (os.path.exists(folder), (tmp_path / "handler").exists()) == (False, True)


def test_each_child_draws_its_own_random_numbers(repo):
    def draw(context):
        return seen(draws=[sys.modules[name].random() for name in ("random", "numpy.random")])

    with EstimatorPool(repo, preload=["random", "numpy.random"]) as pool:
        draws = [number for _ in range(3) for number in pool.estimate(draw).metadata["draws"]]
    assert len(set(draws)) == 6
