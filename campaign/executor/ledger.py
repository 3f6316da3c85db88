"""The state that lanes share: whose turn it is, and what has been charged."""

import dataclasses
import json
import threading
from collections.abc import Iterator
from pathlib import Path

from kapso_cost.admission import admit, budget_spent
from kapso_cost.campaign.model.campaign import BUDGET_STOP, Campaign, Node, reject, update
from kapso_cost.campaign.store import files
from kapso_cost.campaign.store.checkpoint import Setup, dump_node, encode
from kapso_cost.contract.estimate import CostEstimate


class Halted(Exception):
    """The campaign is ending, so this candidate stays pending for a resume."""


class Ledger:
    """Thread-safe. A change that cannot be saved has not happened."""

    def __init__(self, path: Path, campaign: Campaign, setup: Setup) -> None:
        self.campaign = campaign
        self.setup = setup
        self._path = path
        self._encoded = [self._encode(node) for node in campaign.nodes]
        self._changed = threading.Condition()
        self._halted = False
        self._save(campaign, self._encoded)

    def take(self, queue: Iterator[Node]) -> Node | None:
        """The next candidate to work on, unless the campaign is over."""
        with self._changed:
            self._changed.wait_for(lambda: self._halted or not (self._busy() and self._spent()))
            if self._halted or self._spent() or (node := next(queue, None)) is None:
                return None
            return self.record(node, save=False)

    def admit(self, node: Node, estimate: CostEstimate | None) -> tuple[Node, float]:
        """Refuse a candidate, or charge its estimate. Also returns the spend before it.

        Candidates are admitted in order. One that only misses the budget for the
        estimates held by running ones waits to see what those really cost.
        """

        def may_decide() -> bool:
            earlier = self.campaign.nodes[: node.node_id]
            if any(other.stage == "pending" for other in earlier):
                return False
            refusal = estimate and self._busy() and admit(policy, estimate, self.campaign.nodes)
            return not (refusal and refusal.stops_campaign)

        policy = self.campaign.policy
        with self._changed:
            self._changed.wait_for(lambda: self._halted or may_decide())
            if self._halted:
                raise Halted
            used = self.campaign.cost_used
            node = update(node, estimated_cost=estimate, stage="evaluating")
            if refusal := estimate and admit(policy, estimate, self.campaign.nodes):
                node = reject(node, refusal.feedback, cost_refusal=refusal, stage="done")
                self._halted = refusal.stops_campaign
            return self.record(node), used

    def record(self, node: Node, *, save: bool = True) -> Node:
        with self._changed:
            nodes, encoded = list(self.campaign.nodes), list(self._encoded)
            place = slice(node.node_id, node.node_id + 1)
            nodes[place], encoded[place] = [node], [self._encode(node)]
            campaign = dataclasses.replace(self.campaign, nodes=tuple(nodes))
            if save:
                self._save(campaign, encoded)
            self.campaign, self._encoded = campaign, encoded
            self._changed.notify_all()
        return node

    def halt(self) -> None:
        """Admit no more. Evaluations under way are paid for, so they may finish."""
        with self._changed:
            self._halted = True
            self._changed.notify_all()

    def close(self) -> None:
        """Record a normal end, and why."""
        decided = (node for node in reversed(self.campaign.nodes) if node.estimated_cost)
        refusal = next((node.cost_refusal for node in decided), None)
        budget = self.campaign.policy.campaign_budget  # which may have been raised since
        exhausted = self._spent() or (refusal and refusal.stops_campaign and refusal.cap == budget)
        reason = BUDGET_STOP if exhausted else "max_iterations"
        self.campaign = dataclasses.replace(self.campaign, stopped_reason=reason)
        self._save(self.campaign, self._encoded)

    def _busy(self) -> bool:
        return any(node.stage == "evaluating" for node in self.campaign.nodes)

    def _spent(self) -> bool:
        return budget_spent(self.campaign.policy, self.campaign.nodes)

    def _encode(self, node: Node) -> str:
        return json.dumps(dump_node(node, self.campaign.policy), allow_nan=False)

    def _save(self, campaign: Campaign, encoded: list[str]) -> None:
        files.replace(self._path, encode(campaign, self.setup, encoded))
