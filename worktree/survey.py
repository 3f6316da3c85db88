"""What `init` asks git about a working copy. Outside a repository, each has a plain answer."""

import contextlib
from pathlib import Path

from kapso_cost.worktree.command import Git, GitFailure

_ORIGIN = "refs/remotes/origin/"


def default_branch(folder: Path) -> str:
    """Guess the main branch: the remote's, else one with a usual name, else the current one."""
    if remote := _output_or_nothing(folder, "symbolic-ref", f"{_ORIGIN}HEAD"):
        return remote.removeprefix(_ORIGIN)
    for name in ("main", "master", "trunk"):
        if _output_or_nothing(folder, "for-each-ref", f"refs/heads/{name}", f"{_ORIGIN}{name}"):
            return name
    return _output_or_nothing(folder, "branch", "--show-current") or "main"


def is_ignored(file: Path) -> bool:
    return bool(_output_or_nothing(file.parent, "check-ignore", file.name))


def _output_or_nothing(folder: Path, *args: str) -> str:
    with contextlib.suppress(GitFailure):
        return Git(folder).text(*args)
    return ""
