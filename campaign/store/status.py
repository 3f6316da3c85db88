"""`.kapso/status.json`: what a campaign is doing now, and whether it is alive."""

import socket
from datetime import datetime, timezone
from typing import Annotated

import psutil
from pydantic import AwareDatetime, BaseModel, ConfigDict, PlainSerializer

from kapso_cost.campaign.model.state import PlatformBudget
from kapso_cost.contract.values import Amount

FORMAT_VERSION = 1
INTERRUPTED = "interrupted"  # the `error` after Ctrl-C or SIGTERM
_MISSED_HEARTBEATS = 3
_CLOCK_SLACK_SECONDS = 2

_Timestamp = Annotated[AwareDatetime, PlainSerializer(datetime.isoformat)]


class TimeBudget(BaseModel):
    elapsed_min: Amount | None = None
    total_min: Amount | None = None


class Status(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    state: str
    pid: int
    host: str | None = None  # Kapso records none
    heartbeat_at: _Timestamp
    heartbeat_seconds: Amount | None = None
    phase: str | None = None
    phase_started_at: _Timestamp | None = None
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
        """The stored state, or one that we work out: interrupted, dead or stalled."""
        if self.ended:
            return INTERRUPTED if self.error == INTERRUPTED else self.state
        if self.host in (None, socket.gethostname()) and not self._writer_exists():
            return "dead"
        longest_silence = _MISSED_HEARTBEATS * (self.heartbeat_seconds or float("inf"))
        return "stalled" if seconds_since(self.heartbeat_at) > longest_silence else self.state

    def _writer_exists(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            # A process that started after the last heartbeat is another one that reuses the pid.
            born = process.create_time() - _CLOCK_SLACK_SECONDS
            return process.status() != psutil.STATUS_ZOMBIE and born < self.heartbeat_at.timestamp()
        except (psutil.NoSuchProcess, ValueError, OverflowError):
            return False
        except psutil.AccessDenied:
            return True


def seconds_since(moment: datetime) -> float:
    return max(0.0, (datetime.now(timezone.utc) - moment).total_seconds())
