"""Keeping `.kapso/status.json` up to date while a campaign runs."""

import collections
import json
import os
import socket
import time
from pathlib import Path
from typing import Any

from kapso_cost.campaign.model.campaign import BUDGET_STOP, Node, now
from kapso_cost.campaign.model.events import Event
from kapso_cost.campaign.model.state import CampaignState, PlatformBudget
from kapso_cost.campaign.store import files, status
from kapso_cost.campaign.views import console

_PHASES = ("implementation", "estimating", "evaluation", "feedback")
_HEARTBEAT_SECONDS = 10.0


class StatusWriter:
    """Keeps the status up to date in memory, and writes it on request. Not thread-safe."""

    def __init__(self, state: CampaignState) -> None:
        self._state = state
        self._started = time.monotonic()
        self._due = 0.0
        self._recent: collections.deque[str] = collections.deque(maxlen=10)
        self._fields: dict[str, Any] = {
            "format_version": status.FORMAT_VERSION,
            "operation": "evolve",
            "phases": _PHASES,
            "state": "running",
            "pid": os.getpid(),
            "host": socket.gethostname(),
            "started_at": now(),
            "heartbeat_seconds": _HEARTBEAT_SECONDS,
        }

    def observe(self, event: Event, node: Node) -> None:
        self._due = 0.0
        if note := console.note(event, node, self._state.policy):
            self._recent.append(f"{time.strftime('%H:%M')} {note}")
        if phase := console.phase(node, self._state.policy):
            self._fields |= {"phase": phase, "phase_started_at": event.at}
            self._fields["iteration"] = node.iteration

    def end(self, error: str | None) -> None:
        self._due, reason = 0.0, self._state.stopped_reason
        if error is None:
            detail = BUDGET_STOP if reason == BUDGET_STOP else None
            self._fields |= {"state": "done", "stopped_reason": reason, "stop_detail": detail}
            self._fields |= {"phase": None, "phase_started_at": None}
        else:
            self._fields |= {"state": "failed", "error": error}
        self._fields["finished_at"] = now()

    def write(self, path: Path) -> None:
        """Write the status file, if it has changed or a heartbeat is due."""
        if time.monotonic() < self._due and path.exists():
            return
        self._due, state = time.monotonic() + _HEARTBEAT_SECONDS, self._state
        fields = {**self._fields, "recent": list(self._recent), "heartbeat_at": now()}
        minutes = round((time.monotonic() - self._started) / 60, 1)
        fields["budget"] = {"elapsed_min": minutes, "total_min": None}
        if budget := PlatformBudget.of(state):
            fields["platform_budget"] = budget.model_dump()
        last = state.nodes[state.done[-1]] if state.done else None
        for key, node in (("best", state.best), ("last", last)):
            if node:
                fields[key] = {"score": node.score, "node": node.node_id}
        files.replace(path, [json.dumps(fields, indent=1).encode()])
