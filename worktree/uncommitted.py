"""The user's working copy, as `git add -A` would take it.

git works on a copy of the index in a private git directory, and so writes its
objects there.
"""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree.command import IDENTITY, Git, GitFailure
from kapso_cost.worktree.private import create_git_dir
from kapso_cost.worktree.refs import Pinned, Refs
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.scratch import Scratch


@contextlib.contextmanager
def pin(repository: Repository, parent_ref: str | None) -> Iterator[Pinned]:
    """A commit of the working copy on top of HEAD, which exists only inside the block."""
    head = Refs(repository).pin("HEAD", parent_ref or "HEAD")
    with contextlib.ExitStack() as stack:
        try:
            git, git_dir = stack.enter_context(_private_index(head))
            git("add", "--all")
            tree = git.text("write-tree", "--missing-ok")
            making = ("commit-tree", "--no-gpg-sign", "-p", head.commit, "-m", "Uncommitted", tree)
            commit = git.text(*IDENTITY, *making)
        except (GitFailure, OSError) as error:
            raise WorktreeError(f"cannot read the uncommitted changes: {error}") from error
        yield dataclasses.replace(
            head,
            repository=dataclasses.replace(
                repository, git_dir=git_dir, common_dir=git_dir, batches=None
            ),
            commit=commit,
            git_ref=commit,
            parent_ref=head.commit if head.parent_ref == "HEAD" else head.parent_ref,
        )


def has_changes(repository: Repository) -> bool:
    """Whether the working copy differs from HEAD. False when there is none, or git cannot say."""
    with (
        contextlib.suppress(WorktreeError, OSError),
        _private_index(Refs(repository).pin("HEAD")) as (git, _),
    ):
        return bool(git("status", "--porcelain", "-unormal", "--ignore-submodules=dirty"))
    return False


@contextlib.contextmanager
def _private_index(head: Pinned) -> Iterator[tuple[Git, Path]]:
    repository = head.repository
    if repository.working_copy is None:
        raise WorktreeError(f"{repository.folder} has no working copy, so nothing is uncommitted")
    with contextlib.closing(Scratch()) as scratch:
        git_dir = scratch.path / "git"
        git = create_git_dir(git_dir, repository.working_copy, head)
        for pattern in ("index", "sharedindex.*"):
            for file in repository.git_dir.glob(pattern):
                shutil.copy2(file, git_dir)  # git trusts no entry as new as the index itself
        # Or git would refresh the index of each submodule.
        yield dataclasses.replace(git, env={**git.env, "GIT_OPTIONAL_LOCKS": "0"}), git_dir
