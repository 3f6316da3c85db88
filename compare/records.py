"""Comparisons as the JSON objects that `try` and `verify` print."""

from kapso_cost.compare.comparison import Comparison
from kapso_cost.compare.items import Change
from kapso_cost.compare.outcome import Side
from kapso_cost.contract.errors import EstimatorError

Record = dict[str, object]


def base_record(base: Side) -> Record:
    return _side_record(base) | {"base": True}


def record(comparison: Comparison) -> Record:
    fields = _side_record(comparison.head)
    if comparison.base:
        items = [_item_record(name, item) for name, item in comparison.changes.items()]
        fields["base_commit"] = comparison.base.commit
        fields["change"] = comparison.total.rise if comparison.total else None
        fields["items"] = None if comparison.items is None else items
    if month := comparison._month:
        fields["monthly_change"] = month.total and month.total.rise
    if comparison._breaches:
        fields["refused" if comparison._is_over else "approved"] = comparison._breaches[0].gate
    return fields


def proof_record(comparison: Comparison) -> Record:
    head, base, proof = comparison.head, comparison.base, comparison.proof
    fields: Record = {"same_results": bool(proof and proof.same_results)}
    for name in ("measured", "base_measured", "seconds", "base_seconds"):
        fields[name] = getattr(proof, name, 0.0)
    fields |= (
        {**dict(proof), "over_cap": proof.over_cap} if proof else {"items": [], "saving": None}
    )
    fields |= {"ref": head.ref, "commit": head.commit, "base_commit": base and base.commit}
    return fields | ({"error": _error_record(comparison.error)} if comparison.error else {})


def _error_record(error: Exception | None) -> Record:
    message = error.message if isinstance(error, EstimatorError) else str(error)
    fields: Record = {"type": type(error).__name__, "message": message}
    if isinstance(error, EstimatorError) and error.unpriced:
        fields["unpriced"] = error.unpriced
    return fields


def _side_record(side: Side) -> Record:
    fields: Record = {"ref": side.ref, "commit": side.commit}
    if side.estimate:
        fields |= {**dict(side.estimate), "seconds": round(side.seconds, 3)}
    else:
        fields["error"] = _error_record(side.error)
    if side.uncommitted:
        fields["uncommitted"] = True
    if side.empty:
        fields["empty"] = True
    return fields


def _item_record(name: str, item: Change) -> Record:
    renamed = {"renamed_from": item.renamed_from} if item.renamed_from else {}
    return {
        "name": name,
        "amount": item.amount,
        "base_amount": item.base,
        "change": item.rise,
        **renamed,
    }
