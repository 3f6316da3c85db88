"""Which files were renamed between two commits, by git's own detection."""

import contextlib
import re

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree import submodules
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.private import create_git_dir
from kapso_cost.worktree.refs import Pinned, RefState
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.scratch import Scratch

# Without -l0, git gives up on edited files once there are more than diff.renameLimit.
_DIFF = ("diff-tree", "-r", "-z", "--find-renames", "-l0", "--ignore-submodules=none")
_RECORD = re.compile(r":(\d+) (\d+) (\w+) (\w+) (?:R\d+\0([^\0]+)|\w)\0([^\0]+)\0")
_SUBMODULE = "160000"


def renamed_files(base: str, pinned: Pinned) -> dict[str, str]:
    """For each file that was renamed since the commit `base`, its old path by its new one."""
    try:
        return _renamed(base, pinned)
    except (GitFailure, OSError) as error:
        raise WorktreeError(f"cannot tell which files were renamed since {base}: {error}") from None


def _renamed(base: str, pinned: Pinned) -> dict[str, str]:
    found: dict[str, str] = {}
    # In a private directory, a partial clone may fetch the contents that git compares.
    with contextlib.closing(Scratch()) as scratch:
        git = create_git_dir(scratch.path / "git", scratch.path, pinned)
        for *modes, old, new, was, path in _RECORD.findall(git.text(*_DIFF, base, pinned.commit)):
            if modes == [_SUBMODULE, _SUBMODULE]:
                for clone in submodules.clones(git, pinned.repository, pinned.commit, path):
                    inner = _in_submodule(clone, old, new).items()
                    found |= {f"{path}/{a}": f"{was or path}/{b}" for a, b in inner}
            elif was:
                found[path] = was
    return found


def _in_submodule(clone: Repository, base: str, commit: str) -> dict[str, str]:
    """The renames inside a submodule. With equal commits, the submodule itself has moved."""
    with contextlib.suppress(GitFailure):  # this clone lacks a commit
        if base != commit:
            return _renamed(base, Pinned(clone, commit, commit, commit, RefState(clone.config())))
        names = clone.git.text("ls-tree", "-r", "-z", "--name-only", commit).split("\0")[:-1]
        return {name: name for name in names}
    return {}
