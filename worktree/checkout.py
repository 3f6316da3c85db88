"""Bringing a folder's files to a commit, by writing only what differs.

A first checkout is the same thing, starting from the empty tree.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree import lfs, placeholders, submodules
from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.index import Index
from kapso_cost.worktree.pathspecs import pathspecs, submodules_above
from kapso_cost.worktree.private import create_git_dir
from kapso_cost.worktree.refs import Pinned
from kapso_cost.worktree.scratch import remove

_ABSENT = b"000000"
_SUBMODULE = b"160000"


class Stale(Exception):
    """The files cannot be patched into what a first checkout would give."""


class Checkout:
    """What we last put in a folder."""

    def __init__(self, object_format: str, paths: tuple[str, ...] | None = None) -> None:
        self._paths = paths
        self._commit = hashlib.new(object_format, b"tree 0\0").hexdigest()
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
        changes = self._changes(git, commit)
        if self.index.paths and any(path.endswith(b".gitattributes") for path in changes):
            raise Stale  # files that did not change may now be converted differently
        # Content that was missing may have been fetched since.
        doubtful = {self._entry_at(path) for path in (*touched, *self.missing)}
        wanted = {p: self.index.blob(p) for path in doubtful for p in self.index.under(path)}
        wanted |= changes
        # Sorted, so that a link which replaced a folder goes before anything "in" it.
        for path in sorted(doubtful | {path for path in changes if path in self.index}):
            _remove_with_empty_folders(git.cwd, path)
        for path in [path for path, blob in wanted.items() if blob.startswith(_ABSENT)]:
            self.index.discard(path)
            del wanted[path]
        self._commit, self.missing = commit, {}
        return self._write(git, git_dir, wanted) if wanted else []

    def _changes(self, git: Git, commit: str) -> dict[bytes, bytes]:
        """The new mode and object id of each path that differs."""
        if commit == self._commit:
            return {}
        if self._paths is None:
            return self._diff(git, commit, [])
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
        diff = ("diff-tree", "-r", "--no-renames", "--ignore-submodules=none")
        between = (self._commit, commit, "--", *specs)
        if self._repository.is_partial:
            git(*diff, "--shortstat", *between)  # fetches in one request; checkout takes one each
        words = git(*diff, "-z", *between).split(b"\0")
        return {
            path: b" ".join(record.split()[1:4:2])  # of ":mode mode id id status"
            for record, path in zip(words[::2], words[1::2], strict=False)
        }

    def _entry_at(self, path: bytes) -> bytes:
        """The submodule that `path` lies in, or else `path`."""
        return next((folder for folder in _folders(path) if folder in self.index), path)

    def _write(self, git: Git, git_dir: Path, wanted: dict[bytes, bytes]) -> list[bytes]:
        listing = b"".join(b"%s\t%s\0" % (blob, path) for path, blob in wanted.items())
        git("update-index", "-z", "--index-info", stdin=listing)
        with git.start(
            "-c", "checkout.workers=0", *lfs.FILTER_OFF, "checkout-index", "-afu"
        ) as run:
            run.finish()
        self.filter_failure = "".join(re.findall(".*external filter.*", run.complaints)[-1:])
        fresh = Index(self._repository.object_format, (git_dir / "index").read_bytes())
        if refused := wanted.keys() - fresh.paths:
            raise WorktreeError(f"git refuses to check out the path {os.fsdecode(min(refused))!r}")
        self.missing = placeholders.fill_in(git, self._repository, fresh)
        self.index.update(fresh)
        written = list(wanted)
        for path, blob in wanted.items():
            if blob.startswith(_SUBMODULE):
                written += self._write_submodule(git, git_dir, path, blob.split()[1].decode())
        return written

    def _write_submodule(self, git: Git, git_dir: Path, path: bytes, commit: str) -> list[bytes]:
        name, inner_dir = os.fsdecode(path), git_dir / "submodule"
        for clone in submodules.clones(git, self._repository, self._commit, name):
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(remove, inner_dir)
                pinned = Pinned(clone, commit, commit, commit)
                inner_git = create_git_dir(inner_dir, git.cwd / name, pinned, clone.config())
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


def _folders(path: bytes) -> Iterator[bytes]:
    """The folders above `path`, innermost first."""
    while path := path.rpartition(b"/")[0]:
        yield path


def _remove_with_empty_folders(root: Path, path: bytes) -> None:
    remove(root / os.fsdecode(path))
    with contextlib.suppress(OSError):  # the first folder that is not empty
        for folder in _folders(path):
            (root / os.fsdecode(folder)).rmdir()
