"""Scoring a candidate, and observing it. The user's functions run in children."""

from kapso_cost.campaign.model.campaign import Node, reject, update
from kapso_cost.campaign.steps.manifest import MARKER
from kapso_cost.campaign.steps.shell import Logs
from kapso_cost.contract.judging import Evaluation, Judgement, Metrics
from kapso_cost.contract.values import finite


def evidence(node: Node, goal: str, logs: Logs) -> Evaluation:
    logs = logs.existing()
    return Evaluation(
        iteration=node.node_id + 1,
        goal=goal,
        git_ref=node.branch_name,
        outcome=node.frame_run_outcome,
        returncode=node.returncode,
        manifest=node.manifest,
        stdout_path=logs.stdout,
        stderr_path=logs.stderr,
    )


def by_manifest(node: Node) -> Judgement:
    """The default judge."""
    if not node.evaluation_valid:
        return Judgement()
    if (score := node.manifest.get("score")) is None:
        return Judgement(feedback=f"No line of its stdout starts with {MARKER} and has a score.")
    try:
        return Judgement(score=finite(score))
    except ValueError as error:
        return Judgement(valid=False, feedback=f"The manifest's score {error}.")


def judged(node: Node, judgement: Judgement) -> Node:
    if node.evaluation_valid and judgement.valid:
        return update(node, score=judgement.score, feedback=judgement.feedback)
    return reject(node, judgement.feedback)


def observed(node: Node, result: Metrics) -> Node:
    return update(
        node,
        metrics=result.metrics,
        primary_metric=result.primary_metric,
        external_evaluation_metadata=result.metadata,
    )
