"""The program that loads the user's function, calls it, and replies in JSON."""

import contextlib
import faulthandler
import functools
import inspect
import json
import os
import pickle
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import cloudpickle
from pydantic import BaseModel, ValidationError

from kapso_cost.contract.context import IterationEvaluationContext, PlainNode
from kapso_cost.contract.errors import CannotPriceError, NothingToPriceError
from kapso_cost.contract.estimate import CostEstimate, as_estimate
from kapso_cost.contract.framework import framework
from kapso_cost.contract.text import clip
from kapso_cost.contract.values import MAX_BYTES, TOO_LARGE, explain
from kapso_cost.runner import frames, progress, script
from kapso_cost.runner.job import SHOW_STACKS, Job
from kapso_cost.runner.loading import load
from kapso_cost.runner.reply import Observation, failure_behind

current: "Call | None" = None
"""The call that this process is the child of, if it is one."""

_LONGEST_REFUSAL = 2**18
_observed: list[Observation] = []
_awaited: list[object] = []


class _InvalidResult(Exception):
    pass


@dataclass(frozen=True)
class Call:
    """The program of a child that calls one of the user's functions."""

    function: bytes  # cloudpickled: a dotted name or a callable
    context: bytes  # cloudpickled: a context, or None to load the function and no more
    accept: Callable[[object], BaseModel]
    sys_path: Sequence[str]
    debug: bool
    writable: Sequence[str] = ()  # where a candidate's code that the function starts may write
    shows_stacks: ClassVar[bool] = True

    def run(self, reply: int, stacks: int) -> NoReturn:
        global current
        current, pid = self, os.getpid()

        def answer(message: dict[str, Any]) -> NoReturn:
            if os.getpid() != pid:  # the estimator forked, and this is the copy
                os._exit(0)
            with open(reply, "wb") as channel:
                channel.write(json.dumps({**message, "observations": _observed}).encode())
            script.end()

        def restart(modules: Sequence[str], env: Mapping[str, str]) -> NoReturn:
            answer({"preload": modules, "preload_env": env})

        faulthandler.enable(stacks)
        signal.signal(SHOW_STACKS, lambda *_: _show_awaits(stacks))
        faulthandler.register(SHOW_STACKS, stacks, chain=True)
        progress.send_to(reply)
        sys.path[:] = self.sys_path
        framework().prepare_child(restart)
        answer(self.outcome())

    def outcome(self) -> dict[str, Any]:
        try:
            context = pickle.loads(self.context)
            function = load(pickle.loads(self.function))
        except BaseException as error:
            return self._failure("import", error)
        if context is None:
            return {}
        try:
            returned = function(_with_node_at_worktree(context))
            result = _finish(returned)
            value = self._validate(result)
            observe(framework().warnings(result, was_async=result is not returned).items())
        except CannotPriceError as error:
            known = {"unit": _unit_of(function), "unpriced": error.unpriced, "advice": error.advice}
            return known | self._failure("raised", error)
        except BaseException as error:
            return self._failure("raised", error)
        return {"value": value}

    def _validate(self, result: object) -> dict[str, Any]:
        """Turn a result into JSON fields. Raises `_InvalidResult`, which is not a traceback."""
        try:
            value = dict(self.accept(result))
            if len(json.dumps(value, ensure_ascii=False).encode(errors="replace")) > MAX_BYTES:
                raise ValueError(f"the result {TOO_LARGE}")
        except ValidationError as error:
            raise _InvalidResult(explain(error)) from None
        except ValueError as error:
            raise _InvalidResult(error) from None
        return value

    def _failure(self, kind: str, error: BaseException) -> dict[str, Any]:
        if nested := failure_behind(error):
            return nested
        problem, shown = frames.summary(error), frames.own_frames(error)
        if isinstance(error, _InvalidResult):
            kind, problem, shown = "invalid", str(error), ""
        elif isinstance(error, CannotPriceError):  # which may list hundreds of files
            kind = "empty" if isinstance(error, NothingToPriceError) else "unpriced"
            problem = clip(error.message, _LONGEST_REFUSAL)
        elif isinstance(error, ValidationError) and error.title == "CostEstimate":
            kind, problem = "invalid", explain(error)
            shown = shown.partition("\npydantic_core.")[0]
        elif problem.startswith("TypeError: CostEstimate.__init__()"):
            kind = "invalid"
        elif type(error).__name__ == "BdbQuit":  # `breakpoint()` found no terminal
            kind = "breakpoint"
        elif isinstance(error, MemoryError):
            kind = "memory"
        elif isinstance(error, SystemExit):
            kind, problem = "crash", f"it called sys.exit with exit code {error.code!r:.200}"
        if self.debug and shown:
            import pdb

            sys.stderr.write(shown)
            pdb.post_mortem(error.__traceback__)
        missing = frames.missing_file(error)
        return {"failure": kind, "problem": problem, "traceback": shown, "missing": missing}


def observe(observations: Iterable[Observation]) -> None:
    """Add observations to the reply of the current call."""
    _observed.extend(observations)


def warm_up() -> None:
    """Call a dummy estimator, so that the next real call is quicker.

    In the fork server, this fills Python's caches. In a child, it triggers the copy-on-write page
    faults in advance, which are most of what a short call costs.
    """
    job = pickle.loads(_warm_up_job())
    json.dumps(job.program.outcome())
    _observed.clear()


@functools.cache
def _warm_up_job() -> bytes:
    context = IterationEvaluationContext(1, "", Path(), "", "", PlainNode(0, "", ""))
    function = cloudpickle.dumps(lambda _: CostEstimate(0, "unit", "basis", {"key": [0.0]}))
    call = Call(function, pickle.dumps(context), as_estimate, (), debug=False)
    return pickle.dumps(Job(call, os.sep, dict(os.environ), None, None))


def _unit_of(function: object) -> str | None:
    with contextlib.suppress(Exception):  # a property may fail as the estimator did
        if isinstance(unit := getattr(function, "unit", None), str) and unit.strip():
            return unit
    return None


def _finish(result: object) -> object:
    """Run an `async def` estimator's result to its end."""
    if not inspect.isawaitable(result):
        return result
    import asyncio

    async def wait(awaitable: Awaitable[object]) -> object:
        return await awaitable

    _awaited[:] = [result]
    return asyncio.run(wait(result))


def _with_node_at_worktree(context: object) -> object:
    if isinstance(context, IterationEvaluationContext) and hasattr(context.node, "workspace_dir"):
        with contextlib.suppress(AttributeError):
            context.node.workspace_dir = str(context.workspace_dir)
    return context


def _show_awaits(stacks: int) -> None:
    """Write where an async estimator is suspended, which `faulthandler` cannot see."""
    lines: list[str] = []
    for coroutine in _awaited:
        while frame := getattr(coroutine, "cr_frame", None):
            code = frame.f_code
            lines.insert(0, f'  File "{code.co_filename}", line {frame.f_lineno} in {code.co_name}')
            coroutine = getattr(coroutine, "cr_await", None)
    if lines:
        os.write(stacks, os.fsencode("\n".join(["Awaiting (most recent call first):", *lines])))
