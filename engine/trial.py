"""What comes of calling one of the user's functions, with the likely cause of a failure."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel

from kapso_cost.contract.context import Function
from kapso_cost.contract.errors import EstimatorError, KapsoCostError
from kapso_cost.contract.estimate import CostEstimate, as_estimate
from kapso_cost.contract.judging import Judgement, Metrics, as_judgement, as_metrics
from kapso_cost.engine.options import Options
from kapso_cost.estimators.confinement import HINT, mentions_denial
from kapso_cost.runner.reply import Observation, Reply
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.refs import Pinned

Result = TypeVar("Result", bound=BaseModel)


@dataclass(frozen=True)
class Role(Generic[Result]):
    """The role of a user's function (estimator, judge, ...), and the type that it must return."""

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


# The kinds of observation that we record ourselves. Any other kind is a warning's code.
FACTS = ("worktree", "lacked", "wrote", "left", "path", "crash")

ESTIMATOR = Role("estimator", CostEstimate, as_estimate)
JUDGE = Role("judge", Judgement, as_judgement)
ITERATION_EVALUATOR = Role("iteration evaluator", Metrics, as_metrics)


@dataclass(frozen=True)
class Trial(Generic[Result]):
    """One function on one ref: the result or the error, and what else was seen.

    Each observation is a kind and a text, and those of nested calls are included. The kinds are
    "worktree" (its path), "lacked" (a missing submodule), "wrote" (a path), "left" (a leftover
    process), and from `isolated`, "path" and "crash". Any other kind is a warning's code.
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


def explain_denied_write(reply: Reply) -> Reply:
    """If a confined child failed with a permission error, add a hint about `writable`."""
    said = f"{reply.problem}\n{reply.traceback}\n{reply.output}"
    if reply.failure and mentions_denial(said) and HINT not in reply.problem:
        return dataclasses.replace(reply, problem=reply.problem.rstrip(". \n") + HINT)
    return reply


def explain_missing_file(
    reply: Reply, workspace: Path, ref: str, pinned: Pinned, options: Options
) -> Reply:
    """If the call failed on a missing file, say why the worktree did not have it."""
    if not reply.missing:
        return reply
    problem, missing = reply.problem.replace(f"{workspace}/", ""), Path(reply.missing)
    if workspace in missing.parents:
        problem += _why_missing(str(missing.relative_to(workspace)), ref, pinned, options)
    return dataclasses.replace(reply, problem=problem)


def _why_missing(path: str, ref: str, pinned: Pinned, options: Options) -> str:
    if options.paths is not None and "*" in path:
        return f". Only these paths were checked out: {', '.join(map(str, options.paths))}"
    original = pinned.repository.original
    with contextlib.suppress(GitFailure):  # a partial clone may lack the trees
        if pinned.repository.entry(pinned.commit, path):
            if options.paths is not None:
                return f". {path} exists at {ref!r}, but is outside paths; add it there"
        elif original.working_copy and (original.working_copy / path).exists():
            why = "git ignores it" if options.uncommitted else f"is not committed at {ref!r}"
            return f". {path} is in your working copy, but {why}"
    return ""
