"""What `import kapso` does in a child.

Without Kapso, its two estimator imports are served with our types. With it,
the import takes seconds, so the child gives up, the fork server imports Kapso
once, and the call starts again.
"""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from kapso_cost.contract.context import IterationEvaluationContext
from kapso_cost.contract.estimate import KAPSO_MODULE, CostEstimate

PRELOAD = (KAPSO_MODULE, "kapso.execution.search_strategies.base")
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # or importing Kapso tries the network

_SLOW_PART = "kapso.core"
_STAND_INS: dict[str, tuple[type, ...]] = {
    "kapso": (),
    "kapso.execution": (),
    KAPSO_MODULE: (CostEstimate, IterationEvaluationContext),
    "kapso.execution.iteration_evaluator": (IterationEvaluationContext,),
}


def install(ask_for_preload: Callable[[], object]) -> None:
    sys.meta_path.append(_StandIns())  # last, so it only sees what nobody else has
    if KAPSO_MODULE not in sys.modules:
        sys.meta_path.insert(0, _Tripwire(ask_for_preload))


def objections(result: object) -> list[str]:
    """Why Kapso alone would reject a result that we accept."""
    found = []
    if not isinstance(result, getattr(sys.modules.get(KAPSO_MODULE), "CostEstimate", ())):
        found.append(f"it returns kapso_cost's CostEstimate, not the one in {KAPSO_MODULE}")
    amount_type = getattr(result, "_amount_type", type(getattr(result, "amount", 0)))
    if not issubclass(amount_type, int | float):
        found.append(f"its amount is a {amount_type.__name__}, not an int or float")
    return found


class _StandIns(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _STAND_INS:
            return None
        return ModuleSpec(name, self, is_package=not _STAND_INS[name])

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({kind.__name__: kind for kind in _STAND_INS[module.__name__]})


class _Tripwire(MetaPathFinder):
    def __init__(self, trip: Callable[[], object]) -> None:
        self._trip = trip
        self._pid = os.getpid()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name == _SLOW_PART and os.getpid() == self._pid and PathFinder.find_spec(name, path):
            self._trip()
