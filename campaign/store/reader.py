"""The one reader of a campaign's files. It never writes, and takes no lock."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from kapso_cost.campaign.model.campaign import Campaign
from kapso_cost.campaign.store.checkpoint import FORMAT_VERSION, KAPSO_SCHEMA_VERSION, Checkpoint
from kapso_cost.campaign.store.files import CHECKPOINT, FOLDER, STATUS
from kapso_cost.campaign.store.status import Status
from kapso_cost.contract.errors import CampaignError
from kapso_cost.contract.values import explain

_Model = TypeVar("_Model", bound=BaseModel)


def read_campaign(folder: str | os.PathLike[str]) -> Campaign:
    """Read the campaign in `folder`: ours or Kapso's, live or finished. Raises `CampaignError`."""
    if checkpoint := read_checkpoint(folder):
        return checkpoint.campaign
    if read_status(folder):
        raise CampaignError(f"the campaign in {folder} has written no {CHECKPOINT} yet")
    raise no_campaign(folder)


def read_checkpoint(folder: str | os.PathLike[str]) -> Checkpoint | None:
    return _read(folder, CHECKPOINT, Checkpoint)


def read_status(folder: str | os.PathLike[str]) -> Status | None:
    return _read(folder, STATUS, Status)


def no_campaign(folder: str | os.PathLike[str]) -> CampaignError:
    return CampaignError(f"{folder} holds no campaign; name the folder with {FOLDER}/{CHECKPOINT}")


def _read(folder: str | os.PathLike[str], name: str, model: type[_Model]) -> _Model | None:
    path = Path(folder, name) if Path(folder).name == FOLDER else Path(folder, FOLDER, name)
    try:
        content = json.loads(path.read_bytes(), parse_constant=lambda _: None)  # a NaN score
        _require_known_version(path, content)
        return model.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise CampaignError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        problem = explain(error) if isinstance(error, ValidationError) else error
        raise CampaignError(f"{path} is corrupt, and was left as it is: {problem}") from None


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
