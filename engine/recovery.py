"""What `isolated` does about a failure: try again, ask a fallback, or refuse the candidate."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from kapso_cost.contract.context import Estimator
from kapso_cost.contract.errors import CannotPriceError, EstimatorError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import brief, clip, printable
from kapso_cost.contract.values import finite
from kapso_cost.engine.options import require_count, require_function
from kapso_cost.runner.loading import name_of
from kapso_cost.runner.reply import declared_unit

Attempt = Callable[[Estimator], CostEstimate]

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 8.0
_LONGEST_BASIS = 4000  # Kapso puts all of it in each later prompt


@dataclass
class Recovery:
    """The retries and fallback of one estimator. It remembers the unit of the last estimate."""

    retries: int
    fallback: Estimator | None
    refuse_at: float | None
    unit: str | None
    _last_unit: str = "credits"  # Kapso's default

    def __post_init__(self) -> None:
        require_count("retries", self.retries, least=0)
        if self.fallback is not None:
            require_function("fallback", self.fallback)
        if self.refuse_at is not None and not _is_positive(self.refuse_at):
            raise ValueError(
                f"refuse_at must be a number just above the cap, not {brief(self.refuse_at)}"
            )

    def estimate(self, attempt: Attempt, estimator: Estimator) -> CostEstimate:
        """The estimator's answer, else the fallback's or a refusal. Raises `EstimatorError`."""
        try:
            estimate = self._with_fallback(attempt, estimator)
        except CannotPriceError as error:
            if self.refuse_at is None:
                raise
            unit = self.unit or declared_unit(error) or self._last_unit
            basis = clip(f"Not a price, but a refusal: {error.message}", _LONGEST_BASIS)
            why = {"estimator": error.estimator, "reason": clip(error.message, _LONGEST_BASIS)}
            return CostEstimate(self.refuse_at, unit, basis, {"refusal": why})
        self._last_unit = estimate.unit
        return estimate

    def _with_fallback(self, attempt: Attempt, estimator: Estimator) -> CostEstimate:
        try:
            return self._with_retries(attempt, estimator)
        except EstimatorError as error:
            if self.fallback is None or self._refuses(error):
                raise
            estimate = attempt(self.fallback)
            if isinstance(error, CannotPriceError):
                _suggest_refusing(error)
            why = {
                "estimator": name_of(self.fallback),
                "error": type(error).__name__,
                "reason": error.message,
                "attempts": self.retries + 1,
            }
        return estimate.model_copy(update={"metadata": {**estimate.metadata, "fallback": why}})

    def _with_retries(self, attempt: Attempt, estimator: Estimator) -> CostEstimate:
        for retry in range(self.retries):
            try:
                return attempt(estimator)
            except EstimatorError as error:
                if self._refuses(error):
                    raise
            time.sleep(min(_FIRST_PAUSE_SECONDS * 2**retry, _LONGEST_PAUSE_SECONDS))
        return attempt(estimator)

    def _refuses(self, error: EstimatorError) -> bool:
        return self.refuse_at is not None and isinstance(error, CannotPriceError)


def _is_positive(amount: object) -> bool:
    try:
        return finite(amount) > 0
    except ValueError:
        return False


def _suggest_refusing(error: CannotPriceError) -> None:
    warnings.warn(
        f"{error.ref!r} has a fault and cannot be priced, but the fallback's price may let "
        "it run; with isolated(refuse_at=AMOUNT), the cap would refuse it. "
        + printable(clip(error.message, 300)),
        RuntimeWarning,
        stacklevel=1,
    )
