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
from kapso_cost.campaign.steps.evaluator import Run
from kapso_cost.campaign.steps.meter import OnTotal
from kapso_cost.campaign.store.files import NodeFiles
from kapso_cost.campaign.views import proof_scores
from kapso_cost.compare.proof_run import verify
from kapso_cost.contract.errors import (
    EstimatorError,
    EstimatorTimeoutError,
    InvalidEstimateError,
    WorktreeError,
)
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.proof import Proof, Terms, Verification
from kapso_cost.contract.text import clip
from kapso_cost.contract.values import exact
from kapso_cost.worktree.refs import Pinned


@dataclass(frozen=True)
class VerifyingPricer(Pricer):
    """Estimates what verifying a candidate will cost, since that is what the limits apply to."""

    def estimate(self, node: Node, pinned: Pinned) -> CostEstimate | None:
        found = self.verify(node, pinned, self.request.terms(cap=None))
        assert found.head
        assert found.proof
        if found.head.unit != (unit := self.request.policy.unit):
            problem = f"its unit is {found.head.unit!r:.200}, but {unit!r} is expected"
            raise InvalidEstimateError(f"the estimator gave an invalid result: {problem}")
        return proof_scores.estimate_of(found.head, found.proof)

    def baseline(self) -> CostEstimate | None:
        return Pricer(**vars(self)).baseline()

    def verify(self, node: Node, pinned: Pinned, terms: Terms) -> Verification:
        base = None if node.is_baseline else self.setup.baseline_commit
        estimator, options = self.request.policy.estimator or "", self.request.options_for(node)
        return verify(
            self.engine, estimator, node.branch_name, pinned, base, options, terms, self.stop
        )


@dataclass(frozen=True)
class Verifier:
    """`node_of` gives a node as it now stands, and `baseline` the baseline's measurement."""

    pricer: VerifyingPricer
    node_of: Callable[[int], Node]
    baseline: Callable[[], Proof | None]

    def disqualification(self, node: Node) -> None:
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
        price, before = proof_scores.parts_of(node.estimated_cost)
        terms = self.pricer.request.terms(max(price, (limit or 0) - before), price)
        try:
            proof = self.pricer.verify(node, pinned, terms).proof
        except (EstimatorError, WorktreeError) as error:
            return events.RunEnded(
                node_id=number, exit=self._failure(error, time.monotonic() - start)
            )
        assert proof
        spent = MeasuredCost(amount=float(exact(before) + exact(proof.spent)), unit=proof.unit)
        on_total(spent)
        is_measured = not (before or proof.priced)
        return events.Verified(
            node_id=number,
            exit=events.CommandEnd(
                ending="completed", returncode=0, seconds=time.monotonic() - start
            ),
            manifest=proof_scores.verdict(node, proof, self.baseline()),
            measured=spent if is_measured else None,
            priced=None if is_measured else spent.amount,
            proof=proof,
        )

    def _failure(self, error: Exception, seconds: float) -> events.CommandEnd:
        """The end of a failed run. Its real cost is unknown, so the estimate stays charged."""
        if isinstance(error, EstimatorTimeoutError):
            deadline = self.pricer.request.seconds
            return events.CommandEnd(ending="deadline", seconds=seconds, deadline=deadline)
        message = clip(getattr(error, "message", str(error)), 2000)
        return events.CommandEnd(ending="failed", returncode=1, seconds=seconds, last_error=message)
