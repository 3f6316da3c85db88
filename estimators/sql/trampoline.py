"""Recursion as deep as a chain of views is long, which Python's own stack does not allow."""

import functools
from collections.abc import Callable, Generator
from typing import Any, ParamSpec, TypeVar

from kapso_cost.contract.errors import CannotPriceError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

Steps = Generator[Any, Any, _Result]
"""A function that calls another of its kind as `result = yield from other(...)`."""


def deeper(steps: Steps[_Result]) -> Steps[_Result]:
    """Take these steps on the stack of `finish`. Each cycle of calls needs this once."""
    result: _Result = yield steps
    return result


def remembered(
    method: Callable[_Arguments, Steps[_Result]],
) -> Callable[_Arguments, Steps[_Result]]:
    """Keep a method's result, or its refusal, on its object. It also counts as `deeper`."""

    @functools.wraps(method)
    def steps(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Steps[_Result]:
        known = vars(arguments[0]).setdefault("_remembered", {})
        if (key := (method, *arguments[1:], *keywords.items())) not in known:
            try:
                known[key] = yield from deeper(method(*arguments, **keywords))
            except CannotPriceError as error:
                known[key] = error.with_traceback(None)
        if isinstance(known[key], CannotPriceError):
            raise type(known[key])(known[key].message)
        result: _Result = known[key]
        return result

    return steps


def finish(steps: Steps[_Result]) -> _Result:
    stack: list[Steps[Any]] = [steps]
    value: Any = None
    error: Exception | None = None
    while stack:
        try:
            stack.append(stack[-1].throw(error) if error else stack[-1].send(value))
            value, error = None, None
        except StopIteration as done:
            stack.pop()
            value, error = done.value, None
        except Exception as raised:
            stack.pop()
            error = raised
    if error:
        raise error
    result: _Result = value
    return result
