"""The first facts of `show` and `report`: what a candidate saves, and what it changes."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.store.checkpoint import Checkpoint
from kapso_cost.campaign.views.result import (
    Saving,
    cheaper_tie,
    lineage,
    monthly_saving_of,
    saving_of,
)
from kapso_cost.compare import Proof, proofs
from kapso_cost.compare.figures import percent, plain_unit, rounded, with_unit
from kapso_cost.contract.errors import CampaignError, KapsoCostError
from kapso_cost.contract.text import clip, count, one_line
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.repository import Repository

_DIFF_LINES = 40
_CHANGES = {"A": "added", "D": "deleted"}


def headline(checkpoint: Checkpoint, node: Node) -> Iterator[tuple[str, str]]:
    """The labelled facts that decide whether to merge a candidate."""
    campaign = checkpoint.campaign
    if run := saving_of(checkpoint, node):
        unit, how = campaign.policy.unit, "as measured" if run.is_measured else "as estimated"
        if month := monthly_saving_of(checkpoint, node):
            yield "Saving", _describe(month, unit, "a month", "as forecast")
        yield "For one run" if month else "Saving", _describe(run, run.unit or unit, "a run", how)
    if node.proof and not node.is_baseline:
        yield "Proof", _proof(node.proof)
        for item in node.proof.items:
            if item.status == "accepted":
                yield "Accepted", f"{item.name}: {item.reason}" if item.reason else item.name
    if node == campaign.best and (tie := cheaper_tie(campaign)) and tie.cost:
        name = f"{tie.branch_name} (node {tie.node_id})"
        less = with_unit(tie.cost.amount, tie.cost.unit)
        yield "Cheaper", f"{name} scores the same for {less}; at weight 0, the earlier one wins"


def changed_files(repo: Path, checkpoint: Checkpoint, node: Node) -> dict[str, str]:
    """Each path that differs from the baseline, and how. Empty if git no longer has the commit."""
    fields = []
    with contextlib.suppress(KapsoCostError):
        fields = _diff(repo, checkpoint, node, "-r", "-z", "--name-status").split("\0")
    pairs = zip(fields[::2], fields[1::2], strict=False)  # the last field is empty
    return {path: _CHANGES.get(letter, "changed") for letter, path in pairs}


def file_lines(files: Mapping[str, str]) -> list[str]:
    return [f"{change:<7}  {one_line(path)}" for path, change in files.items()]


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
    return _diff(repo, checkpoint, node, "--patch", "-M")


def _diff(repo: Path, checkpoint: Checkpoint, node: Node, *flags: str) -> str:
    campaign, setup = checkpoint.campaign, checkpoint.setup
    if setup and not node.commit:
        raise CampaignError(f"node {node.node_id} has no commit, so it has no diff")
    baseline = setup.baseline_commit if setup else lineage(campaign, node)[0].parent_branch_name
    repository = Repository.open(repo)
    commits = Commits(repository)
    if node.commit and not commits.trees([node.commit]):
        raise CampaignError(f"node {node.node_id} has no diff, as {commit_gone(node)}")
    ends = [commits.refs.pin(ref).commit for ref in (baseline, node.commit or node.branch_name)]
    printed = repository.git("diff-tree", "--ignore-submodules=none", *flags, *ends)
    return printed.decode(errors="replace")


def commit_gone(node: Node) -> str:
    return f"its commit {node.commit[:12]} is no longer in the repository"


def _proof(proof: Proof) -> str:
    same = [item for item in proof.items if item.status == "same" and item.rows is not None]
    if proof.same_results and not same:
        return "no table was left to compare"
    if not proof.same_results:
        return f"none, as {proofs.title(proof).lower().removesuffix('.')}"
    listed = ", ".join(f"{item.name} ({count(item.rows or 0, 'row')})" for item in same)
    return f"the same results in {clip(listed, 500)}, on the data of the day that it ran"


def _describe(saving: Saving, unit: str, period: str, how: str) -> str:
    if not saving.amount:
        return f"none, as it costs the baseline's {with_unit(saving.before, unit)} {period}, {how}"
    share = f" ({percent(abs(saving.amount) / saving.before)})" if saving.before else ""
    size = f"{with_unit(abs(saving.amount), unit)} {period}{share}"
    factor, _ = plain_unit(unit)
    change = f"from {rounded(saving.before * factor)} to {rounded(saving.after * factor)}, {how}"
    return f"{size}, {change}" if saving.amount > 0 else f"none, as it costs {size} more, {change}"
