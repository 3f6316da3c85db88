"""What an estimator returns."""

from collections.abc import Mapping
from decimal import Decimal
from types import MappingProxyType
from typing import Any, SupportsFloat

from pydantic import BaseModel, ConfigDict, Field

from kapso_cost.contract.framework import framework
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import Amount, Label, Metadata


class CostEstimate(BaseModel):
    """What running a candidate is expected to cost, and how that was worked out.

    The amount is finite and not negative, the unit and basis are not blank,
    and the metadata is JSON. Anything else raises pydantic's `ValidationError`.
    """

    # Our messages show the value in brief; pydantic would `repr` all of a huge one.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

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

    # Keeps `model_validate` from calling `__init__`, where a missing key is a TypeError.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


def for_caller(estimate: CostEstimate, context: object) -> object:
    """Convert an estimate to the class that the maker of `context` expects."""
    return framework().for_caller(estimate, context)


def as_estimate(result: Any) -> CostEstimate:
    """Validate an estimator's result, be it of our class or Kapso's. Raises ValueError."""
    if not isinstance(result, CostEstimate) and not framework().is_estimate(result):
        raise ValueError(
            f"it returned {brief(result)}; return CostEstimate(amount, unit, basis) instead"
        )
    return CostEstimate(result.amount, result.unit, result.basis, result.metadata)
