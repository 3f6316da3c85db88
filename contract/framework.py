"""The framework that an estimator may have been written for, or be called by.

It has classes of its own for estimates and contexts. The lower layers do not
know them: they ask through this interface, which the package provides as it is imported.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

Restart = Callable[[Sequence[str], Mapping[str, str]], object]
"""Has the fork server import these modules, with these variables, and the call start again."""


class Framework(Protocol):
    def prepare_child(self, restart: Restart) -> None:
        """Set up a child's imports, before the user's function is loaded."""

    def is_estimate(self, result: object) -> bool:
        """Whether `result` is of the framework's own class for estimates."""

    def for_caller(self, estimate: Any, context: object) -> object:
        """Convert one of our estimates to the class that the maker of `context` expects."""

    def warnings(self, result: object, *, was_async: bool) -> Mapping[str, str]:
        """What the contract checks should say of a result that we accept, by code."""


_load: Callable[[], Framework]


def provide(load: Callable[[], Framework]) -> None:
    """Say how to get the framework, which is not loaded until it is needed."""
    global _load
    _load = load


def framework() -> Framework:
    return _load()
