"""Watching what an evaluator spends while it runs, and keeping the last total safe."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.model.campaign import MARKER
from kapso_cost.campaign.model.events import Overrun
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps.manifest import Findings
from kapso_cost.campaign.steps.output import Output
from kapso_cost.campaign.store.files import writing

OnTotal = Callable[[MeasuredCost], Overrun | None]
"""Takes what a run has cost so far, and returns the limit that this passes, if any."""

_GRACE_SECONDS = 1.0  # so that a run whose final manifest passes a limit can still exit
_RECEIPT_BYTES = 4096


class Meter:
    def __init__(
        self, findings: Callable[[], Findings], request: Request, on_total: OnTotal
    ) -> None:
        self.stopped_for: Overrun | None = None
        self._findings, self._request, self._on_total = findings, request, on_total
        self._started = time.monotonic()
        self._over_since: float | None = None

    def should_stop(self) -> bool:
        """Whether to end the run for its cost. Poll this; once true, it stays true."""
        if self.stopped_for is None:
            now = time.monotonic()
            total = self._findings().cost or cost_of_time(self._request, now - self._started)
            overrun = self._on_total(total) if total else None
            self._over_since = (self._over_since or now) if overrun else None
            if self._request.stop_overruns and now - (self._over_since or now) >= _GRACE_SECONDS:
                self.stopped_for = overrun
        return self.stopped_for is not None


def cost_of_time(request: Request, seconds: float | None) -> MeasuredCost | None:
    if request.hourly_rate is None or seconds is None:
        return None
    amount = float(f"{request.hourly_rate / 3600 * seconds:.6g}")  # the clock has no more digits
    return MeasuredCost(amount=amount, unit=request.policy.unit)


@contextlib.contextmanager
def blank_receipt(path: Path) -> Iterator[Callable[[MeasuredCost], None]]:
    """Reserve a file for a run's last total, and yield the function that writes the total there.

    On a full disk, the log and the journal may both fail to take a cost. A resume then finds it
    here. The file is removed unless the block raises.
    """

    def fill_in(total: MeasuredCost) -> None:
        manifest = json.dumps({"cost": f"{total.amount} {total.unit}"})
        with contextlib.suppress(OSError), open(path, "r+b") as file:
            file.write(f"{MARKER} {manifest}".encode())

    with writing(path):
        path.write_bytes(b" " * _RECEIPT_BYTES)
    yield fill_in
    with contextlib.suppress(OSError):
        path.unlink()


def read_receipt(path: Path, unit: str | None) -> MeasuredCost | None:
    return Output.read(path, unit).manifests.findings().cost if path.exists() else None
