"""The framework that an estimator may have been written for, or be called by.

It has classes of its own for estimates and contexts. The lower layers do not
know them: they ask through this interface, which `api/` implements.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, cast

Restart = Callable[[Sequence[str], Mapping[str, str]], object]
"""Has the fork server import these modules, with these variables, and the call start again."""


class Host(Protocol):
    def prepare_child(self, restart: Restart) -> None:
        """Runs in a child, before the user's function is imported."""

    def is_estimate(self, result: object) -> bool:
        """Whether this is of the framework's own class for estimates."""

    def for_caller(self, estimate: object, context: object) -> object:
        """One of our estimates, in the class that the maker of `context` expects."""

    def warnings(self, result: object, *, was_async: bool) -> Mapping[str, str]:
        """What the contract checks should say of a result that we accept, by code."""


def host() -> Host:
    return cast(Host, importlib.import_module("kapso_cost.kapso_host"))
