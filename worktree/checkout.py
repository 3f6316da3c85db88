"""Bringing a folder's files to a commit, by writing only what differs."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree import lfs, submodules
from kapso_cost.worktree.batch import Batches
from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.index import Index
from kapso_cost.worktree.pathspecs import pathspecs, submodules_above
from kapso_cost.worktree.private import create_git_dir
from kapso_cost.worktree.refs import Pinned, RefState
from kapso_cost.worktree.rewrite import rewrite
from kapso_cost.worktree.scratch import remove

_ABSENT = b"000000"
_IN_PARALLEL = ("-c", "checkout.workers=0", "-c", "checkout.thresholdForParallelism=500")
_DIFF = ("diff-tree", "-r", "--no-renames", "--ignore-submodules=none")


class Stale(Exception):
    """The files cannot be patched into what a first checkout would give."""


class Checkout:
    """Tracks what we last checked out in a folder, and moves that to another commit."""

    def __init__(self, object_format: str, paths: tuple[str, ...] | None = None) -> None:
        self.batches = Batches()  # the long-running git processes for this folder
        self._paths = paths
        self._commit = self._empty = hashlib.new(object_format, b"tree 0\0").hexdigest()
        self._links: list[str] = []
        self.index = Index(object_format)
        self.missing: dict[bytes, str] = {}  # path: "submodule", "LFS file" or "git-annex file"
        self.filter_failure = ""  # git goes on without a filter that is not `required`

    def move_to(
        self, git: Git, git_dir: Path, pinned: Pinned, touched: Iterable[bytes] = ()
    ) -> list[bytes]:
        """Check a commit out, and undo whatever happened at `touched`. Returns what it wrote."""
        if self.filter_failure:
            raise Stale
        self._repository, commit = pinned.repository, pinned.commit
        # A git that is kept running works in the user's repository, where it may fetch nothing.
        self._quick = bool(self._repository.batches) and not self._repository.is_partial
        if self._commit == self._empty and self._paths is None:
            self._commit = commit
            return self._write(git, git_dir, "read-tree", "--reset", "-u", commit)
        changes = self._changes(git, commit, pinned.state)
        if self.index.paths and any(path.endswith(b".gitattributes") for path in changes):
            raise Stale  # files that did not change may now be converted differently
        # Content that was missing may have been fetched since.
        dirty = {self._entry_at(path) for path in (*touched, *self.missing)}
        wanted = {p: self.index.blob(p) for path in dirty for p in self.index.under(path)}
        wanted |= changes
        # Sorted, so that a symlink which replaced a folder is removed before any path under it.
        for path in sorted(dirty | {path for path in changes if path in self.index}):
            _remove_with_empty_folders(git.cwd, path)
        for path in [path for path, blob in wanted.items() if blob.startswith(_ABSENT)]:
            self.index.discard(path)
            del wanted[path]
        self._commit, self.missing = commit, {}
        if not wanted:
            return []
        known = self.index.with_content(wanted)  # git must vet a path that it has not seen
        if known and self._quick and rewrite(self.batches, git.cwd, pinned, known):
            return self._complete(git, git_dir, known)
        listing = b"".join(b"%s\t%s\0" % (blob, path) for path, blob in wanted.items())
        git("update-index", "-z", "--index-info", stdin=listing)
        written = self._write(git, git_dir, "checkout-index", "-afu")
        if refused := wanted.keys() - written:
            raise WorktreeError(f"git refuses to check out the path {os.fsdecode(min(refused))!r}")
        return written

    def _changes(self, git: Git, commit: str, state: RefState) -> dict[bytes, bytes]:
        """The new mode and object id of each path that differs."""
        if commit == self._commit:
            return {}
        if self._paths is None:
            return self._quick_diff(commit, state) or self._diff(git, commit, [])
        specs = pathspecs(self._paths)
        changes = self._diff(git, commit, specs)
        if b".gitmodules" in changes or b".gitmodules" in self.index:
            links = submodules_above(git, commit, self._paths)
            if self.index.paths and links != self._links:
                raise Stale
            self._links = links
            changes |= self._diff(git, commit, links) if links else {}
        return changes

    def _diff(self, git: Git, commit: str, specs: list[str]) -> dict[bytes, bytes]:
        between = (self._commit, commit, "--", *specs)
        if self._repository.is_partial:
            git(*_DIFF, "--shortstat", *between)  # fetches in one request; checkout takes one each
        return _parse_diff(git(*_DIFF, "-z", *between))

    def _quick_diff(self, commit: str, state: RefState) -> dict[bytes, bytes]:
        """Ask a running git what differs from `commit`. Empty when there is no quick answer."""
        if not self._quick:
            return {}
        args, line = (*_DIFF, "-z", "--no-commit-id", "--stdin"), f"{commit} {self._commit}\n"
        return _parse_diff(self._repository.ask(args, line.encode(), state) or b"")

    def _entry_at(self, path: bytes) -> bytes:
        """The submodule that `path` lies in, or else `path`."""
        return next((folder for folder in _folders(path) if folder in self.index), path)

    def _write(self, git: Git, git_dir: Path, *command: str) -> list[bytes]:
        """Run a command that checks out all of git's index."""
        with git.start(*_IN_PARALLEL, *lfs.FILTER_OFF, *command) as run:
            run.finish()
        self.filter_failure = "".join(re.findall(".*external filter.*", run.stderr)[-1:])
        fresh = Index(self._repository.object_format, (git_dir / "index").read_bytes())
        return self._complete(git, git_dir, fresh)

    def _complete(self, git: Git, git_dir: Path, fresh: Index) -> list[bytes]:
        """Add LFS files and submodules to what git just wrote, and update our index."""
        self.missing = lfs.replace_pointers(git, self._repository, fresh)
        self.index.update(fresh)
        written = list(fresh.paths)
        for path in fresh.submodules():
            written += self._write_submodule(git, git_dir, path)
        return written

    def _write_submodule(self, git: Git, git_dir: Path, path: bytes) -> list[bytes]:
        commit = self.index.blob(path).split()[1].decode()
        name, inner_dir = os.fsdecode(path), git_dir / "submodule"
        for clone in submodules.clones(git, self._repository, self._commit, name):
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(remove, inner_dir)
                pinned = Pinned(clone, commit, commit, commit, RefState(clone.config()))
                inner_git = create_git_dir(inner_dir, git.cwd / name, pinned)
                try:
                    inner_git("cat-file", "-e", commit)
                except GitFailure:
                    continue
                inner = Checkout(clone.object_format)
                written = inner.move_to(inner_git, inner_dir, pinned)
            self.filter_failure = self.filter_failure or inner.filter_failure
            self.missing |= {path + b"/" + p: kind for p, kind in inner.missing.items()}
            return [path + b"/" + p for p in written]
        self.missing[path] = "submodule"
        return []


def _parse_diff(raw: bytes) -> dict[bytes, bytes]:
    words = raw.split(b"\0")
    return {
        path: b" ".join(record.split()[1:4:2])  # of ":mode mode id id status"
        for record, path in zip(words[::2], words[1::2], strict=False)
    }


def _folders(path: bytes) -> Iterator[bytes]:
    """The folders above `path`, innermost first."""
    while path := path.rpartition(b"/")[0]:
        yield path


def _remove_with_empty_folders(root: Path, path: bytes) -> None:
    remove(root / os.fsdecode(path))
    with contextlib.suppress(OSError):  # the first folder that is not empty
        for folder in _folders(path):
            (root / os.fsdecode(folder)).rmdir()
