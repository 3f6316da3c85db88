"""Which candidates a run of a campaign has still to work on."""

import contextlib
import itertools
from collections.abc import Iterator

from kapso_cost.campaign._checkpoint import Setup
from kapso_cost.campaign._request import Request
from kapso_cost.campaign._state import Campaign, Node, update
from kapso_cost.contract.errors import UnknownRefError
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.refs import Pinned, Refs
from kapso_cost.worktree.repository import Repository


def restore_branches(campaign: Campaign, setup: Setup, refs: Refs, commits: Commits) -> None:
    """A kill can fall between recording a build and naming it."""
    for node in campaign.nodes:
        name = node.branch_name
        is_unfinished_build = node.stage != "done" and name == _branch(setup, node.node_id)
        if is_unfinished_build and node.commit and not refs.has_branch(name):
            with contextlib.suppress(GitFailure):  # the killed run's git has just got there
                commits.create_branch(name, node.commit)


def line_up(
    repository: Repository, request: Request, campaign: Campaign, setup: Setup
) -> tuple[Iterator[Node], dict[str, Pinned]]:
    """The nodes left pending and then the new ones, and the commits of those that have one.

    Every ref is pinned here, so that a mistyped one is found before any money is spent.
    """
    refs = Refs(repository)
    pending = [node for node in campaign.nodes if node.stage == "pending"]
    pins = {node.branch_name: _pin_again(refs, node) for node in pending if node.commit}
    seen = {node.branch_name for node in campaign.nodes if not _may_fit_now(node, campaign)}
    wanted = [ref for ref in dict.fromkeys(request.refs) if ref not in seen]
    pins |= {ref: refs.pin(ref, setup.baseline_commit) for ref in wanted}
    messages = repository.messages([pins[ref].commit for ref in wanted])

    first = len(campaign.nodes)
    built = (_branch(setup, number) for number in range(first, request.iterations or 0))
    new = (
        Node(
            node_id=number,
            stage="pending",
            evaluation_valid=False,
            branch_name=name,
            solution=messages[pins[name].commit] if name in pins else "",
            parent_branch_name=setup.baseline_ref,
            parent_commit=setup.baseline_commit,
        )
        for number, name in enumerate(itertools.chain(wanted, built), first)
    )
    nodes = (
        update(node, commit=pins[node.branch_name].commit) if node.branch_name in pins else node
        for node in itertools.chain(pending, new)
    )
    return nodes, pins


def _branch(setup: Setup, node_id: int) -> str:
    return f"{setup.name}/{node_id}"


def _pin_again(refs: Refs, node: Node) -> Pinned:
    """The user may have mended the branch that the estimator failed on, or deleted it."""
    try:
        return refs.pin(node.branch_name, node.parent_commit)
    except UnknownRefError:
        return refs.pin(node.commit, node.parent_commit)


def _may_fit_now(node: Node, campaign: Campaign) -> bool:
    """Whether it was refused by a limit that has been raised since."""
    refusal = node.cost_refusal
    return refusal is not None and refusal.cap != getattr(campaign.policy, refusal.reason)
