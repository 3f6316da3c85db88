"""With `writable`, the kernel keeps a child's writes to its own folders and those named."""

import multiprocessing
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from kapso_cost import (
    ConfigError,
    EstimatorPool,
    EstimatorRaisedError,
    estimate_in_worktree,
    isolated,
)
from kapso_cost.runner import landlock
from support import commit, git, init, plan, seen, snapshot, write

needs_landlock = pytest.mark.skipif(not landlock.is_supported(), reason="needs Landlock 3")

WRITES = {
    "create": lambda folder, _: (folder / "new").touch(),
    "append": lambda folder, _: (folder / "file").open("a").close(),
    "truncate": lambda folder, _: os.truncate(folder / "file", 0),
    "unlink": lambda folder, _: (folder / "other").unlink(),
    "mkdir": lambda folder, _: (folder / "made").mkdir(),
    "rmtree": lambda folder, _: shutil.rmtree(folder / "full"),
    "rmdir": lambda folder, _: (folder / "empty").rmdir(),
    "symlink": lambda folder, _: (folder / "link").symlink_to("file"),
    "fifo": lambda folder, _: os.mkfifo(folder / "fifo"),
    "hard link": lambda folder, tree: os.link(folder / "file", tree / "linked"),
    "move in": lambda folder, tree: os.rename(tree / "plan.json", folder / "moved"),
    "move out": lambda folder, tree: os.rename(folder / "third", tree / "taken"),
    "subprocess": lambda folder, _: subprocess.check_call(["touch", folder / "touched"]),
}


@pytest.fixture
def outside(tmp_path):
    write(tmp_path / "outside", dict.fromkeys(["file", "other", "third", "full/file"], "kept"))
    (tmp_path / "outside/empty").mkdir()
    return tmp_path / "outside"


def writing_to(folder):
    writes = dict(WRITES)

    def estimate(context):
        done = []
        for name, action in writes.items():
            try:
                action(folder, context.workspace_dir)
                done.append(name)
            except (OSError, subprocess.CalledProcessError):
                pass
        return seen(done=done)

    return estimate


@needs_landlock
@pytest.mark.parametrize(
    ("outer", "inner"), [([], "no inner call"), ([], None), (None, []), ([], "outside")]
)
def test_no_write_reaches_outside(repo, outside, scratch, outer, inner):
    estimator, before = writing_to(outside), snapshot(outside)
    if inner != "no inner call":
        estimator = isolated(estimator, writable=[outside] if inner == "outside" else inner)
    assert estimate_in_worktree(estimator, repo=repo, writable=outer).metadata == {"done": []}
    assert snapshot(outside) == before
    assert not list(scratch.iterdir())


@needs_landlock
@pytest.mark.parametrize("writable", [None, ["outside"]])
def test_every_write_works_unconfined_and_in_a_writable_folder(
    repo, outside, writable, monkeypatch
):
    monkeypatch.chdir(outside.parent)
    found = estimate_in_worktree(writing_to(outside), repo=repo, writable=writable)
    assert found.metadata == {"done": list(WRITES)}


@needs_landlock
def test_a_writable_file_opens_nothing_beside_it(repo, outside):
    found = estimate_in_worktree(writing_to(outside), repo=repo, writable=[outside / "file"])
    assert found.metadata == {"done": ["append", "truncate"]}


@needs_landlock
def test_each_call_of_a_pool_has_its_own_rules(repo, outside):
    def append(context):
        (context.workspace_dir / "plan.json").write_text("spoilt")
        with open(outside / "file", "a") as file:
            return seen(written=file.write("!"))

    def descriptors():
        return sum(each.num_fds() for each in [*psutil.Process().children(), psutil.Process()])

    with EstimatorPool(repo) as pool:
        pool.estimate(append, writable=[outside])
        with pytest.raises(EstimatorRaisedError, match=r"outside/file'. It was .* `--writable`"):
            pool.estimate(append, writable=[])
        pool.estimate(append)
        assert pool.estimate(plan, writable=[]).amount == 2
        before = descriptors()
        for _ in range(10):
            pool.estimate(plan, writable=[])
        assert descriptors() < before + 10
    assert (outside / "file").read_text() == "kept!!"


@needs_landlock
@pytest.mark.parametrize("wrap", [lambda function: function, isolated], ids=["plain", "nested"])
def test_git_devices_locks_and_temporary_files_work(wrap, scratch):
    def busy(context):
        commit(context.workspace_dir, {"deep/new": ""})
        git(context.workspace_dir, "tag", "made")
        subprocess.check_call("echo >/dev/null; echo >/dev/stderr; mktemp", shell=True)
        with multiprocessing.Lock(), tempfile.NamedTemporaryFile(delete=False) as file:
            return seen(folder=os.path.dirname(file.name), variable=os.environ["TMPDIR"])

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # the tests' own may be in /dev/shm
        repo = init(Path(folder, "repo"), {})
        found = estimate_in_worktree(wrap(busy), repo=repo, writable=[]).metadata
    assert found["folder"] == found["variable"] != str(scratch)
    assert not os.path.exists(found["folder"])


@needs_landlock
def test_a_repository_in_shared_memory_is_kept_safe_too():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        repo = init(Path(folder, "repo"), {"costs.py": ""})
        with pytest.raises(EstimatorRaisedError, match="It was confined"):
            estimate_in_worktree(lambda _: (repo / "costs.py").unlink(), repo=repo, writable=[])


@needs_landlock
def test_another_failure_gets_no_hint(repo):
    with pytest.raises(EstimatorRaisedError, match="by zero") as caught:
        estimate_in_worktree(lambda _: 1 / 0, repo=repo, writable=[])
    assert "confined" not in caught.value.message


@pytest.mark.parametrize(("version", "found"), [(0, "has none"), (2, "has only version 2")])
def test_a_kernel_that_cannot_confine_is_an_error(repo, monkeypatch, version, found):
    monkeypatch.setattr(landlock, "_version", lambda: version)
    with pytest.raises(ConfigError, match=found):
        isolated(plan, writable=[], fallback=plan)
    with pytest.raises(ConfigError, match=found):
        estimate_in_worktree(plan, repo=repo, writable=[])
    assert estimate_in_worktree(plan, repo=repo).amount == 2


@needs_landlock
@pytest.mark.parametrize(
    ("writable", "error", "message"),
    [
        ("cache", TypeError, r"writable=\['cache'\]"),
        (True, TypeError, r"\[\] for none"),
        ([""], ValueError, "is empty"),
        (["absent"], ConfigError, "absent writable: No such file or directory; create it first"),
    ],
)
def test_a_wrong_path_is_named(repo, scratch, writable, error, message):
    with pytest.raises(error, match=message):
        estimate_in_worktree(plan, repo=repo, writable=writable)
    assert not list(scratch.iterdir())


@needs_landlock
def test_the_flags_and_settings(cli, repo, monkeypatch):
    source = """
        import support
        def estimate(context):
            open("cache/file", "w").close()
            return support.plan(context)
    """
    write(repo, {"caching.py": source, "cache/file": "", "src/cache/file": ""})
    write(repo, {"kapso-cost.toml": 'estimator = "caching.estimate"\n'})
    monkeypatch.chdir(repo)
    denied = cli("try", "--confine")
    assert (denied.code, "--writable" in denied.err) == (3, True)
    assert cli("try", "--writable=cache").code == 0
    monkeypatch.chdir(repo / "src")
    assert cli("try", "--writable=cache").code == 3
    write(repo, {"kapso-cost.toml": 'estimator = "caching.estimate"\ntry.writable = ["src"]\n'})
    monkeypatch.chdir(repo)
    assert [cli("try").code, cli("try", "--no-confine").code] == [3, 0]
    assert cli("try", "--no-confine", "--writable=cache").code == 2


def with_a_manager(_):
    with multiprocessing.Manager() as manager:
        return seen(shared=list(manager.list([1])), folder=os.path.realpath(os.environ["TMPDIR"]))


@needs_landlock
@pytest.mark.parametrize("length", [28, 60, 75])
def test_a_socket_that_fits_in_tmpdir_still_fits_when_confined(monkeypatch, length):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        repo = init(Path(folder, "repo"), {})
        (temporary := Path(f"{folder}/".ljust(length, "t"))).mkdir()
        monkeypatch.setenv("TMPDIR", str(temporary))
        monkeypatch.setattr(tempfile, "tempdir", None)
        found = estimate_in_worktree(isolated(with_a_manager, writable=[]), repo=repo, writable=[])
        assert found.metadata["shared"] == [1]
        assert Path(found.metadata["folder"]).parent == temporary
        assert not list(temporary.iterdir())
