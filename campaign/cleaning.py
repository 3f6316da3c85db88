"""Deleting the branches and files of a campaign's candidates that lost."""

import collections
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.steps.build import message_for
from kapso_cost.campaign.store import files
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.lock import Lock
from kapso_cost.campaign.store.reader import require_checkpoint
from kapso_cost.campaign.views import history
from kapso_cost.contract.errors import CampaignError
from kapso_cost.worktree.commits import Branch, Commits
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.scratch import remove


@dataclass(frozen=True)
class Loser:
    """A branch that the campaign made, and the files of its nodes."""

    name: str
    commit: str | None  # None when there is no such branch
    paths: Sequence[Path]
    spared: str = ""  # the reason to keep it anyway, if any


def clean(given: str | os.PathLike[str], *, keep: int, delete: bool) -> list[Loser] | None:
    """List the losers, and with `delete` remove them. None if there is no winner.

    Raises `CampaignError` if the campaign is running.
    """
    folder = files.folder_of(given).absolute()
    if require_checkpoint(folder).setup is None:
        raise CampaignError(f"{folder} holds a campaign that Kapso ran, so its branches are kept")
    repository = Repository.open(folder.parent)
    with Lock(repository.git_dir, folder) as lock:
        lock.claim_folder()
        checkpoint, commits = require_checkpoint(folder), Commits(repository)
        campaign, setup = checkpoint.campaign, checkpoint.setup
        if not (setup and (kept := _best(campaign, commits)[:keep])):
            return None
        # The winners' files stay even when their commits are gone, as after a squash merge.
        kept += history.top(campaign, keep)
        branches = commits.branches(setup.name)
        losers = list(_losers(campaign, setup, kept, branches, folder / setup.name))
        if delete:
            _delete([loser for loser in losers if not loser.spared], commits)
    return losers


def _best(campaign: Campaign, commits: Commits) -> list[Node]:
    """The ranked candidates whose commits still exist, and so can be merged."""
    ranked = history.top(campaign)
    existing = commits.trees(node.commit for node in ranked)
    return [node for node in ranked if node.commit in existing]


def _losers(
    campaign: Campaign,
    setup: Setup,
    kept: Sequence[Node],
    branches: Mapping[str, Branch],
    folder: Path,
) -> Iterator[Loser]:
    turns, paths = collections.defaultdict(list), files.by_node(folder)
    for node in campaign.nodes:  # a candidate that was tried again has two nodes
        turns[node.branch_name.removeprefix("refs/heads/")].append(node)
    unfinished = [node for node in campaign.nodes if node.stage != "done"]
    needed = {node.commit for node in (*kept, *unfinished) if node.commit}
    for name, nodes in turns.items():
        is_built = name == setup.branch(nodes[0].node_id)
        is_needed = any(n.stage != "done" or n.commit in needed for n in nodes)
        own = [path for node in nodes for path in paths.get(node.node_id, ())]
        if is_built and not is_needed and ((branch := branches.get(name)) or own):
            spared = _reason_to_spare(name, branch, nodes, setup) if branch else ""
            yield Loser(name, branch.commit if branch else None, own, spared)


def _reason_to_spare(name: str, branch: Branch, nodes: Sequence[Node], setup: Setup) -> str:
    built = nodes[0].built_commit or nodes[0].commit  # in format 1, only the subject can tell
    if branch.commit != built or branch.subject != message_for(nodes[0]):
        return "you have moved it"
    if name in setup.named_branches or any(node.commit != built for node in nodes):
        return "it was named with --ref"
    return "it is checked out" if branch.is_checked_out else ""


def _delete(losers: Sequence[Loser], commits: Commits) -> None:
    commits.delete_branches({loser.name: loser.commit for loser in losers if loser.commit})
    for path in (path for loser in losers for path in loser.paths):
        with files.writing(path):
            remove(path)
