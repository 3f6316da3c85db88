"""The part of a commit that the user asked for with `paths`."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from kapso_cost.worktree.command import Git

Paths = Iterable[str | os.PathLike[str]]

_GLOB = re.compile(r"[*?[]")


def normalize(paths: Paths | None) -> tuple[str, ...] | None:
    """Check `paths`, and put them in a form that can be compared."""
    if paths is None:
        return None
    if isinstance(paths, str | os.PathLike):
        raise TypeError(f"paths must be a list; write paths=[{paths!r}]")
    parsed = sorted({PurePosixPath(path) for path in paths})
    for path in parsed:
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(f"the path {str(path)!r} must be relative to the repository's root")
    return tuple(map(str, parsed))


def pathspecs(paths: tuple[str, ...]) -> list[str]:
    """Turn `paths` into git's pathspecs, and add the files that affect their checkout."""
    specs = {".gitattributes", ".gitmodules"}
    specs |= {f"./{folder}/.gitattributes" for folder in _folders(paths)}
    for path in paths:
        specs.add(f":(literal){path}")
        if _GLOB.search(path):  # as `Path.glob` reads it, and with all that is in a folder
            start = _GLOB.split(path)[0].rpartition("/")[0] or "."
            specs |= {
                f":(glob){glob}" for glob in (path, f"{path}/**", f"{start}/**/.gitattributes")
            }
    return sorted(specs)


def is_setting(path: bytes) -> bool:
    """Whether this is one of git's own settings files, which are always checked out."""
    return os.path.basename(path) in (b".gitattributes", b".gitmodules")


def submodules_above(git: Git, commit: str, paths: tuple[str, ...]) -> list[str]:
    """Pathspecs for the submodules that contain any of `paths`. Each is checked out whole."""
    folders = _folders(paths)
    listing = git.text("--literal-pathspecs", "ls-tree", "-z", commit, "--", *folders)
    links = re.findall(r"(?:^|\0)160000 \w+ \w+\t([^\0]+)", listing)
    return [f"./{link}" for link in links if link in folders]


def _folders(paths: tuple[str, ...]) -> set[str]:
    literals = [_GLOB.split(path)[0] for path in paths]
    return {path[: slash.start()] for path in literals for slash in re.finditer("/", path)}
