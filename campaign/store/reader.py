"""The one reader of a campaign's files. It never writes, and takes no lock."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from kapso_cost.campaign.model import table
from kapso_cost.campaign.model.campaign import Campaign
from kapso_cost.campaign.store import journal
from kapso_cost.campaign.store.checkpoint import FORMAT_VERSION, KAPSO_SCHEMA_VERSION, Checkpoint
from kapso_cost.campaign.store.files import CHECKPOINT, FOLDER, JOURNAL, STATUS, corrupt, folder_of
from kapso_cost.campaign.store.status import Status
from kapso_cost.contract.errors import CampaignError, WorktreeError
from kapso_cost.contract.values import explain
from kapso_cost.worktree.repository import Repository

_Model = TypeVar("_Model", bound=BaseModel)


def read_campaign(folder: str | os.PathLike[str]) -> Campaign:
    """Read the campaign in `folder`: ours or Kapso's, live or finished. Raises `CampaignError`."""
    return require_checkpoint(folder).campaign


def require_checkpoint(folder: str | os.PathLike[str]) -> Checkpoint:
    if checkpoint := read_checkpoint(folder):
        return checkpoint
    if read_status(folder):
        raise CampaignError(f"the campaign in {folder} has written no {CHECKPOINT} yet")
    raise no_campaign(folder)


def read_checkpoint(folder: str | os.PathLike[str]) -> Checkpoint | None:
    """The checkpoint, with the events that came after it was written."""
    checkpoint = _read(folder_of(folder) / CHECKPOINT, Checkpoint)
    if checkpoint is None or checkpoint.journal_bytes is None:
        return checkpoint
    with _reading(path := folder_of(folder) / JOURNAL, f"it does not go on from {CHECKPOINT}: "):
        lines = journal.lines_after(path, checkpoint.journal_bytes)
        return _replay(checkpoint, lines) if lines else checkpoint


def read_status(folder: str | os.PathLike[str]) -> Status | None:
    return _read(folder_of(folder) / STATUS, Status)


def no_campaign(folder: str | os.PathLike[str]) -> CampaignError:
    return CampaignError(f"{folder} holds no campaign; name the folder with {FOLDER}/{CHECKPOINT}")


def _replay(checkpoint: Checkpoint, lines: list[bytes]) -> Checkpoint:
    nodes = {node.node_id: node for node in checkpoint.nodes}
    for event in map(journal.decode, map(_parse, lines)):
        nodes[event.node_id] = table.apply(nodes.get(event.node_id), event)
    length = (checkpoint.journal_bytes or 0) + sum(len(line) + 1 for line in lines)
    changes = {"nodes": tuple(nodes.values()), "journal_bytes": length}
    checkpoint = checkpoint.model_copy(update=changes)
    checkpoint.require_consistent()
    return checkpoint


def _read(path: Path, model: type[_Model]) -> _Model | None:
    with _reading(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        content = _parse(path.read_bytes())
        _require_known_version(path, content)
        return model.model_validate(content)
    return None


@contextlib.contextmanager
def _reading(path: Path, lead: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CampaignError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        raise corrupt(path, lead + explain(error)) from None
    except (ValueError, TypeError, RecursionError) as error:  # TypeError: a time without a zone
        raise corrupt(path, f"{lead}{error}") from None


def _parse(text: bytes) -> Any:
    """Parse JSON, with None for the NaN that Kapso can write as a score."""
    return json.loads(text, parse_constant=lambda _: None, parse_float=_finite)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"the number {text[:40]} is too large")
    return number


def _require_known_version(path: Path, content: Any) -> None:
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    for key, known in (
        ("format_version", FORMAT_VERSION),
        ("schema_version", KAPSO_SCHEMA_VERSION),
    ):
        if not isinstance(version := content.get(key, known), int):
            raise ValueError(f"{key} is not a whole number")
        if version > known:
            raise CampaignError(
                f"{path} has {key} {version}, which is newer than {known}; upgrade kapso-cost"
            )


def campaign_home(given: str) -> str:
    """The folder that would hold the campaign meant by a DIR.

    From a builder's worktree, that is the user's repository, and from `.`, the top of it.
    """
    if not folder_of(given).exists() and Path(given).is_dir():
        with contextlib.suppress(WorktreeError):
            *borrowers, users = Repository.open(given).with_lenders()
            if borrowers or (given == os.curdir and folder_of(users.folder).exists()):
                return str(users.folder)
    return given
