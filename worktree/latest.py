"""Asking git for the refs and settings again only when its answer could differ.

Nothing here is parsed: the files that git would read are compared byte for byte.
"""

import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository

_MOST_LOOSE_REFS = 200  # git reads more of them quicker than we do
_IN_GIT_DIR = ("config", "config.worktree", "reftable/tables.list")


class LatestRefs:
    """A repository's refs and settings as they are at each call. Thread-safe."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._kept: tuple[object, Refs] | None = None

    def __call__(self) -> Refs:
        kept, before = self._kept, _fingerprint(self._repository)
        if kept and kept[0] == before:
            return kept[1]
        refs = Refs(self._repository)
        # Only git knows which files an `include` reaches.
        if before and not refs.config.has_includes and before == _fingerprint(self._repository):
            self._kept = before, refs
        return refs


def _fingerprint(repository: Repository) -> object:
    """A value that changes with the refs and settings. None if there is no quick one."""
    homes = dict.fromkeys([repository.git_dir, repository.common_dir])
    try:
        every_ref = (file for home in homes for file in _files_under(f"{home}/refs"))
        if len(refs := list(itertools.islice(every_ref, _MOST_LOOSE_REFS))) == _MOST_LOOSE_REFS:
            return None
        own = [f"{home}/{name}" for home in homes for name in _IN_GIT_DIR]
        contents = {file: _read(file) for file in (*refs, *own, *_shared_configs())}
        return dict(os.environ), contents, _identity(repository.common_dir / "packed-refs")
    except (OSError, GitFailure):
        return None


def _shared_configs() -> list[str]:
    """The global and system settings files: see FILES and ENVIRONMENT in git-config(1)."""
    env = os.environ
    xdg = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME')}/.config"
    named = [env.get(name) for name in ("GIT_CONFIG", "GIT_CONFIG_GLOBAL")]
    usual = [
        f"{env.get('HOME')}/.gitconfig",
        f"{xdg}/git/config",
    ]
    system = env.get("GIT_CONFIG_SYSTEM") or _system_config(env.get("PATH"))
    files = [*filter(None, named), *usual, system]
    if not all(map(os.path.isabs, files)):
        raise OSError("git would look for it from another folder")
    return files


@functools.cache
def _system_config(search_path: str | None) -> str:
    """The path of git's system config. Before 2.42, git reveals it only to an editor."""
    git = Git(Path(os.sep), env={"GIT_EDITOR": "printf %s"})
    return git.text("config", "--system", "--edit")


def _files_under(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder, followlinks=True):
        yield from (f"{parent}/{name}" for name in names)


def _read(file: str) -> bytes | None:
    try:
        with open(file, "rb", buffering=0) as stream:
            return stream.read()
    except FileNotFoundError:
        return None


def _identity(file: Path) -> object:
    """A value that changes when a file is replaced whole, as git does with `packed-refs`."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
