"""Finding the caller's function."""

import functools
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from kapso_cost.contract.context import Estimator
from kapso_cost.contract.text import brief

_DOTTED_NAME = re.compile(r"(\w+\.)*\w+[.:]\w+(\.\w+)*")


def pack(function: Estimator) -> bytes:
    _send_whole_unless_importable(getattr(function, "__module__", None) or "__main__")
    return bytes(cloudpickle.dumps(function))


@functools.cache
def _send_whole_unless_importable(name: str) -> None:
    """Have a module pickled by value if a child could not import it.

    cloudpickle refers to a module by name even if it was loaded from a path, as pytest's
    can be.
    """
    package = name.partition(".")[0]
    if name != "__main__" and name in sys.modules:
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        if not any(finder.find_spec(package, None) for finder in finders):
            cloudpickle.register_pickle_by_value(sys.modules[name])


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
    file, _, attribute = name.partition(":")
    if file.endswith(".py") and any(Path(entry, file).is_file() for entry in sys.path):
        name = ".".join(Path(file).with_suffix("").parts) + f":{attribute}"
    if not _DOTTED_NAME.fullmatch(name) or name.endswith(".py"):
        raise ImportError("write it as module.function or module:function, as in costs.estimate")
    try:
        return pkgutil.resolve_name(name)
    except AttributeError:
        # Without a colon, `resolve_name` hides why a submodule did not import.
        if ":" not in name:
            importlib.import_module(name.rpartition(".")[0])
        raise
