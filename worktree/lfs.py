"""Replacing LFS pointers with files from this machine. Needs no git-lfs, and never downloads."""

import codecs
import os
import re
import shutil
from collections.abc import Iterator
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

_POINTER = re.compile(
    rb"version https?://(git-lfs|hawser|git-media)\S+\s+(?P<extensions>(ext-\S+ \S+\s+)*)"
    rb"oid sha256:(?P<digest>[0-9a-f]{64})\s+size (?P<size>\d+)\s*"
)
_SIZES = range(20, 1024)  # an LFS pointer is under 1024 bytes, by its specification
_ANNEXED = re.compile(rb"((\.\./)*\.git)?/annex/objects/\S*--.*\s*")  # a link's target, or a file


def store(repository: Repository) -> Path:
    return repository.common_dir / repository.git.text("config", "--default=lfs", "lfs.storage")


def _stores(repository: Repository) -> Iterator[Path]:
    """Yield a repository's LFS store and, as git-lfs does, those of its alternates."""
    for each in repository.with_lenders():
        yield store(each)
        listing = each.git("-c", "core.quotePath=false", "count-objects", "--verbose")
        for quoted, path in re.findall(rb'(?m)^alternate: ("?)(.*)\1$', listing):
            objects = os.fsdecode(codecs.escape_decode(path)[0] if quoted else path)
            yield Path(objects).parent / "lfs"


def _find(pointer: re.Match[bytes], stores: list[Path]) -> Path | None:
    """The stored file with all of a pointer's content, if any store has one."""
    if pointer["extensions"]:  # only the extension's program can decode it
        return None
    digest = pointer["digest"].decode()
    for folder in stores:
        file = folder / "objects" / digest[:2] / digest[2:4] / digest
        if file.is_file() and file.stat().st_size == int(pointer["size"]):
            return file
    return None


def replace_pointers(git: Git, repository: Repository, index: Index) -> dict[bytes, str]:
    """Replace the LFS pointers just checked out. Returns the kind of each file still missing."""
    root, pointers, missing = os.fsencode(git.cwd), {}, {}
    for path in index.small_files(_SIZES):
        content = _read(root + b"/" + path)
        if pointer := _POINTER.fullmatch(content):
            pointers[path] = pointer
        elif _ANNEXED.fullmatch(content):
            missing[path] = "git-annex file"
    tracked = _tracked_by_lfs(git, list(pointers)) if pointers else []
    stores = list(_stores(repository)) if tracked else []
    for path in tracked:
        if stored := _find(pointers[path], stores):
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
    # Backdate the file. git rereads one that is as new as the index, and would see it as modified.
    earlier = file.stat().st_mtime - 2
    os.utime(file, (earlier, earlier))
    return file.stat()
