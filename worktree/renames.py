"""Which files were renamed between two commits, by git's own detection."""

import contextlib

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.private import create_git_dir
from kapso_cost.worktree.refs import Pinned
from kapso_cost.worktree.scratch import Scratch

# Without -l0, git gives up on edited files once there are more than diff.renameLimit.
_DIFF = ("diff-tree", "-r", "-z", "--name-status", "--find-renames", "-l0", "--diff-filter=R")


def renamed_files(base: str, pinned: Pinned) -> dict[str, str]:
    """For each file that was renamed since the commit `base`, its old path by its new one."""
    try:
        # In a private directory, a partial clone may fetch the contents that git compares.
        with contextlib.closing(Scratch()) as scratch:
            git = create_git_dir(scratch.path / "git", scratch.path, pinned)
            fields = git.text(*_DIFF, base, pinned.commit).split("\0")
    except (GitFailure, OSError) as error:
        raise WorktreeError(f"cannot tell which files were renamed since {base}: {error}") from None
    return dict(zip(fields[2::3], fields[1::3], strict=True))
