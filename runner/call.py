"""Calling a function in a child, as the host sees it."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import cloudpickle
from pydantic import BaseModel, ValidationError

from kapso_cost.contract import errors
from kapso_cost.contract.context import Estimator
from kapso_cost.contract.estimate import as_estimate
from kapso_cost.contract.text import size
from kapso_cost.contract.values import MAX_BYTES, TOO_LARGE, explain
from kapso_cost.runner import frames, kapso_imports
from kapso_cost.runner.child import Call
from kapso_cost.runner.client import ForkServer, Sink, Stop, never
from kapso_cost.runner.job import Ending, Job
from kapso_cost.runner.loading import name_of, pack

_Model = TypeVar("_Model", bound=BaseModel)

_TAIL_BYTES = 4096
_MAX_REPLY_BYTES = 3 * MAX_BYTES + 2**16  # the reply escapes what is not ASCII
_FAILURES = {
    "import": (errors.EstimatorImportError, "cannot be loaded"),
    "raised": (errors.EstimatorRaisedError, "raised"),
    "time": (errors.EstimatorTimeoutError, "timed out"),
    "memory": (errors.EstimatorMemoryError, "ran out of memory"),
    "crash": (errors.EstimatorCrashedError, "crashed"),
    "invalid": (errors.InvalidEstimateError, "gave an invalid result"),
}


class StartAgain(Exception):
    """The child needed Kapso, which the fork server has now imported."""


@dataclass(frozen=True)
class Conditions:
    env: Mapping[str, str] = field(repr=False)
    sys_path: Sequence[str]
    timeout: float | None
    memory_limit: int | None
    stop: Stop = never
    echo: Sink | None = None  # is handed the child's output as it comes
    debug: bool = False  # give the child our stdin and stderr, and a post-mortem


@dataclass(frozen=True)
class Reply:
    """A value that the host has yet to validate, or a failure."""

    value: Any = None
    failure: str | None = None
    problem: str = ""
    traceback: str = ""
    missing: str | None = None  # the file that it could not find
    objections: Sequence[str] = ()  # why bare Kapso would reject the value
    leftovers: Sequence[str] = ()  # the processes that it left running
    output: str = ""
    wants_kapso: bool = False

    def validated(self, model: type[_Model]) -> "_Model | Reply":
        """The value as a `model`, or this reply as a failure."""
        if self.failure:
            return self
        try:
            return model.model_validate(self.value)
        except ValidationError as error:
            return replace(self, failure="invalid", problem=explain(error))

    def error(
        self, function: Estimator, ref: str, role: str = "estimator"
    ) -> errors.EstimatorError:
        kind, verb = _FAILURES[self.failure or "invalid"]
        name, at = name_of(function), ref and f" at {ref!r}"
        return kind(
            f"the {role} {name} {verb}{at}: {self.problem}",
            estimator=name,
            ref=ref,
            traceback=self.traceback,
            output=self.output,
        )


def call(
    server: ForkServer,
    function: Estimator,
    context: object,
    conditions: Conditions,
    accept: Callable[[object], BaseModel] = as_estimate,
) -> Reply:
    """Call `function` in a new child. With no context, only load it."""
    try:
        pickled = pack(function)
    except Exception as error:
        problem = f"it cannot be pickled ({frames.summary(error)}); pass its dotted name instead"
        return Reply(failure="import", problem=problem)
    try:
        snapshot = cloudpickle.dumps(context)
    except Exception as error:
        raise TypeError(f"node cannot be pickled for the child: {error}") from error
    program = Call(pickled, snapshot, accept, conditions.sys_path, conditions.debug)
    reply = _run(server, program, conditions)
    if reply.wants_kapso:
        server.preload(kapso_imports.PRELOAD, {**kapso_imports.OFFLINE, **conditions.env})
        raise StartAgain
    return reply


def _run(server: ForkServer, program: Call, conditions: Conditions) -> Reply:
    tail, answer = bytearray(), bytearray()

    def on_output(data: bytes) -> None:
        tail[:] = (tail + data)[-_TAIL_BYTES:]
        if conditions.echo:
            conditions.echo(data)

    def on_reply(data: bytes) -> None:
        if len(answer) <= _MAX_REPLY_BYTES:
            answer.extend(data)

    job = Job(program, os.getcwd(), conditions.env, conditions.timeout, conditions.memory_limit)
    with open(os.devnull, "rb") as nothing, _pipe() as output, _pipe() as reply:
        streams = [0, 2, 2] if conditions.debug else [nothing.fileno(), output[1], output[1]]
        sinks = {output[0]: on_output, reply[0]: on_reply}
        ending = server.run(job, [*streams, reply[1]], sinks, conditions.stop)
    fields = _interpret(ending, bytes(answer), conditions)
    return Reply(**fields, leftovers=ending.leftovers, output=tail.decode(errors="replace"))


def _interpret(ending: Ending, answer: bytes, conditions: Conditions) -> dict[str, Any]:
    if ending.exceeded == "time":
        what = "it answered, but its exit handlers did not end" if answer else "no answer"
        kind, problem = "time", f"{what} within {conditions.timeout:g} s"
    elif ending.exceeded == "memory":
        kind, problem = "memory", f"it passed the limit of {size(conditions.memory_limit or 0)}"
    elif ending.returncode != 0 or not answer:
        when = "as it exited" if answer else "before it answered"
        kind, problem = "crash", f"{ending.describe_exit()}, {when}"
    elif len(answer) > _MAX_REPLY_BYTES:
        kind, problem = "invalid", f"the result {TOO_LARGE}"
    else:
        try:
            return dict(json.loads(answer))
        except (ValueError, TypeError, RecursionError):
            kind, problem = "crash", "it wrote to the descriptor that carries its answer"
    return {"failure": kind, "problem": problem, "traceback": frames.own_stacks(ending.stacks)}


@contextlib.contextmanager
def _pipe() -> Iterator[tuple[int, int]]:
    ends = os.pipe()
    try:
        yield ends
    finally:
        for end in ends:
            os.close(end)
