"""Calling a function in a child, as the host sees it."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
from pydantic import BaseModel

from kapso_cost.contract.context import Estimator
from kapso_cost.contract.estimate import as_estimate
from kapso_cost.contract.text import clip, one_line, size
from kapso_cost.contract.values import MAX_BYTES, TOO_LARGE
from kapso_cost.runner import frames, progress
from kapso_cost.runner.client import ForkServer, Sink, Stop, do_nothing, never
from kapso_cost.runner.invocation import Call
from kapso_cost.runner.job import Ending, Job, pipe
from kapso_cost.runner.loading import pack
from kapso_cost.runner.reply import Reply

_TAIL_BYTES = 4096
_MAX_REPLY_BYTES = 3 * MAX_BYTES + 2**20  # the reply escapes what is not ASCII


@dataclass(frozen=True)
class Conditions:
    """Where, and under which limits, a child makes its call."""

    env: Mapping[str, str] = field(repr=False)
    sys_path: Sequence[str]
    timeout: float | None
    memory_limit: int | None
    stop: Stop = never
    echo: Sink | None = None  # is handed the child's output as it comes
    debug: bool = False  # give the child our stdin and stderr, and a post-mortem
    meanwhile: Callable[[], object] = do_nothing  # short work for the host, as the child runs
    ruleset: int | None = None  # the descriptor of the Landlock rules that confine the child
    writable: Sequence[str] = ()  # see `Call`


def call(
    server: ForkServer,
    function: Estimator,
    context: object,
    conditions: Conditions,
    accept: Callable[[object], BaseModel] = as_estimate,
) -> Reply | None:
    """Call `function` in a new child. With no context, only load it.

    Returns None if the call must be made again: the child gave up, to have the server
    import something first.
    """
    try:
        pickled = pack(function)
    except Exception as error:
        problem = f"it cannot be pickled ({frames.summary(error)}); pass its dotted name instead"
        return Reply(failure="import", problem=problem)
    try:
        snapshot = cloudpickle.dumps(context)
    except Exception as error:
        raise TypeError(f"node cannot be pickled for the child: {error}") from error
    program = Call(
        pickled, snapshot, accept, conditions.sys_path, conditions.debug, conditions.writable
    )
    reply = _run(server, program, conditions)
    if reply.preload:
        server.preload(reply.preload, {**reply.preload_env, **conditions.env})
        return None
    return reply


def _run(server: ForkServer, program: Call, conditions: Conditions) -> Reply:
    tail, answer, stage = bytearray(), bytearray(), ""

    def on_output(data: bytes) -> None:
        tail[:] = (tail + data)[-_TAIL_BYTES:]
        if conditions.echo:
            conditions.echo(data)

    def on_reply(data: bytes) -> None:
        nonlocal stage
        if len(answer) <= _MAX_REPLY_BYTES:
            answer.extend(data)
            stage = progress.take_stage(answer) or stage

    job = Job(program, os.getcwd(), conditions.env, conditions.timeout, conditions.memory_limit)
    with open(os.devnull, "rb") as nothing, pipe() as output, pipe() as reply:
        streams = [0, 2, 2] if conditions.debug else [nothing.fileno(), output[1], output[1]]
        sinks = {output[0]: on_output, reply[0]: on_reply}
        rulesets = [] if conditions.ruleset is None else [conditions.ruleset]
        descriptors = [*streams, reply[1], *rulesets]
        ending = server.run(job, descriptors, sinks, conditions.stop, conditions.meanwhile)
    fields = _interpret(ending, bytes(answer), conditions, stage)
    observations = [*fields.pop("observations", ()), *(("left", name) for name in ending.leftovers)]
    return Reply(**fields, observations=observations, output=tail.decode(errors="replace"))


def _interpret(ending: Ending, answer: bytes, conditions: Conditions, stage: str) -> dict[str, Any]:
    during = f", while it was {clip(one_line(stage), 200)}" if stage and not answer else ""
    if ending.exceeded == "time":
        what = "it answered, but its exit handlers did not end" if answer else "no answer"
        kind, problem = "time", f"{what} within {conditions.timeout:g} s{during}"
    elif ending.exceeded == "memory":
        limit = size(conditions.memory_limit or 0)
        kind, problem = "memory", f"it passed the limit of {limit}{during}"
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
