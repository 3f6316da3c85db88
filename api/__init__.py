"""What would this git ref cost to run?

The names load on first use, because the fork server and the pytest plugin
import this package and need almost none of it.
"""

from typing import TYPE_CHECKING

from kapso_cost.contract import framework as _framework
from kapso_cost.contract import lazy as _lazy

if TYPE_CHECKING:
    from kapso_cost.contract.context import IterationEvaluationContext
    from kapso_cost.contract.errors import (
        CampaignError,
        CannotPriceError,
        ConfigError,
        EstimatorCrashedError,
        EstimatorError,
        EstimatorImportError,
        EstimatorMemoryError,
        EstimatorRaisedError,
        EstimatorTimeoutError,
        InvalidEstimateError,
        KapsoCostError,
        MissingContentWarning,
        UnknownRefError,
        WorktreeError,
    )
    from kapso_cost.contract.estimate import CostEstimate
    from kapso_cost.decorator import isolated
    from kapso_cost.estimating import EstimatorPool, estimate_in_worktree

__all__ = [
    "CampaignError",
    "CannotPriceError",
    "ConfigError",
    "CostEstimate",
    "EstimatorCrashedError",
    "EstimatorError",
    "EstimatorImportError",
    "EstimatorMemoryError",
    "EstimatorPool",
    "EstimatorRaisedError",
    "EstimatorTimeoutError",
    "InvalidEstimateError",
    "IterationEvaluationContext",
    "KapsoCostError",
    "MissingContentWarning",
    "UnknownRefError",
    "WorktreeError",
    "estimate_in_worktree",
    "isolated",
]

_HOMES = {
    "CostEstimate": "contract.estimate",
    "EstimatorPool": "estimating",
    "IterationEvaluationContext": "contract.context",
    "estimate_in_worktree": "estimating",
    "isolated": "decorator",
}


def _load_kapso_support() -> _framework.Framework:
    from kapso_cost import kapso_host

    return kapso_host


_framework.provide(_load_kapso_support)

if not TYPE_CHECKING:  # or type checkers would accept any name at all
    __getattr__ = _lazy.on_first_use(__name__, dict.fromkeys(__all__, "contract.errors") | _HOMES)
    __dir__ = __all__.copy
