"""Turning a proof into a campaign's estimate, score and feedback."""

import math
from collections.abc import Iterable, Iterator

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.compare import proofs
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.proof import Proof
from kapso_cost.contract.values import exact

_LEAST_SAVING = 0.01  # a share of the cost of the items that the change affects
_KEPT = ("breakdown", "monthly", "notes")
_NAMED = 10


def estimate_of(own: CostEstimate, priced: Proof) -> CostEstimate:
    """The price of verifying, with the items and notes of a candidate's `own` estimate."""
    before = priced.spent
    metadata = {key: value for key, value in own.metadata.items() if key in _KEPT}
    metadata["verifying"] = {"own_estimate": own.amount, "price": priced.price, "spent": before}
    amount = float(exact(priced.price) + exact(before))
    return CostEstimate(amount, own.unit, f"All that verifying may send; {own.basis}", metadata)


def parts_of(estimate: CostEstimate) -> tuple[float, float]:
    """Split an `estimate_of` into the proof's price and what macro queries have already cost."""
    return estimate.metadata["verifying"]["price"], estimate.metadata["verifying"]["spent"]


def own_amount(estimate: CostEstimate) -> float:
    """What a candidate's files are estimated to cost, apart from verifying them."""
    parts = estimate.metadata.get("verifying")
    return float(parts.get("own_estimate", 0)) if isinstance(parts, dict) else estimate.amount


def measured_baseline(nodes: Iterable[Node]) -> Proof | None:
    done = (node for node in nodes if node.is_baseline and node.stage == "done")
    return next((node.proof for node in done if node.evaluation_valid), None)


def whole_cost(proof: Proof, baseline: Proof) -> float:
    """The baseline's total cost, in the same measure as this proof's saving."""
    if proof.saving_of == "seconds":
        return baseline.seconds
    return max(baseline.measured, proof.base_measured)


def share_saved(proof: Proof, baseline: Proof) -> float:
    """The share of the whole baseline's cost that a candidate saves."""
    if proof.saving_of == "measured":
        saved = float(exact(proof.base_measured) - exact(proof.measured))
        return saved / (whole_cost(proof, baseline) or math.inf)
    # Weight the items by the times from the baseline's own run, since the load on the warehouse
    # varies.
    times = {item.name: item.seconds or 0 for item in baseline.items}
    reached = sum(times.get(i.name, i.base_seconds) for i in proof.items if i.base_seconds)
    return (proof.saving or 0) * min(reached / (baseline.seconds or math.inf), 1)


def verdict(node: Node, proof: Proof, baseline: Proof | None) -> dict[str, object]:
    """The manifest of a run. Only a real saving has a score, so nothing else can win."""
    if node.is_baseline or not baseline:
        return _on_the_baseline(proof)
    lines = [f"{proofs.title(proof)} {proofs.summary(proof)}", *_findings(proof)]
    if not proof.same_results:
        return {"valid": False, "feedback": "\n".join(lines)}
    if (proof.saving or 0) <= _LEAST_SAVING:
        lines[0] += " That is no clear saving, so it cannot win."
        return {"feedback": "\n".join(lines)}
    return {"score": float(f"{share_saved(proof, baseline):.6g}"), "feedback": "\n".join(lines)}


def _on_the_baseline(proof: Proof) -> dict[str, object]:
    is_timed = proof.saving_of == "seconds"
    costs = {item.name: (item.seconds if is_timed else item.measured) or 0 for item in proof.items}
    if not any(costs.values()) or any(item.status == "not run" for item in proof.items):
        why = proofs.summary(proof) if proof.over_cap else "It was not built whole, or has no cost."
        return {"valid": False, "feedback": "\n".join([why, *_findings(proof)])}

    def shown(cost: float) -> str:
        return proofs.seconds(cost) if is_timed else proofs.amount(proof, cost)

    names = sorted(costs, key=costs.__getitem__, reverse=True)[:_NAMED]
    dearest = ", ".join(f"{name} {shown(costs[name])}" for name in names)
    whole = shown(sum(costs.values()))
    return {"feedback": f"This is the baseline, measured at {whole}. Most expensive: {dearest}."}


def _findings(proof: Proof) -> Iterator[str]:
    for item in [item for item in proofs.worst_first(proof) if item.reason][:_NAMED]:
        yield f"{item.name}: {item.reason}."
        yield from item.sample
    yield from proof.notes[:_NAMED]
