"""Finding the caller's function."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable
from typing import Any

from kapso_cost.contract.context import Estimator
from kapso_cost.contract.text import brief

_DOTTED_NAME = re.compile(r"(\w+\.)*\w+[.:]\w+(\.\w+)*")


def load(function: Estimator) -> Callable[[Any], object]:
    """Import a dotted name, and check that the result takes one argument."""
    found = _resolve(function) if isinstance(function, str) else function
    if not callable(found):
        raise TypeError(f"it is {brief(found)}, which cannot be called")
    try:
        signature = inspect.signature(found)
    except ValueError:  # some builtins have none
        return found
    try:
        signature.bind(None)
    except TypeError:
        raise TypeError(f"it must take one argument, but takes {signature}") from None
    return found


def name_of(function: Estimator) -> str:
    if isinstance(function, str):
        return function.removesuffix(".__wrapped__")
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}"


def _resolve(name: str) -> Any:
    if not _DOTTED_NAME.fullmatch(name):
        raise ImportError("write it as module.function or module:function, not as a file's path")
    try:
        return pkgutil.resolve_name(name)
    except AttributeError:
        # Without a colon, `resolve_name` hides why a submodule did not import.
        if ":" not in name:
            importlib.import_module(name.rpartition(".")[0])
        raise
