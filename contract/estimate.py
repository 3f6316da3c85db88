"""What an estimator returns."""

import importlib
import sys
from collections.abc import Mapping
from decimal import Decimal
from types import MappingProxyType
from typing import Any, SupportsFloat

from pydantic import BaseModel, ConfigDict, Field

from kapso_cost.contract.text import brief
from kapso_cost.contract.values import Amount, Label, Metadata

KAPSO_MODULE = "kapso.execution.cost_estimator"


class CostEstimate(BaseModel):
    """What running a candidate is expected to cost, and how that was worked out.

    The amount is finite and not negative, the unit and basis are not blank,
    and the metadata is JSON. Anything else raises pydantic's `ValidationError`.
    """

    # Our messages show the value in brief; pydantic would `repr` all of a huge one.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)
    # For the contract checks. A slot, so that it takes no part in equality.
    __slots__ = ("_amount_type",)

    amount: Amount
    unit: Label
    basis: Label
    metadata: Metadata = Field(default_factory=dict)

    def __init__(
        self,
        amount: SupportsFloat | Decimal,
        unit: str,
        basis: str,
        metadata: Mapping[str, Any] = MappingProxyType({}),
    ) -> None:
        super().__init__(amount=amount, unit=unit, basis=basis, metadata=metadata)
        object.__setattr__(self, "_amount_type", type(amount))

    # Keeps `model_validate` from calling `__init__`, where a missing key is a TypeError.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


def for_caller(estimate: CostEstimate, context: object) -> object:
    """Kapso checks a result against its own class, so that is what its contexts get."""
    if type(context).__module__.startswith("kapso."):
        return importlib.import_module(KAPSO_MODULE).CostEstimate(**dict(estimate))
    return estimate


def as_estimate(result: Any) -> CostEstimate:
    """Validate an estimator's result, be it ours or Kapso's. Raises ValueError."""
    kapso_class = getattr(sys.modules.get(KAPSO_MODULE), "CostEstimate", CostEstimate)
    if not isinstance(result, (CostEstimate, kapso_class)):
        raise ValueError(
            f"it returned {brief(result)}; return CostEstimate(amount, unit, basis) instead"
        )
    return CostEstimate(result.amount, result.unit, result.basis, result.metadata)
