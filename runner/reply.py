"""What a child answers, and the error that a failure becomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from kapso_cost.contract import errors
from kapso_cost.contract.context import Function
from kapso_cost.contract.values import explain
from kapso_cost.runner.loading import name_of

_Model = TypeVar("_Model", bound=BaseModel)

Observation = tuple[str, str]
"""A kind and a text: something that a call did beside answering, such as ("wrote", path)."""

_FAILURES = {
    "import": (errors.EstimatorImportError, "cannot be loaded"),
    "raised": (errors.EstimatorRaisedError, "raised"),
    "breakpoint": (errors.EstimatorRaisedError, "raised"),
    "unpriced": (errors.CannotPriceError, "found no price"),
    "empty": (errors.CannotPriceError, "found nothing to price"),
    "time": (errors.EstimatorTimeoutError, "timed out"),
    "memory": (errors.EstimatorMemoryError, "ran out of memory"),
    "crash": (errors.EstimatorCrashedError, "crashed"),
    "invalid": (errors.InvalidEstimateError, "gave an invalid result"),
}


@dataclass(frozen=True)
class Reply:
    """A value that the host has yet to validate, a failure, or a request to start again."""

    value: Any = None
    failure: str | None = None
    problem: str = ""
    traceback: str = ""
    missing: str | None = None  # the file that it could not find
    unit: str | None = None  # the estimator's own `unit`, for a CannotPriceError
    unpriced: Mapping[str, str] = field(default_factory=dict)  # why each item has no price
    advice: str = ""
    observations: Sequence[Observation] = ()
    output: str = ""
    preload: Sequence[str] = ()  # for the server to import, before the call starts again
    preload_env: Mapping[str, str] = field(default_factory=dict)

    def validated(self, model: type[_Model]) -> "_Model | Reply":
        """The value as a `model`, or this reply as a failure."""
        if self.failure:
            return self
        try:
            return model.model_validate(self.value)
        except ValidationError as error:
            return replace(self, failure="invalid", problem=explain(error))

    def error(self, function: Function, ref: str, role: str = "estimator") -> errors.EstimatorError:
        kind, verb = _FAILURES[self.failure or "invalid"]
        name, at = name_of(function), ref and f" at {ref!r}"
        error = kind(
            f"the {role} {name} {verb}{at}: {self.problem}",
            estimator=name,
            ref=ref,
            traceback=self.traceback,
            output=self.output,
            unpriced=self.unpriced,
            advice=self.advice,
        )
        vars(error)["_failure"] = {
            "failure": self.failure or "invalid",
            "problem": self.problem,
            "traceback": self.traceback,
            "unit": self.unit,
            "unpriced": error.unpriced,
            "advice": self.advice,
        }
        return error


def failure_behind(error: BaseException | None) -> dict[str, Any] | None:
    """The fields of the reply that an `EstimatorError` was made from, to pass on unchanged."""
    return vars(error).get("_failure") if isinstance(error, errors.EstimatorError) else None


def declared_unit(error: BaseException) -> str | None:
    """The `unit` attribute of the estimator that raised a `CannotPriceError`, if it has one."""
    return (failure_behind(error) or {}).get("unit")


def failure_kind(error: BaseException | None) -> str | None:
    """The key in `_FAILURES` behind an error, such as "empty" for a ref with nothing to price."""
    return (failure_behind(error) or {}).get("failure")
