"""Watching what an evaluator spends while it runs."""

import time
from collections.abc import Callable

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.model.events import Overrun
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps.evaluator import OnTotal
from kapso_cost.campaign.steps.manifest import Findings

_GRACE_SECONDS = 1.0  # so that a run whose final manifest passes a limit can still exit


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
