"""Pricing a candidate, and deciding whether a failure is its own fault or the machine's."""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Literal

from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps import machine
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.contract.errors import CannotPriceError, EstimatorError, WorktreeError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.engine.core import Engine
from kapso_cost.engine.trial import ESTIMATOR
from kapso_cost.runner.client import Stop
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.refs import Pinned


@dataclass(frozen=True)
class Pricer:
    engine: Engine
    commits: Commits
    request: Request
    setup: Setup
    stop: Stop

    def estimate(self, node: Node, pinned: Pinned) -> CostEstimate | None:
        """Price a node. None with cost disabled. Raises `EstimatorError` or `WorktreeError`."""
        policy = self.request.policy
        if not (policy.enabled and policy.estimator):
            return None
        options = dataclasses.replace(self.request.options_for(node), unit=policy.unit)
        return self.engine.call(
            ESTIMATOR, policy.estimator, node.branch_name, pinned, options, self.stop
        ).unwrap()

    def baseline(self) -> CostEstimate | None:
        """The baseline's estimate. None on failure, since it may have nothing to price yet."""
        ref, commit = self.setup.baseline_ref, self.setup.baseline_commit
        node = Node(node_id=0, branch_name=ref, commit=commit)
        with contextlib.suppress(EstimatorError, WorktreeError):
            return self.estimate(node, self.commits.refs.at(commit, ref, commit))
        return None

    def dropped(self, node: Node, error: EstimatorError | WorktreeError) -> events.Dropped:
        """The event for a failed estimate or checkout. Raises if the campaign must stop instead."""
        if isinstance(error, EstimatorError):
            machine.raise_if_at_fault(error.message, from_user_code=True)
            if not self.request.keep_going:
                raise error
            cause: Literal["unpriceable", "no_estimate"] = (
                "unpriceable" if isinstance(error, CannotPriceError) else "no_estimate"
            )
            problem = error.message.removesuffix(error.advice).rstrip()  # advice is for the user
            return events.Dropped(node_id=node.node_id, cause=cause, error=problem)
        if not self.commits.trees([node.commit]):
            return events.Dropped(node_id=node.node_id, cause="commit_gone")
        machine.raise_if_at_fault(str(error))
        # If the baseline cannot be checked out either, the candidate is not at fault.
        with self.engine.trees.lend(self.commits.refs.at(self.setup.baseline_commit)):
            return events.Dropped(node_id=node.node_id, cause="no_checkout", error=str(error))
