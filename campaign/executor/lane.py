"""The way of one candidate: build, check, estimate, admit, evaluate, judge, record."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.campaign.executor.ledger import Ledger
from kapso_cost.campaign.model.campaign import Node, now, reject, update
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps import build as _builder
from kapso_cost.campaign.steps import judge as _judge
from kapso_cost.campaign.steps.evaluate import Evaluator, settle, settle_interrupted
from kapso_cost.campaign.steps.shell import Logs, Shell
from kapso_cost.campaign.store.status import StatusWriter
from kapso_cost.campaign.views import wording
from kapso_cost.contract.context import NodeFields
from kapso_cost.contract.errors import CampaignError, EstimatorError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.judging import Judgement
from kapso_cost.contract.text import clip, one_line
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import Options
from kapso_cost.engine.trial import ESTIMATOR, ITERATION_EVALUATOR, JUDGE
from kapso_cost.runner.client import Stopped
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.refs import Pinned, Refs


@dataclass(frozen=True)
class Lane:
    """Works on one candidate at a time. All but `shell` is shared with the other lanes."""

    request: Request
    engine: Engine
    ledger: Ledger
    status: StatusWriter
    evaluator: Evaluator
    commits: Commits
    pins: Mapping[str, Pinned]  # of the candidates that need no building
    log_folder: Path
    shell: Shell

    def work_through(self, queue: Iterator[Node]) -> None:
        while node := self.ledger.take(queue):
            start = time.monotonic()
            self.status.note(f"iteration {node.node_id + 1} started")
            node = self._advance(update(node, started_at=now()))
            self.finish(update(node, duration_seconds=round(time.monotonic() - start, 3)))

    def finish(self, node: Node) -> None:
        """Judge and record a candidate whose run is over, or never came."""
        if not node.cost_refusal:
            if self.request.judge or self.request.iteration_evaluator:
                self.ledger.record(node)  # so that a resume judges it, whatever happens now
            self.status.enter("feedback", node)
            node = self._observe(_judge.judged(node, self._judge(node)))
        node = self.ledger.record(update(node, stage="done"))
        self.status.note(wording.completion_note(node, self.request.policy))
        if not node.cost_refusal:
            self._say(wording.result_line(node))

    def recover(self, node: Node) -> Node:
        """Settle a run that was cut short. It stays charged, and is never run again."""
        logs = Logs.of(self.log_folder, node, "evaluator")
        node = self.ledger.record(settle_interrupted(node, logs, self.request.policy))
        self._say(wording.evaluation_line(node))
        return node

    def _advance(self, node: Node) -> Node:
        if not node.commit:
            node = self._build(node)
            if node.had_error:
                return node
        pinned = self._pin(node)
        if objection := self.evaluator.objection(pinned.commit):
            return reject(node, objection, evaluation_integrity_error=objection, stage="evaluated")
        try:
            estimate = self._estimate(node, pinned)
        except EstimatorError as error:
            if not self.request.keep_going:
                self.ledger.record(node)
                raise
            return _builder.fail(node, f"It has no estimate: {error.message}")
        return self._evaluate(node, pinned, estimate)

    def _build(self, node: Node) -> Node:
        if self.request.builder is None:
            return _builder.fail(node, "Its build was interrupted.")
        self.status.enter("implementation", node)
        campaign = self.ledger.campaign
        earlier = dataclasses.replace(campaign, nodes=campaign.nodes[: node.node_id])
        node = _builder.with_parent(node, earlier, self.request.params.parent_policy)
        brief = _builder.brief_for(node, campaign, self.ledger.setup)
        logs = Logs.of(self.log_folder, node, "builder")
        with self.engine.trees.lend(
            Refs(self.engine.repository).at(node.parent_commit)
        ) as worktree:
            node = _builder.build(node, worktree, brief, self.shell, logs, self.commits)
        self.ledger.record(node)  # first, so that no branch is ever without its node
        if node.commit:
            self.commits.create_branch(node.branch_name, node.commit)
        return node

    def _pin(self, node: Node) -> Pinned:
        pinned = self.pins.get(node.branch_name)
        if pinned and pinned.commit == node.commit:  # else it is for a later node of that name
            return pinned
        return Refs(self.engine.repository).at(node.commit, node.branch_name, node.parent_commit)

    def _estimate(self, node: Node, pinned: Pinned) -> CostEstimate | None:
        policy = self.request.policy
        if not (policy.enabled and policy.estimator):
            return None
        self.status.enter("estimating", node)
        options = dataclasses.replace(self._options(node), unit=policy.unit)
        stop = self.shell.stop
        return self.engine.call(
            ESTIMATOR, policy.estimator, node.branch_name, pinned, options, stop
        ).unwrap()

    def _evaluate(self, node: Node, pinned: Pinned, estimate: CostEstimate | None) -> Node:
        # The checkout comes first, so that its failure is not charged for.
        with self.engine.trees.lend(pinned) as worktree:
            node, used = self.ledger.admit(node, estimate)
            if estimate:
                self._say(wording.admission_line(node, self.request.policy, used))
            if node.cost_refusal:
                return node
            self.status.enter("evaluation", node)
            logs = Logs.of(self.log_folder, node, "evaluator")
            try:
                ending = self.shell.run(self.evaluator.argv, worktree.path, node, logs)
            except Stopped:
                self.recover(node)
                raise
        outcome = self.shell.describe(ending)
        node = settle(node, logs, self.request.policy, outcome, ending.returncode)
        self._say(wording.evaluation_line(node))
        return node

    def _judge(self, node: Node) -> Judgement:
        if (judge := self.request.judge) is None:
            return _judge.by_manifest(node)
        logs = Logs.of(self.log_folder, node, "builder" if node.had_error else "evaluator")
        run = _judge.evidence(node, self.request.goal, logs)
        options, stop = self._judge_options(node), self.shell.stop
        result = self.engine.ask(JUDGE, judge, node.branch_name, run, options, stop)
        if isinstance(result, Judgement):
            return result
        if node.evaluation_valid and not self.request.keep_going:
            raise CampaignError(f"{result}\n\nThe run is kept, and is judged again on resume.")
        return Judgement(valid=False, feedback=f"It was not judged: {result.message}")

    def _observe(self, node: Node) -> Node:
        if (function := self.request.iteration_evaluator) is None or not node.commit:
            return node
        options, stop = self._judge_options(node), self.shell.stop
        name, pinned = node.branch_name, self._pin(node)
        trial = self.engine.call(ITERATION_EVALUATOR, function, name, pinned, options, stop)
        if not isinstance(trial.result, EstimatorError):
            return _judge.observed(node, trial.unwrap())
        problem = trial.result.message
        self._say(f"[Orchestrator] {problem}")
        return update(node, external_evaluation_error=problem)

    def _options(self, node: Node) -> Options:
        return dataclasses.replace(
            self.request.estimating,
            iteration=node.node_id + 1,
            goal=self.request.goal,
            node=NodeFields(node.model_dump()),
        )

    def _judge_options(self, node: Node) -> Options:
        """The estimator's limits are not for a judge, which may ask a model or read a huge log."""
        options = self._options(node)
        return dataclasses.replace(options, timeout=self.request.seconds, memory_limit=None)

    def _say(self, line: str) -> None:
        self.request.on_line(clip(one_line(line), 1000))
