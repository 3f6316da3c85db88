"""What `show` and the report lead with: what a candidate saves, and what it changes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.store.checkpoint import Checkpoint
from kapso_cost.campaign.views.result import Saving, cheaper_tie, lineage, saving_of
from kapso_cost.campaign.views.wording import count
from kapso_cost.compare import Proof, cells, proofs
from kapso_cost.compare.figures import percent, rounded, with_unit
from kapso_cost.contract.errors import CampaignError, KapsoCostError
from kapso_cost.contract.text import clip
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.repository import Repository

_DIFF_LINES = 40


def headline(checkpoint: Checkpoint, node: Node) -> Iterator[tuple[str, str]]:
    """The labelled facts that decide whether to merge a candidate."""
    campaign = checkpoint.campaign
    if found := saving(checkpoint, node):
        yield "Saving", _describe(found, campaign.policy.unit)
    if node.proof and not node.is_baseline:
        yield "Proof", _proof(node.proof)
    if node == campaign.best and (tie := cheaper_tie(campaign)) and tie.cost:
        name = f"{tie.branch_name} (node {tie.node_id})"
        cost = with_unit(tie.cost.amount, tie.cost.unit)
        yield "Cheaper", f"{name} scores the same for {cost}; at weight 0, the earlier one wins"


def saving(checkpoint: Checkpoint, node: Node) -> Saving | None:
    if not (setup := checkpoint.setup):  # Kapso records no baseline
        return None
    return saving_of(checkpoint.campaign, node, setup.baseline_commit, setup.baseline_estimate)


def short_diff(repo: Path, checkpoint: Checkpoint, node: Node) -> list[str]:
    """The first lines of a candidate's change. Empty if it has none, or git no longer has it."""
    lines = []
    with contextlib.suppress(KapsoCostError):
        lines = whole_diff(repo, checkpoint, node).removesuffix("\n").split("\n")
    lines = [line for line in lines if line and not line.startswith("index ")]
    shown = [clip(line, 200) for line in lines[:_DIFF_LINES]]
    if more := len(lines) - len(shown):
        shown.append(f"({count(more, 'more line')}, which `kapso-cost show --diff` prints)")
    return shown


def whole_diff(repo: Path, checkpoint: Checkpoint, node: Node) -> str:
    """A candidate's change from the baseline, as a patch."""
    campaign, setup = checkpoint.campaign, checkpoint.setup
    if setup and not node.commit:
        raise CampaignError(f"node {node.node_id} has no commit, so it has no diff")
    baseline = setup.baseline_commit if setup else lineage(campaign, node)[0].parent_branch_name
    repository = Repository.open(repo)
    commits = Commits(repository)
    if node.commit and not commits.trees([node.commit]):
        raise CampaignError(f"node {node.node_id} has no diff, as {commit_gone(node)}")
    ends = [commits.refs.pin(ref).commit for ref in (baseline, node.commit or node.branch_name)]
    return repository.git("diff-tree", "--patch", "-M", *ends).decode(errors="replace")


def commit_gone(node: Node) -> str:
    return f"its commit {node.commit[:12]} is no longer in the repository"


def _proof(proof: Proof) -> str:
    same = [item for item in proof.items if item.status == "same"]
    if not (proof.same_results and same):
        return f"none, as {proofs.title(proof).lower().removesuffix('.')}"
    listed = ", ".join(f"{item.name} ({cells.count(item.rows or 0, 'row')})" for item in same)
    return f"the same results in {clip(listed, 500)}, on the data of the day that it ran"


def _describe(saving: Saving, unit: str) -> str:
    how = "as measured" if saving.is_measured else "as estimated"
    if not saving.amount:
        return f"none, as it costs the baseline's {with_unit(saving.before, unit)}, {how}"
    share = f" ({percent(abs(saving.amount) / saving.before)})" if saving.before else ""
    size = f"{with_unit(abs(saving.amount), unit)}{share}"
    change = f"from {rounded(saving.before)} to {rounded(saving.after)}, {how}"
    return f"{size}, {change}" if saving.amount > 0 else f"none, as it costs {size} more, {change}"
