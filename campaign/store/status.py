"""`.kapso/status.json`: what a campaign is doing now, and whether it is alive."""

import collections
import json
import os
import socket
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any

import psutil
from pydantic import AwareDatetime, BaseModel, ConfigDict, PlainSerializer

from kapso_cost.campaign.model.book import Book
from kapso_cost.campaign.model.campaign import BUDGET_STOP, Campaign, Node, now
from kapso_cost.campaign.model.events import Event
from kapso_cost.campaign.store import files
from kapso_cost.campaign.views import console
from kapso_cost.campaign.views.wording import PlatformBudget
from kapso_cost.contract.values import Amount

_FORMAT_VERSION = 1
_PHASES = ("implementation", "estimating", "evaluation", "feedback")
_HEARTBEAT_SECONDS = 10.0
_MISSED_HEARTBEATS = 3
_CLOCK_SLACK_SECONDS = 2

_Moment = Annotated[AwareDatetime, PlainSerializer(datetime.isoformat)]


class TimeBudget(BaseModel):
    elapsed_min: Amount | None = None
    total_min: Amount | None = None


class Status(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    state: str
    pid: int
    host: str | None = None  # Kapso records none
    heartbeat_at: _Moment
    heartbeat_seconds: Amount | None = None
    phase: str | None = None
    phase_started_at: _Moment | None = None
    iteration: int | None = None
    budget: TimeBudget | None = None
    platform_budget: PlatformBudget | None = None
    recent: tuple[str, ...] = ()
    stopped_reason: str | None = None
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")

    def health(self) -> str:
        """The state, or `dead` or `stalled`, which a campaign cannot record for itself."""
        if self.ended:
            return self.state
        if self.host in (None, socket.gethostname()) and not self._writer_exists():
            return "dead"
        patience = _MISSED_HEARTBEATS * (self.heartbeat_seconds or float("inf"))
        return "stalled" if seconds_since(self.heartbeat_at) > patience else self.state

    def _writer_exists(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            # A process younger than the last heartbeat has only inherited the pid.
            born = process.create_time() - _CLOCK_SLACK_SECONDS
            return process.status() != psutil.STATUS_ZOMBIE and born < self.heartbeat_at.timestamp()
        except (psutil.NoSuchProcess, ValueError, OverflowError):
            return False
        except psutil.AccessDenied:
            return True


def seconds_since(moment: datetime) -> float:
    return max(0.0, (datetime.now(timezone.utc) - moment).total_seconds())


class StatusWriter:
    """Hears each event, and writes when asked to. Not thread-safe."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._started = time.monotonic()
        self._due = 0.0
        self._recent: collections.deque[str] = collections.deque(maxlen=10)
        self._fields: dict[str, Any] = {
            "format_version": _FORMAT_VERSION,
            "operation": "evolve",
            "phases": _PHASES,
            "state": "running",
            "pid": os.getpid(),
            "host": socket.gethostname(),
            "started_at": now(),
            "heartbeat_seconds": _HEARTBEAT_SECONDS,
        }

    def hear(self, event: Event, node: Node) -> None:
        self._due = 0.0
        if note := console.note(event, node, self._book.policy):
            self._recent.append(f"{time.strftime('%H:%M')} {note}")
        if phase := console.phase(node, self._book.policy):
            self._fields |= {"phase": phase, "phase_started_at": event.at}
            self._fields["iteration"] = node.node_id + 1

    def end(self, error: str | None) -> None:
        self._due, reason = 0.0, self._book.stopped_reason
        if error is None:
            detail = BUDGET_STOP if reason == BUDGET_STOP else None
            self._fields |= {"state": "done", "stopped_reason": reason, "stop_detail": detail}
            self._fields |= {"phase": None, "phase_started_at": None}
        else:
            self._fields |= {"state": "failed", "error": error}
        self._fields["finished_at"] = now()

    def write(self, path: Path) -> None:
        """Does nothing until there is news, or a heartbeat is due."""
        if time.monotonic() < self._due and path.exists():
            return
        self._due, book = time.monotonic() + _HEARTBEAT_SECONDS, self._book
        fields = {**self._fields, "recent": list(self._recent), "heartbeat_at": now()}
        minutes = round((time.monotonic() - self._started) / 60, 1)
        fields["budget"] = {"elapsed_min": minutes, "total_min": None}
        if budget := PlatformBudget.of(book):
            fields["platform_budget"] = budget.model_dump()
        last = book.nodes[book.done[-1]] if book.done else None
        for key, node in (("best", book.best), ("last", last)):
            if node:
                fields[key] = {"score": node.score, "node": node.node_id}
        files.replace(path, [json.dumps(fields, indent=1).encode()])


def last_done(campaign: Campaign) -> Node | None:
    return next((node for node in reversed(campaign.nodes) if node.stage == "done"), None)
