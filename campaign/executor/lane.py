"""Lanes: threads that each take one candidate at a time through the steps that the model names.

Meanwhile, the caller's thread keeps the files up to date and handles signals.
"""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.executor.hints import Hints
from kapso_cost.campaign.executor.ledger import Halted, Ledger
from kapso_cost.campaign.executor.queue import Queue
from kapso_cost.campaign.model import events, table
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps import machine
from kapso_cost.campaign.steps.build import Builder
from kapso_cost.campaign.steps.estimate import Pricer
from kapso_cost.campaign.steps.evaluator import Evaluator
from kapso_cost.campaign.steps.judge import Judge
from kapso_cost.campaign.store.files import NodeFiles
from kapso_cost.campaign.views import console
from kapso_cost.campaign.views.brief import Briefing
from kapso_cost.contract.errors import CampaignError, EstimatorError, WorktreeError
from kapso_cost.engine.core import Engine
from kapso_cost.worktree.commits import Commits

_REFRESH_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True)
class Lane:
    """The work of one thread. Lanes share every field except `builder` and `evaluator`."""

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
    pricer: Pricer
    evaluator: Evaluator
    judge: Judge

    def catch_up(self) -> None:
        """Finish the candidates that were past admission when the last run ended."""
        for node in self.ledger.ask(lambda scheduler: list(scheduler.state.nodes)):
            if node.stage != "pending":
                self._finish(node)

    def measure_baseline(self) -> None:
        """Take the baseline, which is first in the queue. Raises `CampaignError` if it fails."""
        if self.ledger.baseline():
            return
        if node := self.ledger.take(self.queue):
            self._finish(node)
        if not self.ledger.baseline():
            last = self.ledger.ask(
                lambda scheduler: scheduler.state.nodes[-1].feedback if node else ""
            )
            raise CampaignError(
                "the baseline could not be measured, so no saving can be shown. "
                f"{last or 'The budget is spent.'}\nFix that, and add --resume, "
                "with --raise-limits if you raise a limit."
            )

    def work(self) -> None:
        while node := self.ledger.take(self.queue):
            self._finish(node)

    def _finish(self, node: Node) -> None:
        steps: dict[table.Step, Callable[[Node, NodeFiles], Node]] = {
            "build": self._build,
            "drop": self._drop,
            "evaluate": self._evaluate,
            "recover": self._recover,
            "judge": self._judge,
        }
        files = NodeFiles(self.folder, node.node_id)
        while step := table.next_step(node, can_build=self.request.iterations is not None):
            node = steps[step](node, files)

    def _build(self, node: Node, files: NodeFiles) -> Node:
        brief = self.ledger.ask(lambda scheduler: self.briefing.brief(scheduler.state, node))
        with self.engine.trees.lend(self.commits.refs.at(node.parent_commit)) as worktree:
            event = self.builder.build(node, worktree, brief, files)
            node = self._record(event) if event.commit else self._record_failure(event)
            if node.commit:  # after the record, so that every branch has a node
                self.commits.create_branch(node.branch_name, node.commit)
        return node

    def _drop(self, node: Node, files: NodeFiles) -> Node:
        return self._record(events.Dropped(node_id=node.node_id, cause="unbuilt"))

    def _evaluate(self, node: Node, files: NodeFiles) -> Node:
        """Check, estimate, admit and run a candidate."""
        if repeat := self.ledger.ask(lambda scheduler: scheduler.repeat(node)):
            return self._record(repeat)
        with contextlib.ExitStack() as stack:
            try:
                if disqualification := self.evaluator.disqualification(node):
                    return self._record(disqualification)
                pinned = self.queue.pin(node)
                estimate = self.pricer.estimate(node, pinned)
                run = stack.enter_context(self.evaluator.prepared(node, pinned, files))
            except (EstimatorError, WorktreeError) as error:
                return self._record_failure(self.pricer.dropped(node, error))
            event, node = self.ledger.admit(node, estimate)
            if not isinstance(event, events.Admitted):
                self.hints.observe(event, node)
                stack.close()
                files.logs("evaluator").remove()
                return node
            ended = run(event.limit, functools.partial(self._note_total, node))
            return self._record(ended)  # before the tree is removed, which can take long

    def _recover(self, node: Node, files: NodeFiles) -> Node:
        return self._record(self.evaluator.recover(node, files))

    def _judge(self, node: Node, files: NodeFiles) -> Node:
        return self._record(self.judge.judge(node, self.queue.pin(node), files))

    def _note_total(self, node: Node, total: MeasuredCost) -> events.Overrun | None:
        overrun = self.ledger.ask(lambda scheduler: scheduler.note_total(node, total))
        if overrun and not self.request.stop_overruns:
            self.hints.say_once(f"overrun of {node.node_id}", console.overrun_line(node, overrun))
        return overrun

    def _record_failure(self, event: events.Event) -> Node:
        if self.stop.is_set():  # our own shutdown may have caused the failure
            raise Halted
        return self._record(event)

    def _record(self, event: events.Event) -> Node:
        node = self.ledger.record(event)
        self.hints.observe(event, node)
        return node


def run_all(tasks: Sequence[Callable[[], object]], ledger: Ledger, stop: threading.Event) -> None:
    """Run each task in a thread, and wait. An exception or Ctrl-C becomes the ledger's error."""

    def attempt(task: Callable[[], object]) -> None:
        try:
            with contextlib.suppress(Halted):
                task()
        except BaseException as error:
            ledger.halt(machine.fault(error) if isinstance(error, OSError) else error)

    with futures.ThreadPoolExecutor(len(tasks)) as threads:
        try:
            ledger.refresh_files()
            running = [threads.submit(attempt, task) for task in tasks]
            while futures.wait(running, _REFRESH_SECONDS).not_done:
                ledger.refresh_files()
        except BaseException as error:
            ledger.halt(error, overriding=True)
            stop.set()


@contextlib.contextmanager
def orderly_shutdown() -> Iterator[None]:
    """Treat a signal that would kill this process as Ctrl-C, and then let it kill the process."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # systemd can send SIGHUP right after SIGTERM
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in fatal * is_main:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in fatal * is_main:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
