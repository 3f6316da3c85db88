"""What a proof means to a campaign: a price, a score, feedback and a saving."""

from collections.abc import Iterable, Iterator

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.compare import proofs
from kapso_cost.compare.figures import percent
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.proof import Proof
from kapso_cost.contract.values import exact

_LEAST_SAVING = 0.01  # of what the items that it reaches cost; less may be a planner's whim
_NAMED = 10


def estimate_of(own: CostEstimate, priced: Proof) -> CostEstimate:
    """The price of verifying, with the items and notes of a candidate's `own` estimate."""
    before = float(exact(own.metadata.get("spent_on_pricing", 0)) + exact(priced.spent))
    metadata = {key: value for key, value in own.metadata.items() if key in ("breakdown", "notes")}
    metadata["verifying"] = {"own_estimate": own.amount, "price": priced.price, "spent": before}
    amount = float(exact(priced.price) + exact(before))
    return CostEstimate(amount, own.unit, f"All that verifying may send; {own.basis}", metadata)


def parts_of(estimate: CostEstimate) -> tuple[float, float]:
    """Of an `estimate_of`: the price of the proof, and what a macro's queries have already cost."""
    return estimate.metadata["verifying"]["price"], estimate.metadata["verifying"]["spent"]


def own_amount(estimate: CostEstimate) -> float:
    """What a candidate's files are estimated to cost, apart from verifying them."""
    parts = estimate.metadata.get("verifying")
    return float(parts.get("own_estimate", 0)) if isinstance(parts, dict) else estimate.amount


def measured_baseline(nodes: Iterable[Node]) -> Proof | None:
    done = (node for node in nodes if node.is_baseline and node.stage == "done")
    return next((node.proof for node in done if node.evaluation_valid), None)


def saved(proof: Proof) -> float:
    return float(exact(proof.base_measured) - exact(proof.measured))


def verdict(node: Node, proof: Proof, baseline: Proof | None) -> dict[str, object]:
    """The manifest of a run. Only a real saving has a score, so nothing else can win."""
    if node.is_baseline or not baseline:
        return _on_the_baseline(proof)
    lines = [f"{proofs.title(proof)} {proofs.summary(proof)}", *_findings(proof)]
    if not proof.same_results:
        return {"valid": False, "feedback": "\n".join(lines)}
    if saved(proof) <= _LEAST_SAVING * proof.base_measured:
        lines[0] += f" That is no saving of over {percent(_LEAST_SAVING)}, so it cannot win."
        return {"feedback": "\n".join(lines)}
    score = saved(proof) / max(baseline.measured, proof.base_measured)
    return {"score": float(f"{score:.6g}"), "feedback": "\n".join(lines)}


def _on_the_baseline(proof: Proof) -> dict[str, object]:
    if not proof.measured or any(item.status == "not run" for item in proof.items):
        why = proofs.summary(proof) if proof.over_cap else "It has no query that runs, at a cost."
        return {"valid": False, "feedback": "\n".join([why, *_findings(proof)])}
    dearest = sorted(proof.items, key=lambda item: -(item.measured or 0))[:_NAMED]
    costs = ", ".join(f"{item.name} {proofs.amount(proof, item.measured)}" for item in dearest)
    whole = proofs.amount(proof, proof.measured)
    return {"feedback": f"This is the baseline, measured at {whole}. The dearest: {costs}."}


def _findings(proof: Proof) -> Iterator[str]:
    for item in [item for item in proofs.worst_first(proof) if item.reason][:_NAMED]:
        yield f"{item.name}: {item.reason}."
        yield from item.sample
    yield from proof.notes[:_NAMED]
