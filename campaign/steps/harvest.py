"""Committing a builder's changes, and setting aside the files that do not belong in git."""

import collections
import contextlib
import functools
import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from kapso_cost.campaign.model.campaign import EVALUATION_FOLDER
from kapso_cost.campaign.model.events import LeftOut
from kapso_cost.campaign.store.files import writing
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.commits import Draft
from kapso_cost.worktree.scratch import remove

_ENVIRONMENT_SIGNS = ("/pyvenv.cfg", "/conda-meta/history")
_LARGE_SHARE = 50  # a file over 1/50 of the limit can be left out without its folder


class Harvest:
    """A builder's changes to a worktree. Create it before the builder runs, then `commit`."""

    def __init__(self, draft: Draft, root: Path, keep_in: Path, limit: int | None) -> None:
        self._draft, self._root, self._keep_in, self._limit = draft, root, keep_in, limit
        self._submodules = {path: self._stamps(path) for path in draft.submodules()}
        self._is_inside = functools.cache(functools.partial(is_inside, root))
        self.left_out: list[LeftOut] = []

    def commit(self, message: str) -> tuple[str, str]:
        """The commit and its tree. Raises `GitFailure` or `OSError`."""
        with writing(self._keep_in):
            remove(self._keep_in)  # from a build that was cut short
        self._keep_side_branches()
        self._keep_submodule_edits()
        sizes = self._sizes(self._changes())
        bytecode = [path for path in sizes if is_bytecode(path)]
        for path in bytecode:
            remove(self._root / path)
            del sizes[path]
        environments = self._environments(sizes)
        sizes = {path: size for path, size in sizes.items() if not _is_under(path, environments)}
        excess = []
        if self._limit is not None and sum(sizes.values()) > self._limit:
            excess = over_the_limit(sizes, self._draft.tracked(), self._limit)
        for work in (
            LeftOut(kind="environment", names=tuple(environments), kept_in=str(self._keep_in)),
            LeftOut(
                kind="size", names=tuple(excess), kept_in=str(self._keep_in), limit=self._limit
            ),
        ):
            self._keep(work)
        return self._draft.commit(message, unchanged=[*bytecode, *excess])

    def _changes(self) -> set[str]:
        """The changed paths. A nested repository loses its `.git`, to be committed as files."""
        changes, opened = self._draft.changes(), set[str]()
        while nested := {path for path in changes if path.endswith("/")} - opened:
            for folder in nested:
                remove(self._root / folder / ".git")
            opened |= nested
            changes = self._draft.changes()
        return changes

    def _sizes(self, paths: Collection[str]) -> dict[str, int]:
        sizes = {}
        for path in sorted(paths):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                found = (self._root / path).lstat()
                if not stat.S_ISDIR(found.st_mode) and self._is_inside(os.path.dirname(path)):
                    sizes[path] = found.st_size
        return sizes

    def _environments(self, paths: Collection[str]) -> list[str]:
        """The virtual environments among `paths`, except any in a folder with tracked files."""
        found = {p.removesuffix(s) for p in paths for s in _ENVIRONMENT_SIGNS if p.endswith(s)}
        found -= _folders_of(self._draft.tracked()) if found else set()
        return [folder for folder in sorted(found) if not _is_under(folder, found - {folder})]

    def _keep_submodule_edits(self) -> None:
        edits: list[str] = []
        for folder, before in self._submodules.items():
            if (self._root / folder).is_dir() and self._is_inside(folder):
                remove(self._root / folder / ".git")  # or git records a commit we lack
                edits += {path for path, _ in before ^ self._stamps(folder)}
        names = tuple(path for path in sorted(edits) if not is_bytecode(path))
        self._keep(LeftOut(kind="submodule", names=names, kept_in=str(self._keep_in)))

    def _keep_side_branches(self) -> None:
        try:
            refs = self._draft.side_branches()
        except (GitFailure, OSError):  # the builder broke its refs; its files may be fine
            return
        if refs:
            bundle = self._keep_in / "branches.bundle"
            with writing(bundle):
                self._keep_in.mkdir(parents=True, exist_ok=True)
            self._draft.bundle(refs, bundle)
            names = tuple(ref.removeprefix("refs/").removeprefix("heads/") for ref in refs)
            self.left_out.append(LeftOut(kind="branch", names=names, kept_in=str(bundle)))

    def _keep(self, work: LeftOut) -> None:
        for name in work.names:
            source, target = self._root / name, self._keep_in / name
            if os.path.lexists(source) and is_inside(self._root, os.path.dirname(name)):
                with writing(target):
                    target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, target)
        self.left_out += [work] * bool(work.names)

    def _stamps(self, folder: str) -> set[tuple[str, int]]:
        """When each file in a folder was last changed."""
        files = (path for path in (self._root / folder).rglob("*") if not path.is_dir())
        return {(str(path.relative_to(self._root)), path.lstat().st_ctime_ns) for path in files}


def over_the_limit(sizes: Mapping[str, int], tracked: Collection[str], limit: int) -> list[str]:
    """The files and new folders to leave out, heaviest first, so that the rest fit."""
    old_folders, groups = _folders_of(tracked), collections.defaultdict(list)
    for path, size in sizes.items():
        new_folders = [folder for folder in _folders(path) if folder not in old_folders]
        is_alone = size > limit / _LARGE_SHARE or not new_folders
        groups[path if is_alone else new_folders[-1]].append(size)
    excess, chosen = sum(sizes.values()) - limit, []
    for name in sorted(groups, key=lambda name: -sum(groups[name])):
        if excess > 0:
            chosen.append(name)
            excess -= sum(groups[name])
    folders = set(chosen) - sizes.keys()
    return [name for name in chosen if folders.isdisjoint(_folders(name))]


def is_bytecode(path: str) -> bool:
    is_cached = os.path.basename(os.path.dirname(path)) == "__pycache__"
    return path.endswith(".pyc") and (is_cached or path.startswith(f"{EVALUATION_FOLDER}/"))


def is_inside(root: Path, folder: str) -> bool:
    """Whether the path to a folder has no symlink, which could lead out of the worktree."""
    return os.path.realpath(root / folder) == os.path.normpath(Path(os.path.realpath(root), folder))


def _is_under(path: str, folders: Collection[str]) -> bool:
    return any(path.startswith(f"{folder}/") for folder in folders)


def _folders(path: str) -> Iterator[str]:
    """The folders above a path, innermost first."""
    return map(str, PurePosixPath(path).parents[:-1])


def _folders_of(paths: Collection[str]) -> set[str]:
    return {folder for path in paths for folder in _folders(path)}
