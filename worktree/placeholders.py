"""The files that git checks out in place of content which is kept elsewhere."""

import os
import re
import shutil
from pathlib import Path

from kapso_cost.worktree import lfs
from kapso_cost.worktree.command import Git
from kapso_cost.worktree.index import Index
from kapso_cost.worktree.repository import Repository

_SIZES = range(20, 1024)  # the specification of an LFS pointer sets the upper one
_ANNEXED = re.compile(rb"((\.\./)*\.git)?/annex/objects/\S*--.*\s*")  # a link's target, or a file


def fill_in(git: Git, repository: Repository, index: Index) -> dict[bytes, str]:
    """Replace the LFS pointers just checked out. Returns the kind of each placeholder left."""
    root, pointers, missing = os.fsencode(git.cwd), {}, {}
    for path in index.small_files(_SIZES):
        content = _read(root + b"/" + path)
        if pointer := lfs.POINTER.fullmatch(content):
            pointers[path] = pointer
        elif _ANNEXED.fullmatch(content):
            missing[path] = "git-annex file"
    tracked = _tracked_by_lfs(git, list(pointers)) if pointers else []
    stores = list(lfs.stores(repository)) if tracked else []
    for path in tracked:
        if stored := lfs.find(pointers[path], stores):
            index.restat(path, _replace(git.cwd / os.fsdecode(path), stored))
        else:
            missing[path] = "LFS file"
    return missing


def _read(path: bytes) -> bytes:
    if os.path.islink(path):
        return os.readlink(path)
    with open(path, "rb", buffering=0) as file:
        return file.read(_SIZES.stop)


def _tracked_by_lfs(git: Git, paths: list[bytes]) -> list[bytes]:
    words = git("check-attr", "-z", "--stdin", "filter", stdin=b"\0".join(paths)).split(b"\0")
    return [path for path, name in zip(words[::3], words[2::3], strict=False) if name == b"lfs"]


def _replace(file: Path, content: Path) -> os.stat_result:
    shutil.copyfile(content, file)
    # git compares a file as new as its index by content, and this is not the blob's.
    earlier = file.stat().st_mtime - 2
    os.utime(file, (earlier, earlier))
    return file.stat()
