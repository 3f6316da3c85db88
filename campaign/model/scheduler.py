"""Deciding which candidate runs next, what it may spend, and when the campaign stops."""

import decimal
import functools
import sys
from decimal import Decimal

from kapso_cost.admission import MeasuredCost
from kapso_cost.admission.rules import EXACT, as_float, charge, refusal_after, selection
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import (
    BUDGET_STOP,
    FAILURE_STOP,
    PATIENCE_STOP,
    QUEUE_STOP,
    Node,
)
from kapso_cost.campaign.model.options import RunOptions
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import exact

_ROUND_DOWN = decimal.Context(prec=15, rounding=decimal.ROUND_DOWN)  # a float keeps 15 digits


class Scheduler:
    """The decisions of one run of a campaign. Not thread-safe.

    `planned` is how many nodes the campaign will have if nothing stops it.
    """

    def __init__(
        self, state: CampaignState, options: RunOptions, planned: int = sys.maxsize
    ) -> None:
        self.state = state
        self.options = options
        self.failures = 0  # in a row
        self.without_gain = 0  # candidates in a row that have not beaten the best
        self.stop: str | None = None  # why no more candidates are admitted
        self._planned = planned
        self._best_value = self._value(state.best)
        self._in_lanes: set[int] = set()
        # By node id, amounts above a run's estimate: what it has reported, and what is reserved for
        # it.
        self._excess: dict[int, Decimal] = {}
        self._allowance: dict[int, Decimal] = {}

    def observe(self, event: events.Event, node: Node) -> None:
        """Update the counters after an event is recorded. `node` is as the event left it."""
        number = node.node_id
        self._excess.pop(number, None)
        self._allowance.pop(number, None)
        (self._in_lanes.discard if node.stage == "done" else self._in_lanes.add)(number)
        if isinstance(event, events.Admitted) and event.limit:
            self._allowance[number] = self._above_estimate(node, event.limit)
        if type(event) is events.Refused and event.refusal.stops_campaign:
            self.stop = self.stop or BUDGET_STOP
        elif node.is_baseline:
            return
        elif node.stage == "evaluated" and node.ending not in ("interrupted", "overrun"):
            self.failures = 0 if node.evaluation_valid else self.failures + 1
            if self.failures == self.options.max_failures:
                self.stop = self.stop or FAILURE_STOP
        elif node.stage == "done" and node.ending != "interrupted":
            value = self._value(node)
            self.without_gain = 0 if value > self._best_value else self.without_gain + 1
            self._best_value = max(self._best_value, value)

    def may_start(self) -> bool | None:
        """Whether to start another candidate. None means wait for another lane to finish."""
        if self.stop:
            return False
        if self._is_out_of_patience():
            return None if self._in_lanes else False
        return None if self.state.is_spent and self.state.running else not self.state.is_spent

    def repeat(self, node: Node) -> events.Repeated | None:
        may_skip = self.options.skip_duplicates and not node.is_baseline
        original = self.state.original_of(node) if may_skip else None
        return (
            None if original is None else events.Repeated(node_id=node.node_id, original=original)
        )

    def admission(self, node: Node, estimate: CostEstimate | None) -> events.Event | None:
        """The event that admits, refuses or skips a candidate. None if it has to wait.

        Candidates are admitted in order. If one fails to fit only because of the budget that is
        reserved for running ones, it waits until their real costs are known.
        """
        state, number = self.state, node.node_id
        if number > min(state.pending):
            return None
        if repeat := self.repeat(node):
            return repeat
        used = self._reported() if self.options.stop_overruns else state.used
        if not (refusal := estimate and refusal_after(state.policy, estimate, used)):
            if estimate and state.running and not self._has_room_for(estimate):
                return None
            limit = self._limit(node, estimate) if estimate else None
            return events.Admitted(
                node_id=number, estimate=estimate, used=as_float(used), limit=limit
            )
        if refusal.stops_campaign and state.running:
            return None
        if refusal.stops_campaign and self.options.skip_over_budget:
            return events.Skipped(node_id=number, refusal=refusal, left=state.left or 0)
        return events.Refused(node_id=number, refusal=refusal)

    def note_total(self, node: Node, total: MeasuredCost) -> events.Overrun | None:
        """Note what a run has cost so far, and say which limit that passes, if any.

        A run within its own estimate or limit is never blamed for passing the budget.
        """
        policy = self.state.policy
        self._excess[node.node_id] = excess = self._above_estimate(node, total.amount)
        is_past_its_own = excess > self._allowance.get(node.node_id, 0)
        cap, budget = policy.cap_per_candidate, policy.campaign_budget
        if cap is not None and total.amount > cap:
            return events.Overrun(reason="cap_per_candidate", limit=cap, total=total)
        if budget is not None and is_past_its_own and self._held() > exact(budget):
            return events.Overrun(reason="campaign_budget", limit=budget, total=total)
        return None

    def stopped_reason(self) -> str:
        """Why the campaign ended. Ask when the lanes have nothing more to do."""
        decided = (node for node in reversed(self.state.nodes) if node.estimated_cost)
        refusal = next((node.cost_refusal for node in decided), None)  # maybe before a resume
        budget = self.state.policy.campaign_budget  # which may have been raised since
        is_refused = refusal and refusal.stops_campaign and refusal.cap == budget
        is_exhausted = self.state.is_spent or (is_refused and not self.options.skip_over_budget)
        otherwise = PATIENCE_STOP if self._is_out_of_patience() else QUEUE_STOP
        return self.stop or (BUDGET_STOP if is_exhausted else otherwise)

    def _is_out_of_patience(self) -> bool:
        return self.options.patience is not None and self.without_gain >= self.options.patience

    def _value(self, node: Node | None) -> Decimal:
        return selection(self.state.policy, node, self.state.maximize) if node else Decimal("-inf")

    def _above_estimate(self, node: Node, amount: float) -> Decimal:
        return max(Decimal(), EXACT.subtract(exact(amount), charge(self.state.policy, node)))

    def _reported(self) -> Decimal:
        """The spend, with each run at the higher of its estimate and its running total."""
        return functools.reduce(EXACT.add, self._excess.values(), self.state.used)

    def _held(self) -> Decimal:
        """The spend, with each run at the highest of its estimate, its total and its limit."""
        zero = Decimal()
        more = (
            max(self._excess.get(n, zero), self._allowance.get(n, zero)) for n in self.state.running
        )
        return functools.reduce(EXACT.add, more, self.state.used)

    def _free(self, budget: float) -> Decimal:
        return EXACT.subtract(exact(budget), self._held())

    def _has_room_for(self, estimate: CostEstimate) -> bool:
        if (budget := self.state.policy.campaign_budget) is None:
            return True
        free = self._free(budget)
        return free > 0 and free >= exact(estimate.amount)

    def _limit(self, node: Node, estimate: CostEstimate) -> float | None:
        """The most that a run may cost. Idle lanes share the budget that is not reserved."""
        cap, budget = self.state.policy.cap_per_candidate, self.state.policy.campaign_budget
        if budget is None:
            return cap
        sharers = min(self.options.lanes - len(self.state.running), self._planned - node.node_id)
        share = _ROUND_DOWN.divide(self._free(budget), sharers)
        limit = max(estimate.amount, as_float(share))
        return limit if cap is None else min(cap, limit)
