"""Scaling an estimate by what earlier runs really cost."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.views.analysis import has_comparable_cost
from kapso_cost.campaign.views.wording import count
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import exact, non_negative

_LATEST = 200


def ratios(nodes: Iterable[Node], unit: str) -> list[float]:
    """Measured over raw cost, for the last runs that can teach something."""
    found = [
        measured.amount / raw
        for node in filter(has_comparable_cost, nodes)
        if (estimate := node.estimated_cost) and (measured := node.measured_cost)
        if estimate.unit == measured.unit == unit and (raw := _raw(estimate))
    ]
    return found[-_LATEST:]


def calibrate(raw: CostEstimate, ratios: Sequence[float], quantile: float) -> CostEstimate:
    # Split conformal: a new ratio is as likely to fall in any of the n + 1 gaps.
    rank = math.ceil(exact(quantile) * (len(ratios) + 1))
    runs = count(len(ratios), "run")
    if rank <= len(ratios):
        factor, why = sorted(ratios)[rank - 1], f"to cover {quantile * 100:g}% of {runs}"
    elif ratios:
        factor, why = max(1.0, *ratios), f"to cover all of the {runs} so far"
    else:
        factor, why = 1.0, "as no run has been measured yet"
    calibration = {"raw": raw.amount, "factor": factor, "runs": len(ratios), "quantile": quantile}
    metadata = {**raw.metadata, "calibration": calibration}
    if isinstance(items := metadata.get("breakdown"), dict):
        metadata["breakdown"] = {name: _scaled(amount, factor) for name, amount in items.items()}
    basis = f"{raw.basis}; calibrated from {raw.amount:g} by a factor of {factor:.3g}, {why}"
    return CostEstimate(_scaled(raw.amount, factor), raw.unit, basis, metadata)


def is_calibrated(estimate: CostEstimate) -> bool:
    return isinstance(estimate.metadata.get("calibration"), dict)


def has_learned(estimate: CostEstimate) -> bool:
    """Whether an estimate was calibrated from at least one run."""
    return is_calibrated(estimate) and bool(estimate.metadata["calibration"].get("runs"))


def _raw(estimate: CostEstimate) -> float:
    """An estimate's amount before calibration, so that a factor does not feed on itself."""
    with contextlib.suppress(ValueError):
        if is_calibrated(estimate):
            return non_negative(estimate.metadata["calibration"].get("raw"))
    return estimate.amount


def _scaled(amount: Any, factor: float) -> Any:
    """The product to 15 digits, so that 3 times 1.1 is 3.3, and fits a cap of that."""
    with contextlib.suppress(ValueError):
        return amount if factor == 1 else float(f"{non_negative(amount) * factor:.15g}")
    return amount
