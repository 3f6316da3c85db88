"""Which candidates a run of a campaign has still to work on."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

from kapso_cost.admission.rules import refusal_after
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.model.events import Started
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.contract.errors import UnknownRefError
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.refs import Pinned

_UNNUMBERED = -1
_LINEAGE = {"branch_name", "solution", "parent_node_id", "parent_branch_name", "parent_commit"}


class Queue(Iterator[Started]):
    """Yields pending nodes, refused ones that a raised limit admits, new refs, then builds.

    A baseline that is still to be measured comes first, and counts as no iteration.

    Every ref is resolved at the start, so that a mistyped one is found before any money is spent.
    Call `next` only under the ledger's lock.
    """

    def __init__(
        self, request: Request, commits: Commits, state: CampaignState, setup: Setup
    ) -> None:
        self._request, self._commits, self._state, self._setup = request, commits, state, setup
        self._pins: dict[str, Pinned] = {}
        self._gone: set[str] = set()
        ready = [*self._unmeasured_baseline(), *self._ready()]
        self._wanted = request.iterations or 0
        if self._wanted:
            new = [node for node in ready if node.node_id == _UNNUMBERED]
            self._wanted += sum(node.is_baseline for node in (*state.nodes, *new))
        listed = len(state.nodes) + sum(node.node_id == _UNNUMBERED for node in ready)
        self.planned = max(listed, self._wanted)  # how many nodes, if nothing stops it early
        self._starts = self._in_order(ready)

    def __next__(self) -> Started:
        return next(self._starts)

    def pin(self, node: Node) -> Pinned:
        pinned = self._pins.get(node.branch_name)
        if pinned and pinned.commit == node.commit:  # or the branch has moved since
            return dataclasses.replace(pinned, parent_ref=node.parent_commit)
        return self._commits.refs.at(node.commit, node.branch_name, node.parent_commit)

    def _unmeasured_baseline(self) -> list[Node]:
        """The baseline's node, if it must still run. A run that only awaits judging counts."""
        nodes, commit = self._state.nodes, self._setup.baseline_commit
        runs = (node for node in nodes if node.is_baseline and node.evaluation_valid)
        if not self._setup.verify or any(run.manifest.get("valid", True) for run in runs):
            return []
        if self._state.pending:
            return nodes[-1:]
        name, tree = self._setup.baseline_ref, self._commits.trees([commit])[commit]
        return [self._new(branch_name=name, commit=commit, tree=tree, is_baseline=True)]

    def _ready(self) -> list[Node]:
        """The candidates that can be listed at the start: all but the new builds."""
        candidates = [node for node in self._state.nodes if not node.is_baseline]
        latest = {node.branch_name: node for node in candidates}
        pending = [node for node in candidates if node.stage == "pending"]
        retried = [self._again(node) for node in latest.values() if self._fits_now(node)]
        self._restore_branches([*(n for n in self._state.nodes if n.stage != "done"), *retried])
        old = [self._at_branch_tip(node) for node in pending + retried]
        fresh, queued = {}, {node.branch_name for node in old}
        for ref in self._request.refs:
            known = latest.get(ref)
            commit = self._at_branch_tip(known).commit if known else self._pin_ref(ref)
            if ref not in queued and not (known and known.commit == commit):
                fresh[ref] = commit
        messages = self._commits.repository.messages(list(fresh.values()))
        ready = old + [
            self._new(branch_name=ref, commit=commit, solution=messages[commit])
            for ref, commit in fresh.items()
        ]
        trees = self._commits.trees(node.commit for node in ready if node.commit)
        ready = [node.model_copy(update={"tree": trees.get(node.commit, "")}) for node in ready]
        return [node for node in ready if node.tree or node.node_id != _UNNUMBERED]

    def _restore_branches(self, nodes: list[Node]) -> None:
        """Create the branches that `clean` deleted, or that a kill kept from being made."""
        for node in nodes:
            name = node.branch_name
            if node.commit and self._setup.owns(name) and not self._commits.refs.has_branch(name):
                with contextlib.suppress(GitFailure):  # a killed run's git made it, or it is pruned
                    self._commits.create_branch(name, node.commit)

    def _in_order(self, ready: list[Node]) -> Iterator[Started]:
        yield from map(self._start, ready)
        while len(self._state.nodes) < self._wanted:
            yield self._start(self._new(branch_name=self._setup.branch(len(self._state.nodes))))

    def _start(self, node: Node) -> Started:
        number = len(self._state.nodes) if node.node_id == _UNNUMBERED else node.node_id
        fields = node.model_dump(include={*_LINEAGE, "commit", "tree", "is_baseline"})
        baselines = itertools.takewhile(lambda each: each.is_baseline, self._state.nodes)
        fields["baselines_before"] = sum(each.node_id < number for each in baselines)
        return Started(node_id=number, **(fields if node.commit else fields | self._parent(number)))

    def _parent(self, number: int) -> dict[str, object]:
        """The best earlier node whose commit still exists, or else the baseline."""
        for best in self._state.ranked() if self._request.params.parent_policy == "best" else ():
            if best.node_id < number and best.commit not in self._gone:
                if self._commits.trees([best.commit]):
                    return _child_of(best.node_id, best.branch_name, best.commit)
                self._gone.add(best.commit)
        return _child_of(None, self._setup.baseline_ref, self._setup.baseline_commit)

    def _new(self, **fields: object) -> Node:
        baseline = _child_of(None, self._setup.baseline_ref, self._setup.baseline_commit)
        return Node.model_validate({"node_id": _UNNUMBERED, **baseline, **fields})

    def _again(self, node: Node) -> Node:
        return self._new(**node.model_dump(include={*_LINEAGE, "commit"}))

    def _at_branch_tip(self, node: Node) -> Node:
        """A node at its branch's present commit, if the branch still exists."""
        with contextlib.suppress(UnknownRefError):
            if node.commit:
                return node.model_copy(update={"commit": self._pin_ref(node.branch_name)})
        return node

    def _pin_ref(self, ref: str) -> str:
        self._pins[ref] = self._commits.refs.pin(ref)
        return self._pins[ref].commit

    def _fits_now(self, node: Node) -> bool:
        refusal, policy = node.cost_refusal, self._state.policy
        if refusal is None or refusal.cap == getattr(policy, refusal.reason):
            return False
        return refusal_after(policy, refusal.estimate, self._state.used) is None


def _child_of(node_id: int | None, branch: str, commit: str) -> dict[str, object]:
    return {"parent_node_id": node_id, "parent_branch_name": branch, "parent_commit": commit}
