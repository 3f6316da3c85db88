"""An estimate's files or models, described for an agent."""

from kapso_cost.campaign.views.calibration import raw_items
from kapso_cost.compare.figures import with_unit
from kapso_cost.compare.items import dearest, notes_of, pair_items
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip, count, one_line

_LISTED = 10


def dearest_items(estimate: CostEstimate) -> str:
    """The items that cost most: in a month where that is known, else in a run. May be empty."""
    key, period = _measure(estimate)
    items = dearest(raw_items(estimate, key))
    lines = [f"- {_name(name)}: {_cost(amount, estimate)}" for name, amount in items[:_LISTED]]
    heading = f"The most expensive of {count(len(items), 'item')}, by their cost {period}:"
    return "\n".join([heading, *lines]) if items else ""


def changed_items(estimate: CostEstimate, parent: CostEstimate | None) -> str:
    """The items whose cost differs most from the parent's. Empty unless both have items."""
    key, period = _measure(estimate, parent)
    ours, theirs = raw_items(estimate, key), raw_items(parent, key)
    if not (ours and theirs):
        return ""
    changes = [
        (name, change)
        for name, change in pair_items(ours, theirs, {}).items()
        if change.rise or None in (change.base, change.amount)
    ]
    changes.sort(key=lambda pair: -abs(pair[1].rise))
    lines = [
        f"- {_name(name)}: from {_cost(change.base, estimate)} to {_cost(change.amount, estimate)}"
        for name, change in changes[:_LISTED]
    ]
    heading = f"the estimated cost {period} of {count(len(changes), 'item')}"
    return "\n".join([heading, *lines]) if changes else "no item's estimated cost"


def new_notes(estimate: CostEstimate, parent: CostEstimate | None) -> str:
    known = set((parent and notes_of(parent)) or ())
    return "\n".join([note for note in notes_of(estimate) or () if note not in known][:_LISTED])


def metadata_without_items(estimate: CostEstimate) -> dict[str, object]:
    """The metadata, less its notes, the price of verifying, and every table keyed by item."""
    items = raw_items(estimate, "breakdown").keys() | raw_items(estimate, "monthly").keys()
    return {
        key: value
        for key, value in estimate.metadata.items()
        if key != "verifying" and not (key == "notes" and notes_of(estimate) is not None)
        if not (isinstance(value, dict) and items & value.keys())
    }


def _measure(*estimates: CostEstimate | None) -> tuple[str, str]:
    is_monthly = all(raw_items(estimate, "monthly") for estimate in estimates)
    return ("monthly", "a month") if is_monthly else ("breakdown", "a run")


def _name(name: str) -> str:
    return clip(one_line(name), 200)


def _cost(amount: float | None, estimate: CostEstimate) -> str:
    return "absent" if amount is None else with_unit(amount, clip(one_line(estimate.unit), 40))
