"""Whose turn it is, and when a campaign stops."""

from dataclasses import dataclass

from kapso_cost.admission.rules import refusal_after
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.book import Book
from kapso_cost.campaign.model.campaign import BUDGET_STOP, FAILURE_STOP, QUEUE_STOP, Node
from kapso_cost.contract.estimate import CostEstimate


@dataclass(frozen=True, kw_only=True)
class Guards:
    """The protections that a user can add to Kapso's rules."""

    max_failures: int | None = None
    skip_duplicates: bool = False


class Turns:
    """The decisions of one run of a campaign. Not thread-safe."""

    def __init__(self, book: Book, guards: Guards) -> None:
        self.book = book
        self.guards = guards
        self.failures = 0  # in a row
        self.stop: str | None = None  # why no more candidates are admitted

    def hear(self, event: events.Event, node: Node) -> None:
        if isinstance(event, events.Refused) and event.refusal.stops_campaign:
            self.stop = self.stop or BUDGET_STOP
        elif node.stage == "evaluated" and node.ending != "interrupted":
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
        book = self.book
        if node.node_id > min(book.pending):
            return None
        if repeat := self.repeat(node):
            return repeat
        if not (refusal := estimate and refusal_after(book.policy, estimate, book.used)):
            return events.Admitted(node_id=node.node_id, estimate=estimate, used=book.cost_used)
        if refusal.stops_campaign and book.running:
            return None
        return events.Refused(node_id=node.node_id, refusal=refusal)

    def stopped_reason(self) -> str:
        """Once the lanes have nothing more to do."""
        decided = (node for node in reversed(self.book.nodes) if node.estimated_cost)
        refusal = next((node.cost_refusal for node in decided), None)  # perhaps an earlier run's
        budget = self.book.policy.campaign_budget  # which may have been raised since
        is_refused = refusal and refusal.stops_campaign and refusal.cap == budget
        return self.stop or (BUDGET_STOP if self.book.is_spent or is_refused else QUEUE_STOP)
