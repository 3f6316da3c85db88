"""Remembered calls that recurse as deep as a chain of views is long.

Python's stack does not allow that. So a call that gets too deep is put off, with all its callers.
They are then made again one by one, the deepest first, and each finds its inputs remembered.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from kapso_cost.contract.errors import CannotPriceError

_Method = TypeVar("_Method", bound=Callable[..., Any])
_Call = tuple[Any, ...]  # a function and its arguments

_DEEPEST = 12  # calls, which leaves most of the stack to sqlglot


class Cycle(CannotPriceError):
    """A call needs its own result."""


class _PutOff(Exception):
    pass


class Memo:
    def __init__(self) -> None:
        self._results: dict[_Call, Any] = {}
        self._unfinished: dict[_Call, None] = {}  # callers first
        self._depth = 0

    def result(self, call: _Call) -> Any:
        if call in self._unfinished:
            raise Cycle("its definition reads itself")
        if call not in self._results:
            self._unfinished[call] = None
            if self._depth >= _DEEPEST:
                raise _PutOff
            if self._depth:
                self._make(call)
            else:
                self._finish()
        if isinstance(result := self._results[call], CannotPriceError):
            raise result.with_traceback(None)
        return result

    def _finish(self) -> None:
        try:
            while self._unfinished:
                with contextlib.suppress(_PutOff):
                    self._make(next(reversed(self._unfinished)))
        finally:
            self._unfinished.clear()

    def _make(self, call: _Call) -> None:
        self._depth += 1
        try:
            self._results[call] = call[0](*call[1:])
        except CannotPriceError as error:
            self._results[call] = error
        finally:
            self._depth -= 1
        del self._unfinished[call]


def remembered(method: _Method) -> _Method:
    """Keep a method's result, or its `CannotPriceError`, in the `memo` of its object."""

    @functools.wraps(method)
    def call(owner: Any, *arguments: object) -> Any:
        return owner.memo.result((method, owner, *arguments))

    return cast(_Method, call)
