"""Taking one candidate at a time to its end. Its stage says what comes next, resumed or not."""

import contextlib
import dataclasses
import functools
import threading
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.executor.hints import Hints
from kapso_cost.campaign.executor.ledger import Halted, Ledger
from kapso_cost.campaign.executor.queue import Queue
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps import machine
from kapso_cost.campaign.steps.build import Builder
from kapso_cost.campaign.steps.evaluate import Evaluator
from kapso_cost.campaign.steps.judge import Judge
from kapso_cost.campaign.store.files import NodeFiles
from kapso_cost.campaign.views import console
from kapso_cost.campaign.views.brief import Briefing
from kapso_cost.contract.errors import EstimatorError, WorktreeError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.engine.core import Engine
from kapso_cost.engine.trial import ESTIMATOR
from kapso_cost.worktree.commits import Commits


@dataclass(frozen=True, kw_only=True)
class Lane:
    """All but the three steps is shared with the other lanes."""

    request: Request
    engine: Engine
    commits: Commits
    ledger: Ledger
    queue: Queue
    hints: Hints
    briefing: Briefing
    folder: Path  # of the nodes' files
    stop: threading.Event
    builder: Builder
    evaluator: Evaluator
    judge: Judge

    def catch_up(self) -> None:
        """Finish the candidates that were past admission when the last run ended."""
        for node in self.ledger.ask(lambda turns: list(turns.book.nodes)):
            if node.stage != "pending":
                self._finish(node)

    def work(self) -> None:
        while node := self.ledger.take(self.queue):
            self._finish(node)

    def _finish(self, node: Node) -> None:
        files = NodeFiles(self.folder, node.node_id)
        while node.stage != "done":
            if node.stage == "evaluated":
                node = self._record(self.judge.judge(node, self.queue.pin(node), files))
            elif node.stage == "evaluating":  # it stays charged, and is never run again
                node = self._record(self.evaluator.recover(node, files))
            else:
                node = self._try(node, files) if node.commit else self._build(node, files)

    def _build(self, node: Node, files: NodeFiles) -> Node:
        if self.request.builder is None:
            return self._record(events.Dropped(node_id=node.node_id, cause="unbuilt"))
        brief = self.ledger.ask(lambda turns: self.briefing.brief(turns.book, node))
        with self.engine.trees.lend(self.commits.refs.at(node.parent_commit)) as worktree:
            event = self.builder.build(node, worktree, brief, files)
            node = self._record(event) if event.commit else self._blame(event)
            if node.commit:  # second, so that no branch is ever without its node
                self.commits.create_branch(node.branch_name, node.commit)
        return node

    def _try(self, node: Node, files: NodeFiles) -> Node:
        """Check, estimate, admit and evaluate."""
        if repeat := self.ledger.ask(lambda turns: turns.repeat(node)):
            return self._record(repeat)
        with contextlib.ExitStack() as stack:
            try:
                if objection := self.evaluator.objection(node):
                    return self._record(objection)
                estimate = self._estimate(node)
                # The checkout comes first, so that its failure is not charged for.
                root = stack.enter_context(self.engine.trees.lend(self.queue.pin(node))).path
            except (EstimatorError, WorktreeError) as error:
                return self._blame(self._dropped(node, error))
            machine.require_room()
            launch = stack.enter_context(self.evaluator.prepared(node, root, files))
            event, node = self.ledger.admit(node, estimate)
            if not isinstance(event, events.Admitted):
                self.hints.hear(event, node)
                stack.close()
                files.logs("evaluator").remove()
                return node
            ended = self.evaluator.run(launch, event.limit, functools.partial(self._report, node))
            node = self._record(ended)  # before the tree is removed, which can take long
        if ended.exit.ending == "failed":
            machine.require_blameless(ended.exit.last_error, of_a_command=True)
        return node

    def _report(self, node: Node, total: MeasuredCost) -> events.Overrun | None:
        overrun = self.ledger.ask(lambda turns: turns.report(node, total))
        if overrun and not self.request.stop_overruns:
            self.hints.say_once(f"overrun of {node.node_id}", console.overrun_line(node, overrun))
        return overrun

    def _estimate(self, node: Node) -> CostEstimate | None:
        policy = self.request.policy
        if not (policy.enabled and policy.estimator):
            return None
        options = dataclasses.replace(self.request.options_for(node), unit=policy.unit)
        pinned, stop = self.queue.pin(node), self.stop.is_set
        trial = self.engine.call(
            ESTIMATOR, policy.estimator, node.branch_name, pinned, options, stop
        )
        return trial.unwrap()

    def _dropped(self, node: Node, error: EstimatorError | WorktreeError) -> events.Dropped:
        """Raises, and so leaves it pending, unless the fault is the candidate's alone."""
        if isinstance(error, EstimatorError):
            machine.require_blameless(error.message, of_a_command=True)
            if not self.request.keep_going:
                raise error
            return events.Dropped(node_id=node.node_id, cause="no_estimate", error=error.message)
        if not self.commits.trees([node.commit]):
            return events.Dropped(node_id=node.node_id, cause="commit_gone")
        machine.require_blameless(str(error))
        with self.engine.trees.lend(self.commits.refs.at(self.evaluator.setup.baseline_commit)):
            return events.Dropped(node_id=node.node_id, cause="no_checkout", error=str(error))

    def _blame(self, event: events.Event) -> Node:
        if self.stop.is_set():  # the signal that stops us may be what made it fail
            raise Halted
        return self._record(event)

    def _record(self, event: events.Event) -> Node:
        node = self.ledger.record(event)
        self.hints.hear(event, node)
        return node
