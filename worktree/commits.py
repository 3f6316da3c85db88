"""The only writes to the user's repository: a campaign's commits and branches."""

import dataclasses
import functools

from kapso_cost.worktree import lfs
from kapso_cost.worktree.command import IDENTITY, Git
from kapso_cost.worktree.repository import Repository


class Commits:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def make(self, worktree: Git, parent: str, message: str) -> str:
        """Commit a worktree's files on `parent`, in its own git directory."""
        git = dataclasses.replace(worktree, options=(*worktree.options, *self._options))
        git("add", "--all")
        tree = git.text("write-tree")
        return git.text("commit-tree", "--no-gpg-sign", "-p", parent, "-m", message, tree)

    def copy(self, worktree: Git, commit: str, parent: str) -> None:
        """Give the repository the objects that `commit` adds to `parent`."""
        new = f"{commit}\n^{parent}\n".encode()
        pack = worktree("pack-objects", "--revs", "--stdout", "--window=0", stdin=new)
        self._repository.git("unpack-objects", stdin=pack)

    def create_branch(self, name: str, commit: str) -> None:
        """Fails if the branch exists."""
        self._repository.git_for_refs("update-ref", f"refs/heads/{name}", commit, "")

    @functools.cached_property
    def _options(self) -> tuple[str, ...]:
        return (*IDENTITY, "-c", f"lfs.storage={lfs.store(self._repository)}")
