"""Scaling an estimate by what earlier runs really cost."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.views.analysis import has_comparable_cost
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import count
from kapso_cost.contract.values import exact, non_negative

_LATEST = 200
_OUTLIER = 4  # times the usual ratio
_MOST_REFUSALS = 4  # refusals that an outlier may cause before it is discounted
_MUCH_SMALLER = 10  # a run this many times smaller says little about a larger one


class _Run(NamedTuple):
    position: int
    raw: float
    ratio: float


def ratios(nodes: Sequence[Node], unit: str) -> list[float]:
    """Measured cost divided by the uncalibrated estimate, for the latest comparable runs."""
    return [run.ratio for run in _runs(nodes, unit)]


def trusted_ratios(nodes: Sequence[Node], unit: str) -> list[float]:
    """The `ratios`, with the median in place of any outlier that keeps causing refusals.

    A refused candidate is never measured, so nothing else could correct such an outlier.
    The median is of the runs that are not much smaller than the last refused candidate, or 1 if
    there are fewer than two.
    """
    runs = _runs(nodes, unit)
    blocked = [
        (position, estimate)
        for position, node in enumerate(nodes)
        if (estimate := refused_for_its_factor(node)) and estimate.unit == unit
    ]
    if not blocked:
        return [run.ratio for run in runs]
    size = raw_amount(blocked[-1][1])
    alike = [run.ratio for run in runs if run.raw * _MUCH_SMALLER >= size]
    usual = statistics.median_low(alike) if len(alike) > 1 else 1.0
    high = _OUTLIER * usual
    refusals = [position for position, each in blocked if each.amount > high * raw_amount(each)]
    before = refusals[-_MOST_REFUSALS] if len(refusals) >= _MOST_REFUSALS else 0
    return [usual if run.ratio > high and run.position < before else run.ratio for run in runs]


def refused_for_its_factor(node: Node) -> CostEstimate | None:
    """A node's estimate, if it was refused, and would have been admitted before calibration."""
    if not (refusal := node.cost_refusal):
        return None
    room = refusal.cap - refusal.campaign_cost_used * refusal.stops_campaign
    return refusal.estimate if raw_amount(refusal.estimate) <= room else None


def _runs(nodes: Sequence[Node], unit: str) -> list[_Run]:
    found = [
        _Run(position, raw, measured.amount / raw)
        for position, node in enumerate(nodes)
        if (estimate := node.estimated_cost) and (measured := node.measured_cost)
        if has_comparable_cost(node) and estimate.unit == measured.unit == unit
        if (raw := raw_amount(estimate))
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
    for key in ("breakdown", "monthly"):
        if isinstance(items := metadata.get(key), dict):
            metadata[key] = {name: _scaled(amount, factor) for name, amount in items.items()}
    basis = f"{raw.basis}; calibrated from {raw.amount:g} by a factor of {factor:.3g}, {why}"
    return CostEstimate(_scaled(raw.amount, factor), raw.unit, basis, metadata)


def is_calibrated(estimate: CostEstimate) -> bool:
    return isinstance(estimate.metadata.get("calibration"), dict)


def has_learned(estimate: CostEstimate) -> bool:
    """Whether an estimate was calibrated from at least one run."""
    return is_calibrated(estimate) and bool(estimate.metadata["calibration"].get("runs"))


def raw_amount(estimate: CostEstimate) -> float:
    """An estimate's amount before calibration, so that a factor does not feed on itself."""
    with contextlib.suppress(ValueError):
        if is_calibrated(estimate):
            return non_negative(estimate.metadata["calibration"].get("raw"))
    return estimate.amount


def raw_items(estimate: CostEstimate | None, key: str) -> dict[str, float]:
    """The amounts under `metadata[key]`, before calibration. Empty if it has another shape."""
    if estimate and isinstance(items := estimate.metadata.get(key), dict):
        scale = raw_amount(estimate) / estimate.amount if estimate.amount else 1.0
        with contextlib.suppress(ValueError):
            return {name: non_negative(amount) * scale for name, amount in items.items()}
    return {}


def _scaled(amount: Any, factor: float) -> Any:
    """The product to 15 digits, so that 3 times 1.1 is 3.3, and fits a cap of that."""
    with contextlib.suppress(ValueError):
        return amount if factor == 1 else float(f"{non_negative(amount) * factor:.15g}")
    return amount
