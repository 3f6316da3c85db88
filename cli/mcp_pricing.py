"""The MCP tool that prices a working copy, with the campaign's estimator or the project's."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from kapso_cost.campaign.store.reader import read_checkpoint
from kapso_cost.campaign.views.items import dearest_items
from kapso_cost.cli import try_
from kapso_cost.cli.settings import FILE, Settings
from kapso_cost.compare import compare_refs
from kapso_cost.contract.errors import ConfigError
from kapso_cost.worktree.repository import Repository

_LIMITS = ("timeout", "memory_limit", "confine", "writable")


def price_working_copy(folder: Path, home: Path, base: str) -> str:
    """Compare the files in `folder` with `base`, as text. `home` would hold the campaign.

    This changes to the folder that the estimator is imported from. Raises `KapsoCostError`.
    """
    estimator, import_from, options = _of_campaign(home) or _of_settings(folder)
    os.chdir(import_from)
    if str(import_from) not in sys.path:
        sys.path.insert(0, str(import_from))
    confine, writable = options.pop("confine", False), options.get("writable", ())
    options["writable"] = writable if confine or writable else None
    comparison = compare_refs(estimator, base=base, repo=folder, uncommitted=True, **options)
    if comparison.error:
        raise comparison.error
    estimate = comparison.head.estimate
    return f"{comparison.markdown}\n\n{dearest_items(estimate) if estimate else ''}".strip()


def _of_campaign(home: Path) -> tuple[str, Path, dict[str, Any]] | None:
    checkpoint = read_checkpoint(home)
    stored = checkpoint.setup.options if checkpoint and checkpoint.setup else None
    if not (checkpoint and stored and (estimator := checkpoint.campaign_policy.estimator)):
        return None
    import_from = Path(os.path.normpath(home / (stored.import_from or os.curdir)))
    return estimator, import_from, {name: getattr(stored, name) for name in _LIMITS}


def _of_settings(folder: Path) -> tuple[str, Path, dict[str, Any]]:
    *_, users = Repository.open(folder).with_lenders()
    settings, command = Settings.find(users.folder), try_.command
    given = settings.defaults(command) if settings else {}
    if "estimator" not in given:
        raise ConfigError(f"{users.folder / FILE} names no estimator; `kapso-cost init` writes one")
    options = {
        str(param.name): param.type_cast_value(click.Context(command), given[str(param.name)])
        for param in command.params
        if param.name in given and param.name in (*_LIMITS, "unit", "paths", "merge_base")
    }
    return given["estimator"], users.folder, options
