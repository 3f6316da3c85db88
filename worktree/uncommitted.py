"""The user's working copy, as `git add -A` would take it there and in each submodule.

git works on a copy of the index in a private git directory, and so writes its
objects there. A submodule's goes in its `modules/`, where a checkout looks first.
"""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree import submodules
from kapso_cost.worktree.command import IDENTITY, Git, GitFailure
from kapso_cost.worktree.private import create_git_dir
from kapso_cost.worktree.refs import Pinned, Refs
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.scratch import Scratch

_WRITE_TREE = ("write-tree", "--missing-ok")  # or a partial clone would fetch each blob


@contextlib.contextmanager
def pin(repository: Repository, parent_ref: str | None) -> Iterator[Pinned]:
    """Commit the working copy on top of HEAD. The commit exists only inside the block."""
    head = Refs(repository).pin("HEAD", parent_ref or "HEAD")
    with contextlib.ExitStack() as stack:
        try:
            git_dir = stack.enter_context(contextlib.closing(Scratch())).path / "git"
            git = _private_index(head, git_dir)
            commit = _commit(git, head, _stage(git, git_dir))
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
    with contextlib.suppress(WorktreeError, OSError), contextlib.closing(Scratch()) as scratch:
        git = _private_index(Refs.pin_once(repository, "HEAD"), scratch.path / "git")
        if git("status", "--porcelain", "-unormal", "--ignore-submodules=dirty"):
            return True
        if (git.cwd / ".gitmodules").exists():
            return any(map(has_changes, submodules.checked_out(git).values()))
    return False


def _stage(git: Git, git_dir: Path) -> str:
    """Add every file and every submodule's edits to the private index. Returns its tree."""
    git("add", "--all")
    tree = git.text(*_WRITE_TREE)
    inner = submodules.checked_out(git)
    for path, submodule in inner.items():
        inner_dir = git_dir / "modules" / submodules.name_of(git, tree, path)
        inner_dir.parent.mkdir(parents=True, exist_ok=True)
        git("update-index", "--cacheinfo", "160000", _snapshot(submodule, inner_dir), path)
    return git.text(*_WRITE_TREE) if inner else tree


def _snapshot(submodule: Repository, git_dir: Path) -> str:
    """A commit of a submodule's working copy: its own HEAD, if nothing is edited."""
    head = Refs.pin_once(submodule, "HEAD")
    git = _private_index(head, git_dir)
    tree = _stage(git, git_dir)
    return head.commit if tree == git.text("rev-parse", "HEAD^{tree}") else _commit(git, head, tree)


def _commit(git: Git, head: Pinned, tree: str) -> str:
    """Commit a tree with the parents that `git commit` would give it."""
    parents = [f"-p{parent}" for parent in (head.commit, *head.repository.merge_heads())]
    return git.text(*IDENTITY, "commit-tree", "--no-gpg-sign", *parents, "-m", "Uncommitted", tree)


def _private_index(head: Pinned, git_dir: Path) -> Git:
    """Write `git_dir` with a copy of the user's index, and return git for the working copy."""
    repository = head.repository
    if repository.working_copy is None:
        raise WorktreeError(f"{repository.folder} has no working copy, so nothing is uncommitted")
    git = create_git_dir(git_dir, repository.working_copy, head)
    for pattern in ("index", "sharedindex.*"):
        for file in repository.git_dir.glob(pattern):
            shutil.copy2(file, git_dir)  # keep the mtime, which git's racy check uses
    # Or git would refresh the index of each submodule.
    return dataclasses.replace(git, env={**git.env, "GIT_OPTIONAL_LOCKS": "0"})
