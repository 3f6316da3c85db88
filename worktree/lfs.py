"""Large files, from the stores on this machine. Needs no git-lfs, and never downloads."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path

from kapso_cost.worktree.repository import Repository

FILTER_OFF = (
    "-c",
    "filter.lfs.process=",
    "-c",
    "filter.lfs.smudge=",
    "-c",
    "filter.lfs.required=false",
)

POINTER = re.compile(
    rb"version https?://(git-lfs|hawser|git-media)\S+\s+(?P<extensions>(ext-\S+ \S+\s+)*)"
    rb"oid sha256:(?P<digest>[0-9a-f]{64})\s+size (?P<size>\d+)\s*"
)


def store(repository: Repository) -> Path:
    return repository.common_dir / repository.git.text("config", "--default=lfs", "lfs.storage")


def stores(repository: Repository) -> Iterator[Path]:
    """Yield a repository's LFS store and, as git-lfs does, those beside borrowed objects."""
    for each in repository.with_lenders():
        yield store(each)
        listing = each.git("-c", "core.quotePath=false", "count-objects", "--verbose")
        for quoted, path in re.findall(rb'(?m)^alternate: ("?)(.*)\1$', listing):
            objects = os.fsdecode(codecs.escape_decode(path)[0] if quoted else path)
            yield Path(objects).parent / "lfs"


def find(pointer: re.Match[bytes], stores: list[Path]) -> Path | None:
    """The stored file with all of a pointer's content, if any store has one."""
    if pointer["extensions"]:  # what is stored would need the extension's own program
        return None
    digest = pointer["digest"].decode()
    for folder in stores:
        file = folder / "objects" / digest[:2] / digest[2:4] / digest
        if file.is_file() and file.stat().st_size == int(pointer["size"]):
            return file
    return None
