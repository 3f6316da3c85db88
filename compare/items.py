"""The parts of an estimate, and how they differ from another's."""

from collections.abc import Mapping
from dataclasses import dataclass

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import exact, non_negative

Breakdown = Mapping[str, float]


@dataclass(frozen=True)
class Change:
    """One cost at a ref, `amount`, and at its base. Either is None where that side lacks it."""

    amount: float | None
    base: float | None
    renamed_from: str | None = None  # an item's name at the base, if that was another

    @property
    def rise(self) -> float:
        """The amount less the base's, worked out in decimal. A saving is negative."""
        return float(exact(self.amount or 0) - exact(self.base or 0))


def breakdown_of(estimate: CostEstimate | None) -> Breakdown | None:
    """`metadata["breakdown"]`, if there is one that maps names to amounts."""
    if not estimate or not isinstance(given := estimate.metadata.get("breakdown"), dict):
        return None
    try:
        return {name: non_negative(amount) for name, amount in given.items()}
    except ValueError:
        return None


def notes_of(estimate: CostEstimate) -> list[str] | None:
    """`metadata["notes"]`, if there is one that is a list of sentences."""
    given = estimate.metadata.get("notes")
    return given if isinstance(given, list) and all(isinstance(n, str) for n in given) else None


def paths_of(estimate: CostEstimate) -> Mapping[str, str] | None:
    """`metadata["paths"]`, if there is one that maps items to the paths of their files."""
    given = estimate.metadata.get("paths")
    is_right = isinstance(given, dict) and all(isinstance(path, str) for path in given.values())
    return given if is_right else None


def other_metadata(estimate: CostEstimate) -> dict[str, object]:
    """The metadata without the notes, the breakdown, or any other table about its items."""
    understood: dict[str, object] = {
        "breakdown": breakdown_of(estimate),
        "notes": notes_of(estimate),
    }
    if items := breakdown_of(estimate):
        tables = {key: each for key, each in estimate.metadata.items() if isinstance(each, dict)}
        understood["paths"] = paths_of(estimate)
        understood |= {key: each for key, each in tables.items() if each.keys() == items.keys()}
    return {key: value for key, value in estimate.metadata.items() if understood.get(key) is None}


def dearest(breakdown: Breakdown) -> list[tuple[str, float]]:
    """Each item with its amount, the dearest first."""
    return sorted(breakdown.items(), key=lambda item: (-item[1], item[0]))


def pair_items(ours: Breakdown, base: Breakdown, renames: Mapping[str, str]) -> dict[str, Change]:
    """Every item of either breakdown, the largest rise first. `renames` maps new names to old."""
    names = {*ours, *base} - {*renames.values()}
    items = {
        name: Change(ours.get(name), base.get(renames.get(name, name)), renames.get(name))
        for name in names
    }
    return dict(sorted(items.items(), key=lambda item: (-item[1].rise, item[0])))
