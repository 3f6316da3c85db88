"""Recursion as deep as a chain of views is long, which Python's own stack does not allow."""

from collections.abc import Generator
from typing import Any, TypeVar

_Result = TypeVar("_Result")

Steps = Generator[Any, Any, _Result]
"""A function that calls another of its kind as `result = yield from other(...)`."""


def deeper(steps: Steps[_Result]) -> Steps[_Result]:
    """Take these steps on the stack of `finish`. Each cycle of calls needs this once."""
    result: _Result = yield steps
    return result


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
