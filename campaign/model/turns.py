"""Whose turn it is, what a run may spend, and when a campaign stops."""

import functools
from dataclasses import dataclass
from decimal import Decimal

from kapso_cost.admission import MeasuredCost
from kapso_cost.admission.rules import EXACT, as_float, charge, refusal_after
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.book import Book
from kapso_cost.campaign.model.campaign import BUDGET_STOP, FAILURE_STOP, QUEUE_STOP, Node
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import exact


@dataclass(frozen=True, kw_only=True)
class Guards:
    """The protections that a user can add to Kapso's rules."""

    max_failures: int | None = None
    skip_duplicates: bool = False
    skip_over_budget: bool = False
    stop_overruns: bool = False


class Turns:
    """The decisions of one run of a campaign. Not thread-safe."""

    def __init__(self, book: Book, guards: Guards) -> None:
        self.book = book
        self.guards = guards
        self.failures = 0  # in a row
        self.stop: str | None = None  # why no more candidates are admitted
        self._excess: dict[int, Decimal] = {}  # what each run has reported above its estimate

    def observe(self, event: events.Event, node: Node) -> None:
        self._excess.pop(node.node_id, None)
        if type(event) is events.Refused and event.refusal.stops_campaign:
            self.stop = self.stop or BUDGET_STOP
        elif node.stage == "evaluated" and node.ending not in ("interrupted", "overrun"):
            self.failures = 0 if node.evaluation_valid else self.failures + 1
            if self.failures == self.guards.max_failures:
                self.stop = self.stop or FAILURE_STOP

    def may_start(self) -> bool | None:
        """Whether to take up another candidate. None while that hangs on what a run costs."""
        if self.stop:
            return False
        return None if self.book.is_spent and self.book.running else not self.book.is_spent

    def repeat(self, node: Node) -> events.Repeated | None:
        original = self.book.original_of(node) if self.guards.skip_duplicates else None
        return (
            None if original is None else events.Repeated(node_id=node.node_id, original=original)
        )

    def admission(self, node: Node, estimate: CostEstimate | None) -> events.Event | None:
        """What becomes of an estimated candidate. None when it has to wait.

        Candidates are admitted in order. One that only misses the budget for the
        estimates held by running ones waits to see what those really cost.
        """
        book, number = self.book, node.node_id
        if number > min(book.pending):
            return None
        if repeat := self.repeat(node):
            return repeat
        used = self._reported() if self.guards.stop_overruns else book.used
        if not (refusal := estimate and refusal_after(book.policy, estimate, used)):
            limit = self._limit(used) if estimate else None
            return events.Admitted(
                node_id=number, estimate=estimate, used=as_float(used), limit=limit
            )
        if refusal.stops_campaign and book.running:
            return None
        if refusal.stops_campaign and self.guards.skip_over_budget:
            return events.Skipped(node_id=number, refusal=refusal, left=book.left or 0)
        return events.Refused(node_id=number, refusal=refusal)

    def note_total(self, node: Node, total: MeasuredCost) -> events.Overrun | None:
        """Note what a run has cost so far, and say which limit that passes, if any.

        Every run holds at least its estimate, so one that keeps to it passes nothing.
        """
        policy = self.book.policy
        excess = max(Decimal(), EXACT.subtract(exact(total.amount), charge(policy, node)))
        self._excess[node.node_id] = excess
        cap, budget = policy.cap_per_candidate, policy.campaign_budget
        if cap is not None and total.amount > cap:
            return events.Overrun(reason="cap_per_candidate", limit=cap, total=total)
        if budget is not None and excess and self._reported() > exact(budget):
            return events.Overrun(reason="campaign_budget", limit=budget, total=total)
        return None

    def stopped_reason(self) -> str:
        """Why the campaign ended. Ask when the lanes have nothing more to do."""
        decided = (node for node in reversed(self.book.nodes) if node.estimated_cost)
        refusal = next((node.cost_refusal for node in decided), None)  # perhaps an earlier run's
        budget = self.book.policy.campaign_budget  # which may have been raised since
        is_refused = refusal and refusal.stops_campaign and refusal.cap == budget
        is_exhausted = self.book.is_spent or (is_refused and not self.guards.skip_over_budget)
        return self.stop or (BUDGET_STOP if is_exhausted else QUEUE_STOP)

    def _reported(self) -> Decimal:
        return functools.reduce(EXACT.add, self._excess.values(), self.book.used)

    def _limit(self, used: Decimal) -> float | None:
        cap, budget = self.book.policy.cap_per_candidate, self.book.policy.campaign_budget
        left = None if budget is None else as_float(EXACT.subtract(exact(budget), used))
        return min((limit for limit in (cap, left) if limit is not None), default=None)
