"""Finding a submodule's repository on this machine."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.repository import Repository


def clones(git: Git, parent: Repository, commit: str, path: str) -> Iterator[Repository]:
    """Each local repository that may hold the submodule which `commit` has at `path`."""
    name = name_of(git, commit, path)
    for each in parent.with_lenders():
        yield from _clones_in(each, name, path)


def checked_out(git: Git) -> dict[str, Repository]:
    """The submodules in git's index that have a working copy, by path."""
    paths = re.findall(r"(?:^|\0)160000 \w+ 0\t([^\0]+)", git.text("ls-files", "-z", "--stage"))
    found = {path: Repository.open(git.cwd / path) for path in paths if _has_git(git.cwd / path)}
    return {path: each for path, each in found.items() if each.working_copy == git.cwd / path}


def _has_git(folder: Path) -> bool:
    return (folder / ".git").exists()


def _clones_in(parent: Repository, name: str, path: str) -> Iterator[Repository]:
    working_copy = parent.working_copy / path if parent.working_copy else None
    for home in (parent.common_dir, *parent.common_dir.glob("worktrees/*")):
        git_dir = home / "modules" / name
        if (git_dir / "objects").is_dir():
            yield Repository(git_dir, git_dir, working_copy, parent.object_format)
    if working_copy and _has_git(working_copy):  # its .git is in its own folder
        yield Repository.open(working_copy)


def name_of(git: Git, commit: str, path: str) -> str:
    """The folder in `modules/` for the submodule that a commit, or a tree, has at `path`."""
    with contextlib.suppress(GitFailure):  # no .gitmodules, or a broken one
        for setting in git.text("config", "-z", "--list", f"--blob={commit}:.gitmodules").split(
            "\0"
        ):
            key, _, value = setting.partition("\n")
            name = key.removeprefix("submodule.").removesuffix(".path")
            # As git does, refuse a name that would lead out of `modules`.
            if key.endswith(".path") and value == path and not {"", ".."} & {*name.split("/")}:
                return name
    return path
