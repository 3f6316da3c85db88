"""The layout of `.kapso/`, and atomic writes."""

import collections
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from kapso_cost.contract.errors import CampaignError

FOLDER = ".kapso"
CHECKPOINT = "run_state.json"
JOURNAL = "journal.jsonl"
STATUS = "status.json"
LOCK = "lock"

_OF_A_NODE = re.compile(r"(\d+)\.(\w+\.std(out|err)|artifacts|uncommitted|receipt)")


class Logs(NamedTuple):
    stdout: Path
    stderr: Path

    def existing(self) -> "Logs":
        """These logs, with /dev/null for any that does not exist."""
        return Logs(*(path if path.exists() else Path(os.devnull) for path in self))

    def remove(self) -> None:
        for path in self:
            with writing(path):
                path.unlink(missing_ok=True)


@dataclass(frozen=True)
class NodeFiles:
    """One node's files, in the folder that has its campaign's name."""

    folder: Path
    node_id: int

    def logs(self, role: Literal["builder", "evaluator"]) -> Logs:
        return Logs(*(self.folder / f"{self.node_id}.{role}.{name}" for name in Logs._fields))

    @property
    def receipt(self) -> Path:
        return self.folder / f"{self.node_id}.receipt"

    @property
    def artifacts(self) -> Path:
        return self.folder / f"{self.node_id}.artifacts"

    @property
    def left_out(self) -> Path:
        return self.folder / f"{self.node_id}.uncommitted"


def by_node(folder: Path) -> dict[int, list[Path]]:
    """The `NodeFiles` that exist."""
    found = collections.defaultdict(list)
    for path in sorted(folder.glob("*")):
        if match := _OF_A_NODE.fullmatch(path.name):
            found[int(match[1])].append(path)
    return found


def folder_of(given: str | os.PathLike[str]) -> Path:
    """The `.kapso` folder, given either that or the folder that holds it."""
    return Path(given) if Path(given).name == FOLDER else Path(given, FOLDER)


def replace(path: Path, parts: Iterable[bytes]) -> None:
    """Replace a file atomically. An error, a kill or a power cut leaves the old content."""
    draft = path.with_name(f"{path.name}.new")
    with writing(path):
        try:
            with open(draft, "wb", buffering=2**18) as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def sync(folder: Path) -> None:
    """fsync a folder, so that its entries survive a power failure."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_at(descriptor: int, path: Path) -> bool:
    """Whether an open file still has this name."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CampaignError(
            f"cannot write {path}: {error.strerror or error}. What was recorded is intact, "
            "so fix that, and resume"
        ) from error


def corrupt(path: Path, problem: object) -> CampaignError:
    return CampaignError(f"{path} is corrupt, and was left as it is: {problem}")
