"""Comparisons as the JSON objects that `try --json` prints."""

from kapso_cost.compare.comparison import Comparison
from kapso_cost.compare.items import Change
from kapso_cost.compare.side import Side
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
    if comparison._breaches:
        fields["refused"] = comparison._breaches[0].gate
    return fields


def _side_record(side: Side) -> Record:
    fields: Record = {"ref": side.ref, "commit": side.commit}
    if side.estimate:
        fields |= {**dict(side.estimate), "seconds": round(side.seconds, 3)}
    else:
        message = side.error.message if isinstance(side.error, EstimatorError) else str(side.error)
        fields["error"] = {"type": type(side.error).__name__, "message": message}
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
