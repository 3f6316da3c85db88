"""A reused tree equals a fresh checkout, whatever its last borrower did."""

import contextlib
import ctypes
import errno
import hashlib
import mmap
import os
import random
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from kapso_cost import EstimatorCrashedError, EstimatorPool, UnknownRefError, estimate_in_worktree
from kapso_cost.worktree import watch
from support import commit, git, init, plan, seen, snapshot, write

NAMES = ["a", "a.b", "a0", "d/a", "d/e/f", "d/e/g", "d.x", "x", "x/y", "sp ace", "é\n", "-r"]


def random_history(folder, rng):
    """Commits in which files come and go, and turn into folders, links and executables."""
    repo = init(folder, {".gitignore": "*.log\n", "keep/kept": "kept"})
    commits = []
    for _ in range(8):
        for name in rng.sample(NAMES, 5):
            path = repo / name
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            with contextlib.suppress(OSError):
                if rng.random() < 0.15:
                    path.symlink_to("keep")
                elif rng.random() < 0.8:
                    write(repo, {name: f"{rng.random()}\n"})
                    path.chmod(rng.choice([0o644, 0o755]))
        commits.append(commit(repo, {}))
    commits.append(commit(repo, {".gitattributes": "* eol=crlf\n"}))
    return repo, commits


def edits(outside):
    """Each takes the tree, one of its files and one of its folders."""

    def same_size_and_mtime(tree, file, folder):
        before = file.stat()
        file.write_bytes(b"x" * before.st_size)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    def skip_worktree(tree, file, folder):
        git(tree, "update-index", "--skip-worktree", "--", file, check=False)
        file.write_text("hidden")

    def through_mmap(tree, file, folder):
        with file.open("r+b") as handle, mmap.mmap(handle.fileno(), 0) as memory:
            memory[0] ^= 1

    def through_hard_link(tree, file, folder):
        link = outside / os.urandom(8).hex()
        os.link(file, link)
        link.write_text("from outside")

    def folder_to_link(tree, file, folder):
        shutil.rmtree(folder)
        folder.symlink_to(outside / "precious")

    def git_state(tree, file, folder):
        for command in ("tag t", "config a.b c", "add -A", "commit -m x", "switch -c new", "stash"):
            git(tree, *command.split(), check=False)

    def killed_mid_write(tree, file, folder):
        with file.open("wb", buffering=0) as handle:
            handle.write(b"half")
            os.kill(os.getpid(), signal.SIGKILL)

    return [
        same_size_and_mtime,
        skip_worktree,
        through_mmap,
        through_hard_link,
        folder_to_link,
        git_state,
        killed_mid_write,
        lambda tree, file, folder: write(folder, {"new/deep/file": "", "ignored.log": ""}),
        lambda tree, file, folder: write(folder, {".gitattributes": "* eol=crlf"}),
        lambda tree, file, folder: file.unlink(),
        lambda tree, file, folder: file.chmod(0o400),
        lambda tree, file, folder: folder.chmod(0o700),
        lambda tree, file, folder: folder.rename(tree / "moved"),
        lambda tree, file, folder: folder.rename(outside / os.urandom(8).hex()),
        lambda tree, file, folder: git(folder, "init"),
        lambda tree, file, folder: os.mkfifo(folder / "fifo"),
        lambda tree, file, folder: (tree / ".git").write_text("broken"),
        lambda tree, file, folder: tree.chmod(0o700),
    ]


def state(tree):
    commands = (
        "ls-files --stage -v",
        "status --porcelain --ignored",
        "diff-files",
        "rev-parse HEAD",
    )
    return {
        "files": snapshot(tree, skip=[".git"]),
        "root": Path(tree).stat().st_mode,
        "git": [git(tree, *command.split()) for command in commands],
    }


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(2))
def test_a_reused_tree_equals_gits_own_fresh_checkout(tmp_path, seed):
    rng = random.Random(seed)
    repo, commits = random_history(tmp_path / "repo", rng)
    write(tmp_path, {"precious/a": "mine", "precious/e/f": "mine", "precious/kept": "mine"})
    precious = snapshot(tmp_path / "precious")
    fresh = {}
    for name in commits:
        git(tmp_path, "clone", "--no-checkout", repo, name)
        git(tmp_path / name, "checkout", "--detach", name)
        fresh[name] = state(tmp_path / name)
    refs = git(repo, "show-ref")

    def look(context):
        tree = context.workspace_dir
        assert (git(tree, "show-ref"), git(tree, "config", "a.b", check=False)) == (refs, "")
        return seen(**state(tree))

    def spoil(context):
        tree, choose = context.workspace_dir, random.Random(context.goal).choice
        for edit in context.node:
            paths = [path for path in sorted(tree.rglob("[!.]*")) if path == path.resolve()]
            with contextlib.suppress(OSError, ValueError, IndexError):
                file = choose([path for path in paths if path.is_file()])
                edit(tree, file, choose([path for path in paths if path.is_dir()]))
        return seen()

    kinds = edits(tmp_path)
    with EstimatorPool(repo) as pool:
        for edit in kinds:
            ref, chosen = rng.choice(commits), [edit, *rng.sample(kinds, rng.randrange(2))]
            with contextlib.suppress(EstimatorCrashedError):
                pool.estimate(spoil, ref=ref, goal=str(rng.random()), node=chosen)
            ref = rng.choice([ref, rng.choice(commits)])
            assert pool.estimate(look, ref=ref).metadata == fresh[ref], chosen
    assert snapshot(tmp_path / "precious") == precious


def test_unchanged_files_are_reused_under_a_path_that_lasts_one_call(repo):
    def look(context):
        write(context.workspace_dir, {"litter": ""})
        git(context.workspace_dir, "fsck")
        written = (context.workspace_dir / "src/job.py").stat().st_ctime_ns
        return seen(path=str(context.workspace_dir), written=written)

    with EstimatorPool(repo) as pool:
        first, second = (pool.estimate(look, ref=ref).metadata for ref in ("main", "dear"))
        assert first["written"] == second["written"]
        assert first["path"] != second["path"]
        assert not os.path.exists(first["path"])
        assert not os.path.exists(second["path"])


@pytest.mark.parametrize("levels", range(3))
def test_the_pool_outlives_the_removal_of_its_folders(repo, levels):
    def destroy(context):
        shutil.rmtree([context.workspace_dir, *context.workspace_dir.parents][levels])
        return seen()

    with EstimatorPool(repo) as pool:
        pool.estimate(destroy)
        assert pool.estimate("support.plan").amount == 2


def test_more_changes_than_the_kernel_reports_discard_the_tree(repo):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())

    def flood(context):
        for _ in range(limit // 2):
            os.utime(context.workspace_dir / "src/job.py")
        write(context.workspace_dir, {"plan.json": {"amount": 0}})
        return seen()

    with EstimatorPool(repo) as pool:
        pool.estimate(flood)
        assert pool.estimate("support.plan").amount == 2


def test_when_inotify_is_used_up_the_pool_says_so_once_and_goes_on(repo, monkeypatch):
    def no_more(*_):
        ctypes.set_errno(errno.ENOSPC)
        return -1

    monkeypatch.setattr(watch._libc, "inotify_add_watch", no_more)
    with EstimatorPool(repo) as pool, pytest.warns(RuntimeWarning, match="inotify") as caught:
        assert [pool.estimate(plan, ref=ref).amount for ref in ("main", "dear")] == [2, 6]
    assert len(caught) == 1


def test_a_pool_sees_history_that_changed_after_its_last_call(repo, tmp_path):
    def parent(context):
        return seen(is_root=context.parent_ref == context.commit, amount=plan(context).amount)

    commit(repo, {"plan.json": {"amount": 3}})
    git(tmp_path, "clone", "--depth=1", repo.as_uri(), "copy")
    with EstimatorPool(copy := tmp_path / "copy") as pool:
        assert pool.estimate(parent).metadata == {"is_root": True, "amount": 3}
        git(copy, "fetch", "--unshallow")
        assert pool.estimate(parent).metadata == {"is_root": False, "amount": 3}
        dropped = commit(copy, {"plan.json": {"amount": 4}})
        git(copy, "gc")
        assert pool.estimate(parent).metadata == {"is_root": False, "amount": 4}
        git(copy, "reset", "--hard", "HEAD~1")
        git(copy, "reflog", "expire", "--expire=now", "--all")
        git(copy, "gc", "--prune=now")
        with pytest.raises(UnknownRefError):
            pool.estimate(parent, ref=dropped)
        assert pool.estimate(parent).metadata == {"is_root": False, "amount": 3}


def test_a_pool_outlives_its_gits_and_leaves_none(repo):
    def gits():
        return [each for each in psutil.Process().children() if each.name() == "git"]

    others = gits()
    with EstimatorPool(repo) as pool:
        for _ in range(2):
            assert [pool.estimate(plan, ref=ref).amount for ref in ("main", "dear")] == [2, 6]
            ours = [each for each in gits() if each not in others]
            assert len(ours) == 3
            for each in ours:
                each.kill()
        assert pool.estimate(plan).amount == 2
    assert set(gits()) <= set(others)


@pytest.mark.parametrize(
    ("attributes", "size", "starts_git"),
    [
        ("", 0, False),
        ("* -text", 70_000, False),
        ("* text=auto eol=crlf", 9, False),
        ("*.txt ident working-tree-encoding=UTF-16LE-BOM", 9, False),
        ("", 2**21, True),
    ],
)
def test_files_rewritten_without_a_checkout_are_as_git_writes_them(
    tmp_path, monkeypatch, attributes, size, starts_git
):
    def version(number):
        text = f"$Id$\né {number}\n" + "x" * size if size or number == 0 else ""
        content = text.encode("utf-16" if "UTF-16" in attributes else "utf-8")
        return dict.fromkeys(["d/a b.txt", "d/e/run.txt"], content)

    def look(context):
        status = git(context.workspace_dir, "diff-files", "--name-only")
        found = repr(sorted(snapshot(context.workspace_dir, skip=[".git"]).items()))
        return seen(files=hashlib.sha256(found.encode()).hexdigest(), status=status)

    repo = init(tmp_path / "repo", {"d/.gitattributes": attributes, **version(0)})
    (repo / "d/e/run.txt").chmod(0o755)
    commits = [commit(repo, version(number)) for number in range(3)]
    fresh = [estimate_in_worktree(look, repo=repo, ref=each) for each in commits]
    with EstimatorPool(repo) as pool:
        pool.estimate(look)
        monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
        assert [pool.estimate(look, ref=each) for each in commits] == fresh
    assert ("checkout-index" in (tmp_path / "trace").read_text()) == starts_git
