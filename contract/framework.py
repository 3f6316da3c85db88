"""The interface through which the lower layers reach Kapso's classes without importing them.

`kapso_host` implements it, and `kapso_cost/__init__.py` registers that with `provide`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

Restart = Callable[[Sequence[str], Mapping[str, str]], object]
"""Makes the fork server import these modules, with these variables, and then retries the call."""


class Framework(Protocol):
    def prepare_child(self, restart: Restart) -> None:
        """Set up a child's imports, before the user's function is loaded."""

    def is_estimate(self, result: object) -> bool:
        """Whether `result` is of the framework's own class for estimates."""

    def for_caller(self, estimate: Any, context: object) -> object:
        """Convert one of our estimates to the class that the maker of `context` expects."""

    def warnings(self, result: object, *, was_async: bool) -> Mapping[str, str]:
        """Warnings for the contract checks about a result that we accept, keyed by code."""


_load: Callable[[], Framework]


def provide(load: Callable[[], Framework]) -> None:
    """Register the function that loads the framework. It is called only when needed."""
    global _load
    _load = load


def framework() -> Framework:
    return _load()
