"""A running campaign's nodes, with totals kept up to date so that no event rescans them."""

import bisect
import dataclasses
from collections.abc import Iterator
from decimal import Decimal

from pydantic import BaseModel

from kapso_cost.admission import rules
from kapso_cost.campaign.model import table
from kapso_cost.campaign.model.campaign import Campaign, Node, refusals
from kapso_cost.campaign.model.events import Event
from kapso_cost.contract.values import Amount, exact


class CampaignState:
    """The nodes, with their spend, ranking and stages indexed. Not thread-safe."""

    def __init__(self, campaign: Campaign) -> None:
        self._start = campaign
        self.goal, self.policy, self.maximize = campaign.goal, campaign.policy, campaign.maximize
        self.stopped_reason = campaign.stopped_reason
        self.nodes: list[Node] = []
        self.used = Decimal()  # includes the estimates of running candidates
        self.pending: set[int] = set()
        self.running: set[int] = set()
        self.done: list[int] = []  # sorted by node id, as is `failures`
        self.failures: list[int] = []
        self.refused: set[tuple[str, str]] = set()  # the branches and commits of `refusals`
        self._ranking: list[tuple[Decimal, int]] = []
        self._runs: dict[str, int] = {}
        for node in campaign.nodes:
            self.enter(node)

    def after(self, event: Event) -> Node:
        """The event's node as it would be afterwards. Changes nothing. Raises `IllegalEvent`."""
        if not 0 <= event.node_id <= len(self.nodes):
            raise table.IllegalEvent(f"node {event.node_id} does not follow {len(self.nodes) - 1}")
        return table.apply(self._get(event.node_id), event)

    def enter(self, node: Node) -> None:
        """Add the next node, or replace one that was not done."""
        number = node.node_id
        if self.policy.enabled:
            before = rules.charge(self.policy, old) if (old := self._get(number)) else 0
            rise = rules.EXACT.subtract(rules.charge(self.policy, node), before)
            self.used = rules.EXACT.add(self.used, rise)
        self.nodes[number : number + 1] = [node]
        for stage, members in (("pending", self.pending), ("evaluating", self.running)):
            (members.add if node.stage == stage else members.discard)(number)
        candidate = node.branch_name, node.commit
        (self.refused.add if node.cost_refusal else self.refused.discard)(candidate)
        self._note_run(node)
        if node.stage == "done":
            self._note_result(node)

    def campaign(self) -> Campaign:
        nodes, reason = tuple(self.nodes), self.stopped_reason
        return dataclasses.replace(self._start, nodes=nodes, stopped_reason=reason)

    def ranked(self) -> Iterator[Node]:
        return (self.nodes[number] for _, number in self._ranking)

    def original_of(self, node: Node) -> int | None:
        """The number of the first node that ran with the same files, if any."""
        return self._runs.get(node.tree)

    @property
    def best(self) -> Node | None:
        return next(self.ranked(), None)

    @property
    def cost_used(self) -> float:
        return rules.as_float(self.used)

    @property
    def left(self) -> float | None:
        """What remains of the budget. None when there is no budget."""
        if not self.policy.enabled or (budget := self.policy.campaign_budget) is None:
            return None
        return max(0.0, float(rules.EXACT.subtract(exact(budget), self.used)))

    @property
    def is_spent(self) -> bool:
        return self.left == 0

    def _get(self, number: int) -> Node | None:
        return self.nodes[number] if number < len(self.nodes) else None

    def _note_run(self, node: Node) -> None:
        if node.ending in ("interrupted", "lost"):  # so the same files may run again
            if self._runs.get(node.tree) == node.node_id:
                del self._runs[node.tree]
        elif node.tree and (node.ending or node.stage == "evaluating"):
            self._runs.setdefault(node.tree, node.node_id)

    def _note_result(self, node: Node) -> None:
        bisect.insort(self.done, node.node_id)
        if (value := rules.selection(self.policy, node, self.maximize)).is_finite():
            bisect.insort(self._ranking, (value.copy_negate(), node.node_id))
        else:
            bisect.insort(self.failures, node.node_id)


class PlatformBudget(BaseModel):
    used: Amount
    budget: Amount | None
    unit: str
    refused: int

    @classmethod
    def of(cls, campaign: Campaign | CampaignState) -> "PlatformBudget | None":
        if not (policy := campaign.policy).enabled:
            return None
        refused = (
            campaign.refused if isinstance(campaign, CampaignState) else refusals(campaign.nodes)
        )
        return cls(
            used=campaign.cost_used,
            budget=policy.campaign_budget,
            unit=policy.unit,
            refused=len(refused),
        )
