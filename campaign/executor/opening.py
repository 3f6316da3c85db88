"""Starting a campaign, or reopening one and checking that its settings have not changed."""

import dataclasses
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.model.campaign import EVALUATION_FOLDER, Campaign, now
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps.evaluator import tampering
from kapso_cost.campaign.store.checkpoint import RaisedLimit, Setup
from kapso_cost.campaign.store.files import CHECKPOINT, JOURNAL, STATUS
from kapso_cost.campaign.store.reader import read_checkpoint
from kapso_cost.contract.errors import CampaignError, ConfigError
from kapso_cost.runner.loading import name_of
from kapso_cost.worktree.commits import Commits

_LIMITS = ("cost.cap_per_candidate", "cost.campaign_budget")


class Opened(NamedTuple):
    campaign: Campaign
    setup: Setup
    journal_bytes: int = 0


def find_ours(folder: Path, *, required: bool = False) -> Opened | None:
    """The campaign in a `.kapso` folder, if any. Raises `CampaignError` if it is Kapso's."""
    checkpoint = read_checkpoint(folder)
    if checkpoint and checkpoint.setup:
        return Opened(checkpoint.campaign, checkpoint.setup, checkpoint.journal_bytes or 0)
    if checkpoint or (folder / STATUS).exists() or (folder / JOURNAL).exists():
        raise CampaignError(
            f"{folder} holds a campaign of Kapso's, or what is left of one; "
            "move that folder away, or run in another clone"
        )
    if required:
        raise CampaignError(f"{folder.parent} has no campaign to resume; start one instead")
    return None


def open_campaign(folder: Path, commits: Commits, request: Request) -> Opened:
    if (found := find_ours(folder)) is None:
        return _start(commits, request)
    if not request.resume:
        raise CampaignError(f"{folder} holds a campaign; add --resume, or move that folder away")
    campaign, setup, offset = found
    trees = commits.trees([setup.baseline_commit, *_commits_without_trees(campaign)])
    if setup.baseline_commit not in trees:
        setup = _with_new_baseline(commits, setup)
    campaign, setup = _resume(commits, request, campaign, setup)
    if offset and not (folder / JOURNAL).exists():
        offset = 0
        if found.campaign.stopped_reason is None:
            missing = f"{folder / JOURNAL} is missing, with any charge that {CHECKPOINT} lacks"
            warnings.warn(missing, stacklevel=1)
    nodes = (
        n.model_copy(update={"tree": n.tree or trees.get(n.commit, "")}) for n in campaign.nodes
    )
    return Opened(dataclasses.replace(campaign, nodes=tuple(nodes)), setup, offset)


def _commits_without_trees(campaign: Campaign) -> list[str]:
    """The commits whose trees are not recorded, as in format 1."""
    return [node.commit for node in campaign.nodes if node.commit and not node.tree]


def _start(commits: Commits, request: Request) -> Opened:
    commit = commits.refs.pin("HEAD").commit
    branch = commits.repository.git.text("branch", "--show-current")
    setup = Setup(
        name=f"exp-{os.urandom(3).hex()}",
        baseline_ref=branch or commit,
        baseline_commit=commit,
        evaluator=request.evaluator,
        judge=request.judge and name_of(request.judge),
        cost_per_hour=request.hourly_rate,
        skip_over_budget=request.skip_over_budget,
        verify=request.verify,
        accept=tuple(request.accept),
        append_only=request.append_only,
        options=request.to_store(commits.repository.folder),
    )
    campaign = Campaign(goal=request.goal, policy=_policy(request), maximize=request.maximize)
    return Opened(campaign, setup)


def _with_new_baseline(commits: Commits, setup: Setup) -> Setup:
    if setup.verify:
        raise CampaignError(
            f"the baseline {setup.baseline_commit[:12]}, which every proof is against, is no "
            "longer in the repository; fetch it, or start another campaign"
        )
    has_branch = commits.refs.has_branch(setup.baseline_ref)
    commit = commits.refs.pin(f"refs/heads/{setup.baseline_ref}" if has_branch else "HEAD").commit
    ref = setup.baseline_ref if has_branch else commit
    warnings.warn(
        f"the baseline {setup.baseline_commit[:12]} is no longer in the repository, so "
        f"{ref} takes its place, with whatever {EVALUATION_FOLDER}/ that has",
        stacklevel=1,
    )
    changes = {"baseline_ref": ref, "baseline_commit": commit, "baseline_estimate": None}
    return setup.model_copy(update=changes)


def _resume(
    commits: Commits, request: Request, campaign: Campaign, setup: Setup
) -> tuple[Campaign, Setup]:
    policy, raised, problems = _policy(request), [], []
    for name, old, new in _changes(request, campaign, setup):
        is_raise = name in _LIMITS and _limit(new) > _limit(old)
        if is_raise and request.raise_limits:
            change = {"setting": name, "from": old, "to": new, "at": now()}
            raised.append(RaisedLimit.model_validate(change))
        else:
            remedy = " (--raise-limits allows that)" if is_raise else ""
            problems.append(f"{name} was {old!r}, and is now {new!r}{remedy}")
    if setup.evaluator and _evaluator_changed(commits, setup):
        problems.append(f"the evaluator's {EVALUATION_FOLDER}/ changed on {setup.baseline_ref}")
    if problems:
        remedy = "To start a new campaign with them, move .kapso/ away"
        raise ConfigError(f"cannot resume with other settings: {'; '.join(problems)}. {remedy}")
    named = (ref.removeprefix("refs/heads/") for ref in (*setup.named_branches, *request.refs))
    updates = {
        "raised_limits": (*setup.raised_limits, *raised),
        "skip_over_budget": request.skip_over_budget,
        "options": request.to_store(commits.repository.folder),
        "named_branches": tuple(sorted(set(filter(setup.owns, named)))),
    }
    campaign = dataclasses.replace(campaign, policy=policy, stopped_reason=None)
    return campaign, setup.model_copy(update=updates)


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
        ("verifying (--verify)", setup.verify, request.verify),
        ("what is accepted (--accept)", sorted(setup.accept), sorted(request.accept)),
        ("--append-only", setup.append_only, request.append_only),
        ("the cost per hour (--cost-per-hour)", setup.cost_per_hour, request.hourly_rate),
        ("the judge", setup.judge, request.judge and name_of(request.judge)),
    ]
    return (setting for setting in settings if setting[1] != setting[2])


def _limit(value: object) -> float:
    return value if isinstance(value, float) else math.inf


def _evaluator_changed(commits: Commits, setup: Setup) -> bool:
    if not commits.refs.has_branch(setup.baseline_ref):
        return False
    tip = commits.refs.pin(f"refs/heads/{setup.baseline_ref}").commit
    return bool(tampering(commits, setup, tip))
