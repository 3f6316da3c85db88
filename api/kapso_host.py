"""All that we do only for Kapso's Python objects. This module is a `Framework`.

If Kapso is not installed, a child answers an estimator's imports of it with our own types. If it
is, importing it takes seconds. So the child gives up, the fork server imports Kapso once, and the
call starts again.
"""

import functools
import importlib.util
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from kapso_cost.contract.context import IterationEvaluationContext
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.framework import Restart

OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # or importing Kapso tries the network

_ESTIMATES = "kapso.execution.cost_estimator"
_PRELOAD = (_ESTIMATES, "kapso.execution.search_strategies.base")
_SLOW_PART = "kapso.core"
_STAND_INS: dict[str, tuple[type, ...]] = {
    "kapso": (),
    "kapso.execution": (),
    _ESTIMATES: (CostEstimate, IterationEvaluationContext),
    "kapso.execution.iteration_evaluator": (IterationEvaluationContext,),
}

# The estimates that `for_caller` would have converted for Kapso, by id. They get no warning.
_adapted: "weakref.WeakValueDictionary[int, CostEstimate]" = weakref.WeakValueDictionary()


def prepare_child(restart: Restart) -> None:
    sys.meta_path.append(_StandIns())  # last, so that an installed Kapso comes first
    if _ESTIMATES not in sys.modules:
        sys.meta_path.insert(0, _SlowImportDetector(lambda: restart(_PRELOAD, OFFLINE)))


def is_estimate(result: object) -> bool:
    return isinstance(result, getattr(sys.modules.get(_ESTIMATES), "CostEstimate", ()))


def for_caller(estimate: CostEstimate, context: object) -> object:
    """Convert an estimate to Kapso's class for Kapso's contexts, as it accepts no other."""
    if type(context).__module__.startswith("kapso."):
        return importlib.import_module(_ESTIMATES).CostEstimate(**dict(estimate))
    _adapted[id(estimate)] = estimate
    return estimate


def warnings(result: Any, *, was_async: bool) -> dict[str, str]:
    """Say why Kapso alone would reject a result. Empty where Kapso is not installed."""
    reasons = ["it is async"] if was_async else []
    if is_estimate(result):
        if not isinstance(result.amount, int | float):
            reasons.append(f"its amount is a {type(result.amount).__name__}, not an int or float")
    elif isinstance(result, CostEstimate) and id(result) not in _adapted:
        reasons.append(f"it returns kapso_cost's CostEstimate, not the one in {_ESTIMATES}")
    if not reasons or not _is_installed():
        return {}
    why = ", and ".join(reasons)
    return {"kapso-rejects": f"Kapso alone would reject it: {why}; @isolated fixes that"}


@functools.cache  # cached in the fork server, so that no child has to search its path
def _is_installed() -> bool:
    """Whether Kapso is installed, found without importing it. PyPI's `kapso` is unrelated."""
    spec = importlib.util.find_spec("kapso")
    folders = (spec and spec.submodule_search_locations) or ()
    return any(os.path.exists(f"{folder}/execution/cost_estimator.py") for folder in folders)


class _StandIns(MetaPathFinder, Loader):
    """Serves an estimator's imports of Kapso with our own types."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _STAND_INS:
            return None
        return ModuleSpec(name, self, is_package=not _STAND_INS[name])

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({kind.__name__: kind for kind in _STAND_INS[module.__name__]})


class _SlowImportDetector(MetaPathFinder):
    """Calls `on_import` when this process is about to import the slow part of Kapso."""

    def __init__(self, on_import: Callable[[], object]) -> None:
        self._on_import = on_import
        self._pid = os.getpid()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name == _SLOW_PART and os.getpid() == self._pid and PathFinder.find_spec(name, path):
            self._on_import()
