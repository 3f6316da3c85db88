"""Scoring a candidate, and collecting its metrics. The user's functions run in children."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass

from kapso_cost.campaign.model import events, feedback, table
from kapso_cost.campaign.model.campaign import MARKER, Node
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps import machine
from kapso_cost.campaign.store.files import NodeFiles
from kapso_cost.contract.context import Function
from kapso_cost.contract.errors import CampaignError, EstimatorError, WorktreeError
from kapso_cost.contract.judging import Evaluation, Judgement, Metrics
from kapso_cost.contract.values import finite
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import Options
from kapso_cost.engine.trial import ITERATION_EVALUATOR, JUDGE
from kapso_cost.runner.client import Stop
from kapso_cost.worktree.refs import Pinned


@dataclass(frozen=True)
class Judge:
    engine: Engine
    request: Request
    stop: Stop

    def judge(self, node: Node, pinned: Pinned, files: NodeFiles) -> events.Judged:
        event = events.Judged(node_id=node.node_id, judgement=self._score(node, files))
        if self.request.iteration_evaluator is None or not node.commit:
            return event
        judged = table.apply(node, event)
        try:
            return event.model_copy(update={"metrics": self._observe(judged, pinned)})
        except (EstimatorError, WorktreeError) as error:
            problem = error.message if isinstance(error, EstimatorError) else str(error)
            return event.model_copy(update={"metrics_error": problem})

    def _score(self, node: Node, files: NodeFiles) -> Judgement:
        """The judge's verdict, combined with the manifest's own `valid` and `feedback`."""
        is_rejected = str(node.manifest.get("valid")).lower() in ("false", "0")
        checked = node.model_copy(update={"evaluation_valid": False}) if is_rejected else node
        judge = self.request.judge
        judgement = self._ask(judge, checked, files) if judge else _by_manifest(checked)
        own = _feedback_in(node.manifest) or 'Its manifest says "valid": false.' * is_rejected
        return Judgement(
            score=judgement.score,
            valid=judgement.valid and not is_rejected,
            feedback=feedback.join("" if own in judgement.feedback else own, judgement.feedback),
        )

    def _ask(self, judge: Function, node: Node, files: NodeFiles) -> Judgement:
        logs = files.logs("builder" if node.had_error else "evaluator").existing()
        run = Evaluation(
            iteration=node.iteration,
            goal=self.request.goal,
            git_ref=node.branch_name,
            outcome=node.frame_run_outcome,
            returncode=node.returncode,
            manifest=node.manifest,
            stdout_path=logs.stdout,
            stderr_path=logs.stderr,
        )
        result = self.engine.ask(
            JUDGE, judge, node.branch_name, run, self._options(node), self.stop
        )
        if isinstance(result, Judgement):
            return result
        machine.raise_if_at_fault(result.message, from_user_code=True)
        if node.evaluation_valid and not self.request.keep_going:
            raise CampaignError(f"{result}\n\nThe run is kept, and is judged again on resume.")
        return Judgement(valid=False, feedback=f"It was not judged: {result.message}")

    def _observe(self, node: Node, pinned: Pinned) -> Metrics:
        function, options = self.request.iteration_evaluator or "", self._options(node)
        name = node.branch_name
        return self.engine.call(
            ITERATION_EVALUATOR, function, name, pinned, options, self.stop
        ).unwrap()

    def _options(self, node: Node) -> Options:
        """Options without the estimator's limits: a judge may ask a model, or read a huge log."""
        options = self.request.options_for(node)
        return dataclasses.replace(
            options, timeout=self.request.seconds, memory_limit=None, writable=None
        )


def _feedback_in(manifest: Mapping[str, object]) -> str:
    given = manifest.get("feedback")
    if isinstance(given, str):
        return given.strip()
    return json.dumps(given, ensure_ascii=False) if given else ""


def _by_manifest(node: Node) -> Judgement:
    """The default judge."""
    if not node.evaluation_valid or (node.proof and "score" not in node.manifest):
        return Judgement()
    if (score := node.manifest.get("score")) is None:
        return Judgement(feedback=f"No line of its output starts with {MARKER} and has a score.")
    try:
        return Judgement(score=finite(score))
    except ValueError as error:
        return Judgement(valid=False, feedback=f"The manifest's score {error}.")
