"""Opening a campaign: a new one, or one that must be the same as it was."""

import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.model.campaign import Campaign, now
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps.evaluate import EVALUATION_FOLDER
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.files import STATUS
from kapso_cost.campaign.store.reader import read_checkpoint
from kapso_cost.contract.errors import CampaignError, ConfigError
from kapso_cost.runner.loading import name_of
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository

_LIMITS = ("cost.cap_per_candidate", "cost.campaign_budget")


def find_ours(folder: Path) -> tuple[Campaign, Setup] | None:
    """The campaign in a `.kapso` folder, if any. Raises if it is not ours to touch."""
    checkpoint = read_checkpoint(folder)
    if checkpoint and checkpoint.setup:
        return checkpoint.campaign, checkpoint.setup
    if checkpoint or (folder / STATUS).exists():
        raise CampaignError(
            f"{folder} holds a campaign of Kapso's, or what is left of one; "
            "move that folder away, or run in another clone"
        )
    return None


def start(repository: Repository, refs: Refs, request: Request) -> tuple[Campaign, Setup]:
    commit = refs.pin("HEAD").commit
    branch = repository.git.text("branch", "--show-current")
    setup = Setup(
        name=f"exp-{os.urandom(3).hex()}",
        baseline_ref=branch or commit,
        baseline_commit=commit,
        evaluator=request.evaluator,
        judge=request.judge and name_of(request.judge),
    )
    return Campaign(goal=request.goal, policy=_policy(request), maximize=request.maximize), setup


def resume(
    repository: Repository, refs: Refs, request: Request, campaign: Campaign, setup: Setup
) -> tuple[Campaign, Setup]:
    policy, raised, problems = _policy(request), [], []
    for name, old, new in _changes(request, campaign, setup):
        is_raise = name in _LIMITS and _limit(new) > _limit(old)
        if is_raise and request.raise_limits:
            raised.append({"setting": name, "from": old, "to": new, "at": now()})
        else:
            remedy = " (--raise-limits allows that)" if is_raise else ""
            problems.append(f"{name} was {old!r}, and is now {new!r}{remedy}")
    if setup.evaluator and _evaluator_changed(repository, refs, setup):
        problems.append(f"the evaluator's {EVALUATION_FOLDER}/ changed on {setup.baseline_ref}")
    if problems:
        raise ConfigError(f"cannot resume with other settings: {'; '.join(problems)}")
    return (
        dataclasses.replace(campaign, policy=policy, stopped_reason=None),
        setup.model_copy(update={"raised_limits": (*setup.raised_limits, *raised)}),
    )


def _policy(request: Request) -> CostPolicy:
    return request.policy if request.policy.enabled else CostPolicy()


def _changes(
    request: Request, campaign: Campaign, setup: Setup
) -> Iterator[tuple[str, object, object]]:
    old, new = campaign.policy, _policy(request)
    keys = CostPolicy.model_fields if old.enabled == new.enabled else ["enabled"]
    direction = {True: "maximize", False: "minimize"}
    settings = [
        *((f"cost.{key}", getattr(old, key), getattr(new, key)) for key in keys),
        ("the goal", campaign.goal, request.goal),
        ("the direction", direction[campaign.maximize], direction[request.maximize]),
        ("the evaluator", setup.evaluator, request.evaluator),
        ("the judge", setup.judge, request.judge and name_of(request.judge)),
    ]
    return (setting for setting in settings if setting[1] != setting[2])


def _limit(value: object) -> float:
    return value if isinstance(value, float) else math.inf


def _evaluator_changed(repository: Repository, refs: Refs, setup: Setup) -> bool:
    if not refs.has_branch(setup.baseline_ref):
        return False
    branch = f"refs/heads/{setup.baseline_ref}"
    return bool(repository.differences(setup.baseline_commit, branch, EVALUATION_FOLDER))
