"""The evaluator: whether a candidate may be run with it, and what its run showed."""

import sys

from kapso_cost.admission import CostPolicy, MeasuredCost
from kapso_cost.campaign.model.campaign import Node, reject, update
from kapso_cost.campaign.steps.manifest import read_manifest
from kapso_cost.campaign.steps.shell import Logs, last_error, tail
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.contract.text import clip
from kapso_cost.worktree.repository import Repository

EVALUATION_FOLDER = "kapso_evaluation"

_SCRIPT = f"{EVALUATION_FOLDER}/evaluate.py"
_KEPT_BYTES = 1000  # of each stream, in the checkpoint; the logs have all


class Evaluator:
    """The registered command, or else each candidate's own script."""

    def __init__(self, repository: Repository, setup: Setup) -> None:
        self._repository = repository
        self._registered = setup.evaluator is not None
        self._baseline = setup.baseline_commit
        self.argv = (
            ["/bin/sh", "-c", setup.evaluator] if setup.evaluator else [sys.executable, _SCRIPT]
        )

    def objection(self, commit: str) -> str:
        """Why this commit cannot be evaluated. Empty when it can."""
        if not self._registered:
            if not self._repository.entry(commit, _SCRIPT):
                return f"It has no {_SCRIPT}, and no evaluator is registered."
        elif paths := self._repository.differences(self._baseline, commit, EVALUATION_FOLDER):
            return f"It changed {clip(', '.join(paths), 200)}, of the registered evaluator."
        return ""


def settle(
    node: Node, logs: Logs, policy: CostPolicy, outcome: str, returncode: int | None
) -> Node:
    """A node after its run, however that ended: charged what it measured, if it said."""
    logs = logs.existing()
    output = "\n".join(tail(path, _KEPT_BYTES) for path in (logs.stdout, logs.stderr)).strip()
    node = update(
        node,
        stage="evaluated",
        evaluation_valid=True,
        evaluation_output=output,
        frame_run_outcome=outcome,
        returncode=returncode,
    )
    if returncode != 0:
        node = reject(node, f"The evaluation {outcome}.{last_error(logs)}")
    try:
        manifest = read_manifest(logs.stdout)
        if not policy.enabled:
            manifest.pop("cost", None)
        node = update(node, manifest=manifest)
        if (cost := manifest.get("cost")) is not None:
            node = update(node, measured_cost=MeasuredCost.parse(cost, policy.unit))
    except ValueError as error:
        node = reject(node, f"Its result is rejected: {error}.")
    return node


def settle_interrupted(node: Node, logs: Logs, policy: CostPolicy) -> Node:
    """What it had printed may be a running total, so that can only raise its charge."""
    node = settle(node, logs, policy, "was interrupted", None)
    measured, estimate = node.measured_cost, node.estimated_cost
    is_less = measured and estimate and measured.amount < estimate.amount
    return update(node, measured_cost=None) if is_less else node
