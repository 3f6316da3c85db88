"""The state that lanes share. An event is on disk before anything acts on it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from kapso_cost.campaign.executor.status_writer import StatusWriter
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.model.scheduler import Scheduler
from kapso_cost.campaign.store.files import STATUS
from kapso_cost.campaign.store.status import INTERRUPTED
from kapso_cost.campaign.store.writer import Store
from kapso_cost.campaign.views import console
from kapso_cost.campaign.views.proof_scores import measured_baseline
from kapso_cost.contract.errors import CampaignError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.proof import Proof
from kapso_cost.contract.text import clip, one_line

_Answer = TypeVar("_Answer")


class Halted(Exception):
    """The campaign is ending, so this candidate stays pending for a resume."""


class Ledger:
    """Records and announces events, from any thread.

    After an `error`, no more candidates are admitted, but runs that are paid for may finish.
    """

    def __init__(
        self, scheduler: Scheduler, store: Store, on_line: Callable[[str], object]
    ) -> None:
        self.error: BaseException | None = None  # the first
        self._scheduler, self._state, self._store = scheduler, scheduler.state, store
        self._status = StatusWriter(scheduler.state)
        self._on_line = on_line
        self._changed = threading.Condition()

    def ask(self, question: Callable[[Scheduler], _Answer]) -> _Answer:
        """Call `question` with the scheduler, under the lock."""
        with self._changed:
            return question(self._scheduler)

    def node(self, number: int) -> Node:
        return self.ask(lambda scheduler: scheduler.state.nodes[number])

    def baseline(self) -> Proof | None:
        """The baseline's measurement, or None if it has none yet."""
        return self.ask(lambda scheduler: measured_baseline(scheduler.state.nodes))

    def take(self, queue: Iterator[events.Started]) -> Node | None:
        """The next candidate to work on, unless the campaign is over."""
        with self._changed:
            self._changed.wait_for(lambda: self.error or self._scheduler.may_start() is not None)
            if self.error or not self._scheduler.may_start() or not (event := next(queue, None)):
                return None
            return self._save(event)

    def admit(self, node: Node, estimate: CostEstimate | None) -> tuple[events.Event, Node]:
        """Wait for a candidate's turn, and then charge its estimate or turn it away."""
        with self._changed:
            while True:
                if self.error or self._scheduler.stop:
                    raise Halted
                if event := self._scheduler.admission(node, estimate):
                    break
                self._changed.wait()
            node = self._save(event)
        return event, self._announce(event, node)

    def record(self, event: events.Event) -> Node:
        with self._changed:
            node = self._save(event)
        return self._announce(event, node)

    def say(self, line: str) -> None:
        try:
            self._on_line(clip(one_line(line), 1000))
        except BaseException as error:
            self.halt(error)

    def halt(self, error: BaseException, *, overriding: bool = False) -> None:
        with self._changed:
            self.error = error if overriding else self.error or error
            self._changed.notify_all()

    def refresh_files(self) -> None:
        """Keep the files up to date while the lanes are busy."""
        with self._changed:
            self._refresh_store()
            with contextlib.suppress(CampaignError):  # no reason to stop
                self._status.write(self._store.folder / STATUS)

    def close(self) -> None:
        """Record why the campaign ended. Raises `error`, if there is one."""
        with self._changed:
            if not self.error:
                self._state.stopped_reason = self._scheduler.stopped_reason()
            self._refresh_store(last=True)
            self._status.end(_summary(self.error) if self.error else None)
            self.refresh_files()
        if self.error:
            raise self.error

    def _save(self, event: events.Event) -> Node:
        node = self._store.record(event)
        self._scheduler.observe(event, node)
        self._status.observe(event, node)
        self._refresh_store()
        self._changed.notify_all()
        return node

    def _refresh_store(self, *, last: bool = False) -> None:
        try:
            self._store.refresh(last=last)
        except CampaignError as error:
            self.halt(error)

    def _announce(self, event: events.Event, node: Node) -> Node:
        for line in console.lines(event, node, self._state.policy):
            self.say(line)
        return node


def _summary(error: BaseException) -> str:
    reason = INTERRUPTED if isinstance(error, KeyboardInterrupt) else str(error)
    return reason.partition("\n")[0]
