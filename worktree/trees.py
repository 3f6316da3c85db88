"""Lending out worktrees, and taking their files back for the next borrower.

    scratch/files            the checked-out files, between loans
    scratch/<loan>/tree      the same folder during one, under a path never used before
    scratch/<loan>/git       its git directory, made anew for each loan
    scratch/spent            the last loan's folder, which is removed during the next

Only the files are reused, never git's state. If they cannot be trusted, they are discarded too.
"""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.contract.errors import MissingContentWarning, WorktreeError
from kapso_cost.worktree.checkout import Checkout, Stale
from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.pathspecs import Paths, is_setting, normalize
from kapso_cost.worktree.private import create_git_dir
from kapso_cost.worktree.refs import Pinned, RefState
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.scratch import Scratch, remove, remove_side_by_side
from kapso_cost.worktree.watch import EVERYTHING, Watch

_MANY_FILES = 500
_WHAT_IS_MISSING = {
    "submodule": "is not on this machine, so its folder is empty; "
    "run `git submodule update --init --recursive`",
    "LFS file": "is not on this machine, so it holds only the pointer; run `git lfs fetch --all`",
    "git-annex file": "has no content in a worktree; have the estimator read it from your checkout",
}
_NO_INOTIFY = (
    "the inotify limit is reached, so every call checks out all of its files again; "
    "raise fs.inotify.max_user_watches and fs.inotify.max_user_instances with sysctl"
)


@dataclass(frozen=True)
class Worktree:
    path: Path
    git: Git
    git_dir: Path
    touched: Callable[[], list[str]]  # what the borrower has written so far, where known
    remove_previous: Callable[[], None]  # clears up after the last loan; call it while waiting
    empty_submodules: Sequence[str]  # the paths of those that are not on this machine


@dataclass(frozen=True)
class _Inputs:
    """Everything other than the commit that affects what a checkout writes."""

    paths: tuple[str, ...] | None
    state: RefState
    attributes: tuple[bytes, bytes]

    @classmethod
    def of(cls, pinned: Pinned, paths: Paths | None) -> "_Inputs":
        attributes = pinned.repository.read("info/attributes"), pinned.state.config.attributes()
        return cls(normalize(paths), pinned.state, attributes)


class Trees:
    """Lends worktrees of one repository, each to one borrower at a time. Thread-safe."""

    def __init__(self, repository: Repository, *, reuse: bool) -> None:
        self._repository = repository
        self._reuse = reuse
        self._idle: list[_Tree] = []
        self._lock = threading.Lock()
        self._warned_of_inotify = False

    @contextlib.contextmanager
    def lend(self, pinned: Pinned, paths: Paths | None = None) -> Iterator[Worktree]:
        """Yield a detached worktree at the commit, whose path exists only inside the block."""
        try:
            tree, worktree = self._prepare(pinned, _Inputs.of(pinned, paths))
        except (GitFailure, OSError) as error:
            raise WorktreeError(f"cannot check out {pinned.git_ref!r}: {error}") from error
        try:
            for message in tree.missing_content(pinned.git_ref):
                warnings.warn(message, MissingContentWarning, stacklevel=1)
            if tree.watch.exhausted and not self._warned_of_inotify:
                self._warned_of_inotify = True
                warnings.warn(_NO_INOTIFY, RuntimeWarning, stacklevel=1)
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

    def _prepare(self, pinned: Pinned, inputs: _Inputs) -> tuple["_Tree", Worktree]:
        if tree := self._take_idle(inputs):
            with contextlib.suppress(Stale, GitFailure, OSError):
                return tree, tree.prepare(pinned, inputs)
        # In a nested call, use a folder inside the outer worktree's, so that both are removed
        # together.
        scratch = Scratch(self._repository.git_dir if self._repository.loan else None)
        tree = _Tree(scratch, inputs, self._repository.object_format, watched=self._reuse)
        return tree, tree.prepare(pinned, inputs)

    def _take_idle(self, inputs: _Inputs | None) -> "_Tree | None":
        with self._lock:
            self._idle.sort(key=lambda tree: tree.inputs == inputs)
            return self._idle.pop() if self._idle else None


class _Tree:
    """One folder of checked-out files, which is lent again and again."""

    def __init__(
        self, scratch: Scratch, inputs: _Inputs, object_format: str, *, watched: bool
    ) -> None:
        self.inputs = inputs
        self.watch = Watch(enabled=watched)
        self._spent = scratch.path / "spent"
        self._checkout = Checkout(object_format, inputs.paths)
        self._scratch = scratch
        self._files = scratch.path / "files"
        self._files.mkdir()
        self._identity = self._files.lstat()
        self._used = False

    def prepare(self, pinned: Pinned, inputs: _Inputs) -> Worktree:
        """Bring the files to a commit, for a new loan. Closes the tree when it fails."""
        try:
            touched = self.watch.changed() if self._used else set()
            if EVERYTHING in touched or inputs != self.inputs:
                raise Stale
            self._used = True
            return self._check_out(pinned, touched)
        except BaseException:
            self.close()
            raise

    def missing_content(self, ref: str) -> Iterator[str]:
        """Yield a sentence for each thing that the checked-out files lack."""
        for path, kind in self._checkout.missing.items():
            yield f"the {kind} {os.fsdecode(path)!r} of {ref!r} {_WHAT_IS_MISSING[kind]}"
        if failure := self._checkout.filter_failure:
            yield f"some files of {ref!r} were checked out unfiltered, because of this {failure}"
        paths = self.inputs.paths
        if paths is not None and all(map(is_setting, self._checkout.index.paths)):
            yield f"no file of {ref!r} matches the paths {list(paths)}"

    def take_back(self, worktree: Worktree) -> bool:
        """End the loan. False when the files are not worth keeping."""
        try:
            intact = os.path.samestat(worktree.path.lstat(), self._identity)
            if not intact:
                return False
            if EVERYTHING in self.watch.changed():
                is_large = len(self._checkout.index.paths) > _MANY_FILES
                parts = list(worktree.path.iterdir()) if is_large else [worktree.path]
                remove_side_by_side([*parts, worktree.git_dir])
                return False
            worktree.path.rename(self._files)
            remove(self._spent)
            worktree.path.parent.rename(self._spent)
            return set(os.listdir(self._scratch.path)) == {self._files.name, self._spent.name}
        except OSError:
            return False

    def close(self) -> None:
        self._checkout.batches.close()
        self.watch.close()
        self._scratch.close()

    def _check_out(self, pinned: Pinned, touched: set[bytes]) -> Worktree:
        loan = self._scratch.path / os.urandom(6).hex()
        root, git_dir = loan / "tree", loan / "git"
        loan.mkdir()
        self._files.rename(root)
        git = create_git_dir(git_dir, root, pinned, self.inputs.paths)
        written = self._checkout.move_to(git, git_dir, pinned, touched)
        for file in (git_dir / "index", root / ".git"):
            remove(file)  # ext4 flushes a file that is overwritten in place
        self._checkout.index.write(git_dir / "index")
        (root / ".git").write_bytes(os.fsencode(f"gitdir: {git_dir}\n"))
        self.watch.start(os.fsencode(root), written)
        empty = [
            os.fsdecode(p) for p, kind in self._checkout.missing.items() if kind == "submodule"
        ]
        return Worktree(
            root, git, git_dir, lambda: self._touched(root), self._remove_previous, empty
        )

    def _remove_previous(self) -> None:
        with contextlib.suppress(OSError):  # `take_back` tries again
            remove(self._spent)

    def _touched(self, root: Path) -> list[str]:
        """The paths that the borrower wrote to, except those that it created and then removed."""
        return sorted(
            os.fsdecode(path)
            for path in self.watch.changed() - {EVERYTHING}
            if os.path.lexists(root / os.fsdecode(path)) or self._checkout.index.under(path)
        )
