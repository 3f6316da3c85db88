"""Large files, from the store on this machine. Needs no git-lfs, and never downloads."""

import os
import re
import shutil
from pathlib import Path

from kapso_cost.worktree.command import Git
from kapso_cost.worktree.index import Index
from kapso_cost.worktree.repository import Repository

FILTER_OFF = (
    "-c",
    "filter.lfs.process=",
    "-c",
    "filter.lfs.smudge=",
    "-c",
    "filter.lfs.required=false",
)

_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\nsize \d+\n")
_POINTER_SIZES = range(120, 200)


def store(repository: Repository) -> Path:
    return repository.common_dir / repository.git.text("config", "--default=lfs", "lfs.storage")


def fill_in(git: Git, repository: Repository, index: Index) -> list[bytes]:
    """Replace the pointers that were just checked out. Returns those left for lack of content."""
    pointers = _pointers(git, index)
    objects = store(repository) / "objects" if pointers else Path()
    missing = []
    for path, digest in pointers.items():
        content, file = objects / digest[:2] / digest[2:4] / digest, git.cwd / os.fsdecode(path)
        if not content.is_file():
            missing.append(path)
            continue
        shutil.copyfile(content, file)
        # git compares a file as new as its index by content, and this is not the blob's.
        earlier = file.stat().st_mtime - 2
        os.utime(file, (earlier, earlier))
        index.restat(path, file.stat())
    return missing


def _pointers(git: Git, index: Index) -> dict[bytes, str]:
    found = {}
    for path, size in index.sizes():
        if size in _POINTER_SIZES and index.blob(path).startswith(b"100"):
            content = (git.cwd / os.fsdecode(path)).read_bytes()
            if match := _POINTER.fullmatch(content):
                found[path] = match[1].decode()
    if not found:
        return {}
    words = git("check-attr", "-z", "--stdin", "filter", stdin=b"\0".join(found)).split(b"\0")
    filters = zip(words[::3], words[2::3], strict=False)
    return {path: found[path] for path, name in filters if name == b"lfs"}
