"""The evaluator of `run --verify`, which compares each candidate with the baseline."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.steps import machine
from kapso_cost.campaign.steps.estimate import Pricer
from kapso_cost.campaign.steps.evaluator import OnTotal, Run
from kapso_cost.campaign.store.files import NodeFiles
from kapso_cost.campaign.views import proving
from kapso_cost.compare.verifying import prove
from kapso_cost.contract.errors import EstimatorError, EstimatorTimeoutError, WorktreeError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.proof import Proof, Terms
from kapso_cost.contract.text import clip
from kapso_cost.contract.values import exact
from kapso_cost.worktree.refs import Pinned


@dataclass(frozen=True)
class VerifyingPricer(Pricer):
    """A candidate costs what verifying it does, so that is the estimate which the limits act on."""

    def estimate(self, node: Node, pinned: Pinned) -> CostEstimate | None:
        known = self.setup.baseline_estimate if node.is_baseline else None
        own = known or super().estimate(node, pinned)
        assert own
        return proving.estimate_of(own, self.prove(node, pinned, cap=None))

    def baseline(self) -> CostEstimate | None:
        return Pricer(**vars(self)).baseline()

    def prove(self, node: Node, pinned: Pinned, cap: float | None) -> Proof:
        request = self.request
        base = None if node.is_baseline else self.setup.baseline_commit
        terms = Terms(cap=cap, seconds=request.seconds, show_rows=request.show_rows)
        estimator, options = request.policy.estimator or "", request.options_for(node)
        return prove(
            self.engine, estimator, node.branch_name, pinned, base, options, terms, self.stop
        )


@dataclass(frozen=True)
class Verifier:
    """`node_of` gives a node as it now stands, and `baseline` the baseline's measurement."""

    pricer: VerifyingPricer
    node_of: Callable[[int], Node]
    baseline: Callable[[], Proof | None]

    def objection(self, node: Node) -> None:
        return None

    @contextlib.contextmanager
    def prepared(self, node: Node, pinned: Pinned, files: NodeFiles) -> Iterator[Run]:
        machine.require_room()
        yield functools.partial(self._run, node.node_id, pinned)

    def recover(self, node: Node, files: NodeFiles) -> events.RunEnded:
        return events.RunEnded(node_id=node.node_id, exit=events.CommandEnd(ending="interrupted"))

    def _run(
        self, number: int, pinned: Pinned, limit: float | None, on_total: OnTotal
    ) -> events.RunEnded:
        node, start = self.node_of(number), time.monotonic()
        assert node.estimated_cost
        price, before = proving.parts_of(node.estimated_cost)
        try:
            proof = self.pricer.prove(node, pinned, cap=max(price, (limit or 0) - before))
        except (EstimatorError, WorktreeError) as error:
            return events.RunEnded(
                node_id=number, exit=self._failure(error, time.monotonic() - start)
            )
        spent = MeasuredCost(amount=float(exact(before) + exact(proof.spent)), unit=proof.unit)
        on_total(spent)
        return events.Verified(
            node_id=number,
            exit=events.CommandEnd(
                ending="completed", returncode=0, seconds=time.monotonic() - start
            ),
            manifest=proving.verdict(node, proof, self.baseline()),
            measured=spent,
            proof=proof,
        )

    def _failure(self, error: Exception, seconds: float) -> events.CommandEnd:
        """What was sent is not known, so the estimate stays charged."""
        if isinstance(error, EstimatorTimeoutError):
            deadline = self.pricer.request.seconds
            return events.CommandEnd(ending="deadline", seconds=seconds, deadline=deadline)
        message = clip(getattr(error, "message", str(error)), 2000)
        return events.CommandEnd(ending="failed", returncode=1, seconds=seconds, last_error=message)
