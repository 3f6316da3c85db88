"""Lending out worktrees, and taking their files back for the next borrower.

    scratch/files            the checked-out files, between loans
    scratch/<loan>/tree      the same folder during one, under a path never used before
    scratch/<loan>/git       its git directory, made anew for each loan

Only files are ever reused. When in doubt, they are thrown away too.
"""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.contract.errors import MissingContentWarning, WorktreeError
from kapso_cost.worktree.checkout import Checkout, Stale
from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.pathspecs import Paths, is_setting, normalize
from kapso_cost.worktree.private import create_git_dir
from kapso_cost.worktree.refs import Pinned
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.scratch import Scratch, remove, remove_large
from kapso_cost.worktree.watch import EVERYTHING, Watch

_MANY_FILES = 500
_REMEDIES = {
    "submodule": "its folder is empty; run `git submodule update --init --recursive`",
    "LFS file": "it holds only the pointer; run `git lfs fetch --all`",
}


@dataclass(frozen=True)
class Worktree:
    path: Path
    git: Git
    touched: Callable[[], list[str]]  # what the borrower has written so far, where known


class Trees:
    """One repository's worktrees: at most one for each loan at a time. Thread-safe."""

    def __init__(self, repository: Repository, *, reuse: bool) -> None:
        self._repository = repository
        self._reuse = reuse
        self._idle: list[_Tree] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def lend(self, pinned: Pinned, paths: Paths | None = None) -> Iterator[Worktree]:
        """A detached worktree at the commit, whose path exists only inside the block."""
        try:
            tree, worktree = self._prepare(pinned, normalize(paths))
        except (GitFailure, OSError) as error:
            raise WorktreeError(f"cannot check out {pinned.git_ref!r}: {error}") from error
        try:
            for path, kind in tree.checkout.missing.items():
                warnings.warn(
                    f"the {kind} {os.fsdecode(path)!r} of {pinned.git_ref!r} is not on this "
                    f"machine, so {_REMEDIES[kind]}",
                    MissingContentWarning,
                    stacklevel=1,
                )
            if tree.paths and all(map(is_setting, tree.checkout.index.paths)):
                problem = f"no file of {pinned.git_ref!r} matches the paths {list(tree.paths)}"
                warnings.warn(problem, MissingContentWarning, stacklevel=1)
            yield worktree
        finally:
            if tree.take_back(worktree):
                with self._lock:
                    self._idle.append(tree)
            else:
                tree.close()

    def close(self) -> None:
        while tree := self._take_idle(None):
            tree.close()

    def _prepare(self, pinned: Pinned, paths: tuple[str, ...] | None) -> tuple["_Tree", Worktree]:
        if tree := self._take_idle(paths):
            with contextlib.suppress(Stale, GitFailure, OSError):
                return tree, tree.prepare(pinned, paths)
        tree = _Tree(self._repository, paths, watched=self._reuse)
        return tree, tree.prepare(pinned, paths)

    def _take_idle(self, paths: tuple[str, ...] | None) -> "_Tree | None":
        with self._lock:
            self._idle.sort(key=lambda tree: tree.paths == paths)
            return self._idle.pop() if self._idle else None


class _Tree:
    def __init__(
        self, repository: Repository, paths: tuple[str, ...] | None, *, watched: bool
    ) -> None:
        self.paths = paths
        self.checkout = Checkout(repository, paths)
        self._repository = repository
        self._settings = self._read_settings()
        self._scratch = Scratch()
        self._files = self._scratch.path / "files"
        self._files.mkdir()
        self._identity = self._files.lstat()
        self._watch = Watch(enabled=watched)
        self._used = False

    def prepare(self, pinned: Pinned, paths: tuple[str, ...] | None) -> Worktree:
        """Closes the tree when it fails."""
        try:
            if not self._used:
                self._used = True
                return self._check_out(pinned, set())
            touched, settings = self._watch.changed(), self._read_settings()
            if EVERYTHING in touched or (paths, settings) != (self.paths, self._settings):
                raise Stale
            return self._check_out(pinned, touched)
        except BaseException:
            self.close()
            raise

    def take_back(self, worktree: Worktree) -> bool:
        """End the loan. False when the files are not worth keeping."""
        try:
            intact = os.path.samestat(worktree.path.lstat(), self._identity)
            if not intact:
                return False
            if EVERYTHING in self._watch.changed():
                if len(self.checkout.index.paths) > _MANY_FILES:
                    remove_large(worktree.path)
                return False
            worktree.path.rename(self._files)
            remove(worktree.path.parent)
            return os.listdir(self._scratch.path) == [self._files.name]
        except OSError:
            return False

    def close(self) -> None:
        self._watch.close()
        self._scratch.close()

    def _check_out(self, pinned: Pinned, touched: set[bytes]) -> Worktree:
        loan = self._scratch.path / os.urandom(6).hex()
        root, git_dir = loan / "tree", loan / "git"
        loan.mkdir()
        self._files.rename(root)
        git = create_git_dir(git_dir, root, self._repository, pinned.commit, pinned.packed_refs)
        written = self.checkout.move_to(git, git_dir, pinned.commit, touched)
        for file, content in (
            (git_dir / "index", bytes(self.checkout.index)),
            (root / ".git", os.fsencode(f"gitdir: {git_dir}\n")),
        ):
            remove(file)  # ext4 flushes a file that is overwritten in place
            file.write_bytes(content)
        self._watch.start(os.fsencode(root), written)
        return Worktree(root, git, self._touched)

    def _touched(self) -> list[str]:
        return sorted(map(os.fsdecode, self._watch.changed() - {EVERYTHING}))

    def _read_settings(self) -> tuple[bytes, bytes]:
        """What decides, beside the commit, how files are converted on checkout."""
        return self._repository.read("config"), self._repository.read("info/attributes")
