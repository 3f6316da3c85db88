"""Which candidates a run of a campaign has still to work on."""

import contextlib
import itertools
from collections.abc import Iterator

from kapso_cost.admission import admit
from kapso_cost.campaign.model.campaign import Campaign, Node, update
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.contract.errors import UnknownRefError
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.refs import Pinned, Refs
from kapso_cost.worktree.repository import Repository

_LINEAGE = {"branch_name", "solution", "parent_node_id", "parent_branch_name", "parent_commit"}


def restore_branches(campaign: Campaign, setup: Setup, refs: Refs, commits: Commits) -> None:
    """A kill can fall between recording a build and naming it."""
    for node in campaign.nodes:
        name = node.branch_name
        is_unfinished_build = node.stage != "done" and name == _branch(setup, node.node_id)
        if is_unfinished_build and node.commit and not refs.has_branch(name):
            with contextlib.suppress(GitFailure):  # the killed run's git has just got there
                commits.create_branch(name, node.commit)


def plan_queue(
    repository: Repository, request: Request, campaign: Campaign, setup: Setup
) -> tuple[Iterator[Node], dict[str, Pinned]]:
    """The queue, and the commits of those in it that need no building.

    First come the nodes left pending, then refused ones that a raised limit now
    admits, then new ones. Every ref is pinned here, so that a mistyped one is
    found before any money is spent.
    """
    refs, numbers = Refs(repository), itertools.count(len(campaign.nodes))
    latest = {node.branch_name: node for node in campaign.nodes}
    pending = [node for node in campaign.nodes if node.stage == "pending"]
    retried = [node for node in latest.values() if _fits_now(node, campaign)]
    pins = {node.branch_name: _pin_again(refs, node) for node in pending + retried if node.commit}
    fresh = {}
    for ref in request.refs:
        known = latest.get(ref)
        pinned = _pin_again(refs, known) if known else refs.pin(ref, setup.baseline_commit)
        if ref not in pins and not (known and known.commit == pinned.commit):
            fresh[ref] = pinned
    pins |= fresh
    messages = repository.messages([pinned.commit for pinned in fresh.values()])

    def new(number: int, **fields: object) -> Node:
        parent = {"parent_branch_name": setup.baseline_ref, "parent_commit": setup.baseline_commit}
        start = {"node_id": number, "stage": "pending", "evaluation_valid": False}
        return Node.model_validate(start | parent | fields)

    ready = [
        *pending,
        *(new(next(numbers), **node.model_dump(include=_LINEAGE)) for node in retried),
        *(new(next(numbers), branch_name=r, solution=messages[p.commit]) for r, p in fresh.items()),
    ]
    ready = [
        update(n, commit=pins[n.branch_name].commit) if n.branch_name in pins else n for n in ready
    ]
    unbuilt = range(next(numbers), request.iterations or 0)
    return itertools.chain(ready, (new(n, branch_name=_branch(setup, n)) for n in unbuilt)), pins


def _branch(setup: Setup, node_id: int) -> str:
    return f"{setup.name}/{node_id}"


def _pin_again(refs: Refs, node: Node) -> Pinned:
    """The user may have mended a candidate's branch since, or deleted it."""
    try:
        return refs.pin(node.branch_name, node.parent_commit)
    except UnknownRefError:
        return refs.at(node.commit, parent=node.parent_commit)


def _fits_now(node: Node, campaign: Campaign) -> bool:
    refusal = node.cost_refusal
    if refusal is None or refusal.cap == getattr(campaign.policy, refusal.reason):
        return False
    return admit(campaign.policy, refusal.estimate, campaign.nodes) is None
