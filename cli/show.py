"""kapso-cost show"""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.store import files
from kapso_cost.campaign.store.reader import require_checkpoint
from kapso_cost.campaign.views.history import entry
from kapso_cost.campaign.views.result import lineage
from kapso_cost.campaign.views.wording import (
    count_candidates,
    duration,
    no_winner,
    outcome,
    shown_outcome,
)
from kapso_cost.cli.headline import (
    changed_files,
    commit_gone,
    file_lines,
    headline,
    short_diff,
    whole_diff,
)
from kapso_cost.cli.history import as_record, folder_argument
from kapso_cost.cli.output import say, say_json
from kapso_cost.compare.figures import figure, with_unit
from kapso_cost.contract.errors import CampaignError, WorktreeError
from kapso_cost.contract.text import one_line
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.repository import Repository


@click.command("show", short_help="Show the best candidate, and how to merge it.")
@folder_argument
@click.argument("name", metavar="[NODE]", required=False)
@click.option("--diff", is_flag=True, help="Add its whole change from the baseline.")
@click.option("--json", "as_json", is_flag=True, help="Print it as `history --json` does.")
def command(*, folder: str, name: str | None, diff: bool, as_json: bool) -> None:
    """Show one candidate of the campaign in DIR, ours or Kapso's.

    NODE is its number or its branch. The default is the best.
    """
    checkpoint, home = require_checkpoint(folder), files.folder_of(folder)
    campaign, setup = checkpoint.campaign, checkpoint.setup
    node = _find(campaign, name)
    change = whole_diff(home.parent, checkpoint, node) if diff else None
    if as_json:
        say_json(as_record(campaign, node) | ({} if change is None else {"diff": change}))
        return
    place = "the best" if node == campaign.best else shown_outcome(node)
    say(one_line(f"Node {node.node_id}, {node.branch_name} ({place})"))
    excerpt = [] if diff else short_diff(home.parent, checkpoint, node)
    changed = file_lines(changed_files(home.parent, checkpoint, node))
    facts = [
        *headline(checkpoint, node),
        ("Files", "".join(f"\n{line}" for line in changed)),
        ("Diff", "".join(f"\n{line}" for line in excerpt)),
        *_facts(campaign, node),
        *(_files(home / setup.name, node) if setup else ()),
    ]
    for label, text in [*facts, ("Merge it", _merge_command(home.parent, node))]:
        if text:
            say(entry(label, text))
    if change is not None:
        say("\n" + (change.removesuffix("\n") or "It has the baseline's files."))


def _find(campaign: Campaign, name: str | None) -> Node:
    listing = f"it has {count_candidates(campaign.nodes)}, which `kapso-cost history` lists"
    if name is None:
        if best := campaign.best:
            return best
        raise CampaignError(f"{no_winner(campaign.nodes)}, so name one; {listing}")
    nodes = {n.branch_name: n for n in campaign.nodes} | {str(n.node_id): n for n in campaign.nodes}
    if name not in nodes:
        raise CampaignError(f"the campaign has no node {name!r}; {listing}")
    return nodes[name]


def _facts(campaign: Campaign, node: Node) -> Iterator[tuple[str, str]]:
    line = lineage(campaign, node)
    names = [line[0].parent_branch_name or "?", *(each.branch_name for each in line)]
    is_from_the_baseline = names[0] == names[1] and line[0].commit == line[0].parent_commit
    yield "Idea", node.solution
    yield "Lineage", " -> ".join(names[is_from_the_baseline:])
    yield "Score", "none" if node.score is None else figure(node.score)
    if estimate := node.estimated_cost:
        yield "Estimate", f"{with_unit(estimate.amount, estimate.unit)} ({estimate.basis})"
    if node.cost and not node.cost_refusal:
        kind = "measured" if node.measured_cost else "its estimate"
        label = "Cost of verifying" if node.proof else "Cost"
        yield label, f"{with_unit(node.cost.amount, node.cost.unit)} ({kind})"
    if node.build_seconds is not None:
        yield "Time building", duration(node.build_seconds)
    yield "Metrics", ", ".join(f"{name} {figure(value)}" for name, value in node.metrics.items())
    yield "Feedback", node.feedback


def _files(folder: Path, node: Node) -> Iterator[tuple[str, str]]:
    own = files.NodeFiles(folder, node.node_id)
    has_run = node.ending or node.stage == "evaluating"  # its logs are opened before admission
    logs = [*own.logs("builder"), *(own.logs("evaluator") if has_run else ())]
    for label, paths in (
        ("Logs", logs),
        ("Artifacts", [own.artifacts]),
        ("Not committed", [own.left_out]),
    ):
        yield label, "\n".join(str(path) for path in paths if path.exists())


def _merge_command(repo: Path, node: Node) -> str:
    """The `git merge` of what was evaluated: by its branch, or its commit if that has moved."""
    if outcome(node) not in ("ok", "unscored") or (node.proof and node.score is None):
        return ""
    target = node.commit or node.branch_name  # Kapso records no commit
    with contextlib.suppress(WorktreeError):
        if node.commit:
            commits = Commits(Repository.open(repo))
            if not commits.trees([node.commit]):
                return f"you cannot, as {commit_gone(node)}"
            # git takes a tag before a branch of the same name.
            name = commits.refs.at(node.commit, node.branch_name).git_ref
            target = name if commits.refs.pin(name).commit == node.commit else target
    place = [] if os.path.samefile(repo, os.curdir) else ["-C", str(repo)]
    return shlex.join(["git", *place, "merge", *["--"] * target.startswith("-"), target])
