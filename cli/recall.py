"""Filling in the parameters of `run --resume` from the campaign."""

import dataclasses
import os
import warnings
from pathlib import Path
from typing import Any

import click

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.executor.opening import find_ours
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.files import FOLDER
from kapso_cost.cli.configured import is_from_file
from kapso_cost.cli.params import was_typed
from kapso_cost.worktree.repository import Repository

_TOGETHER = {"confine": "writable", "writable": "confine"}


def typed_parameters() -> set[str]:
    """The names of the running command's parameters that its command line gave."""
    return set(filter(was_typed, click.get_current_context().params))


def recall(repo: str, given: dict[str, Any], policy: CostPolicy | None) -> dict[str, Any]:
    """The parameters to resume with, and `typed`. `policy` is the settings file's, if it has one.

    This command line comes first, then the earlier ones, then the settings file, and then the rest
    of the last run. `config` is a path or a policy. `import_from` is set if the policy is recalled.
    """
    home = Repository.open(repo).folder
    found = find_ours(home / FOLDER, required=True)
    assert found
    campaign, setup, _ = found
    stored = {"goal": campaign.goal, "minimize": not campaign.maximize, **_stored(setup, home)}
    import_from, typed_before = stored.pop("import_from", None), stored.pop("typed", ())
    typed_before = set(stored if typed_before is None else typed_before)
    typed = typed_parameters()
    in_file = set(filter(is_from_file, given)) | ({"config"} if policy else set())
    recalled = {}
    for name, value in stored.items():
        names = {name, _TOGETHER.get(name, name)}
        if not names & typed and (names & typed_before or not names & in_file):
            recalled[name] = value
    if "config" in recalled:
        recalled |= {"config": recalled["config"] or campaign.policy, "import_from": import_from}
        if not setup.options:
            warnings.warn(
                "an earlier version began this campaign, and stored neither its config's "
                "search_strategy.params nor most options; give again those that it needs",
                stacklevel=1,
            )
    return given | recalled | {"typed": typed | typed_before}


def _stored(setup: Setup, home: Path) -> dict[str, Any]:
    options = dataclasses.asdict(setup.options) if setup.options else {"config": None}
    for name in ("config", "import_from"):
        if path := options.get(name):
            options[name] = os.path.normpath(home / path)
    fixed = {"evaluator", "judge", "cost_per_hour", "verify", "accept", "append_only"}
    return options | setup.model_dump(include={*fixed, "skip_over_budget"})
