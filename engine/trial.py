"""What comes of calling one of the user's functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from pydantic import BaseModel

from kapso_cost.contract.context import Function
from kapso_cost.contract.errors import EstimatorError, KapsoCostError
from kapso_cost.contract.estimate import CostEstimate, as_estimate
from kapso_cost.contract.judging import Judgement, Metrics, as_judgement, as_metrics
from kapso_cost.runner.reply import Observation, Reply

Result = TypeVar("Result", bound=BaseModel)


@dataclass(frozen=True)
class Role(Generic[Result]):
    """What a function is to us, and so what it must return."""

    name: str
    model: type[Result]
    accept: Callable[[object], Result]  # runs in the child, on whatever was returned

    def validate(
        self, reply: Reply, function: Function, ref: str, unit: str | None = None
    ) -> Result | EstimatorError:
        result = reply.validated(self.model)
        if isinstance(result, CostEstimate) and unit not in (None, result.unit):
            problem = f"its unit is {result.unit!r:.200}, but {unit!r} is expected"
            return replace(reply, failure="invalid", problem=problem).error(function, ref)
        return result.error(function, ref, self.name) if isinstance(result, Reply) else result


# The kinds of observation that are ours. Any other is the code of a warning.
FACTS = ("worktree", "lacked", "wrote", "left", "path", "crash")

ESTIMATOR = Role("estimator", CostEstimate, as_estimate)
JUDGE = Role("judge", Judgement, as_judgement)
ITERATION_EVALUATOR = Role("iteration evaluator", Metrics, as_metrics)


@dataclass(frozen=True)
class Trial(Generic[Result]):
    """One function on one ref: the result or the error, and what else was seen.

    Observations of these kinds are ours, and include those of nested calls:
    the "worktree" it had, each submodule that this "lacked", each path it "wrote", each process
    it "left", and the "path"s and "crash"es of `isolated`. Any other kind is the code of a warning.
    """

    ref: str
    commit: str | None
    result: Result | KapsoCostError
    seconds: float = 0.0
    observations: Sequence[Observation] = ()

    def observed(self, kind: str) -> list[str]:
        return [text for each, text in self.observations if each == kind]

    def unwrap(self) -> Result:
        if isinstance(self.result, KapsoCostError):
            raise self.result
        return self.result
