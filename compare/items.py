"""An estimate's items (its files or models), and matching them with those of another estimate."""

import math
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from kapso_cost.contract.errors import KapsoCostError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import exact, finite, non_negative

Breakdown = Mapping[str, float]
_Value = TypeVar("_Value")

_LAST_DIGITS = 1e-12  # a relative difference this small is rounding error


@dataclass(frozen=True)
class Change:
    """One cost at a ref, `amount`, and at its base. Either is None where that side lacks it."""

    amount: float | None
    base: float | None
    renamed_from: str | None = None  # an item's name at the base, if that was another

    @property
    def rise(self) -> float:
        """The amount less the base's, worked out in decimal. A saving is negative.

        A difference in a float's last digits is none.
        """
        if _is_same(self.amount or 0, self.base or 0):
            return 0.0
        return float(exact(self.amount or 0) - exact(self.base or 0))

    @property
    def _is_change(self) -> bool:
        return bool(self.rise or self.renamed_from) or None in (self.amount, self.base)


def exceeds(amount: float, limit: float) -> bool:
    """Whether it is higher by more than a float's last digits."""
    return amount > limit and not _is_same(amount, limit)


def _is_same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_LAST_DIGITS)


def breakdown_of(estimate: CostEstimate | None) -> Breakdown | None:
    """`metadata["breakdown"]`, if there is one that maps names to amounts."""
    return _table_of(estimate, "breakdown", non_negative)


def monthly_of(estimate: CostEstimate | None) -> Breakdown | None:
    """`metadata["monthly"]`, if it gives each item of the breakdown its cost for 30 days."""
    monthly, items = _table_of(estimate, "monthly", non_negative), breakdown_of(estimate)
    return monthly if monthly and items and monthly.keys() == items.keys() else None


def monthly_total(estimate: CostEstimate | None) -> float | None:
    monthly = monthly_of(estimate)
    return None if monthly is None else float(sum(map(exact, monthly.values())))


def numbers_of(estimate: CostEstimate | None, key: str) -> Mapping[str, float] | None:
    return _table_of(estimate, key, finite)


def confidence_of(estimate: CostEstimate | None) -> Mapping[str, str] | None:
    """`metadata["confidence"]`, if there is one that gives items a word for how sure they are."""
    return _table_of(estimate, "confidence", _text)


def causes_of(estimate: CostEstimate | None) -> Mapping[str, list[str]] | None:
    """`metadata["causes"]`, if there is one that maps items to the edited ones that reach them."""
    return _table_of(estimate, "causes", _texts)


def _table_of(
    estimate: CostEstimate | None, key: str, check: Callable[[object], _Value]
) -> dict[str, _Value] | None:
    if not estimate or not isinstance(given := estimate.metadata.get(key), dict):
        return None
    try:
        return {name: check(value) for name, value in given.items()}
    except ValueError:
        return None


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be text")
    return value


def _texts(value: object) -> list[str]:
    if not isinstance(value, list) or not value:
        raise ValueError("must be a list")
    return list(map(_text, value))


def notes_of(estimate: CostEstimate) -> list[str] | None:
    """`metadata["notes"]`, if there is one that is a list of sentences."""
    given = estimate.metadata.get("notes")
    return given if isinstance(given, list) and all(isinstance(n, str) for n in given) else None


def paths_of(estimate: CostEstimate) -> Mapping[str, str] | None:
    """`metadata["paths"]`, if there is one that maps items to the paths of their files."""
    return _table_of(estimate, "paths", _text)


def other_metadata(estimate: CostEstimate) -> dict[str, object]:
    """The metadata without the notes, the breakdown, or any other table about its items."""
    understood: dict[str, object] = {
        "breakdown": breakdown_of(estimate),
        "notes": notes_of(estimate),
    }
    if items := breakdown_of(estimate):
        tables = {key: each for key, each in estimate.metadata.items() if isinstance(each, dict)}
        understood["paths"] = paths_of(estimate)
        understood |= {"causes": causes_of(estimate), "trend": numbers_of(estimate, "trend")}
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


def renamed_items(
    ours: CostEstimate, base: CostEstimate, renamed_files: Callable[[], Mapping[str, str]]
) -> dict[str, str]:
    """The old name of each renamed item, by its new one.

    An item was renamed if it is the only new one in a renamed file, and that file
    has lost exactly one. `renamed_files` is called only if items both came and went.
    """
    added, removed = _unmatched(ours, base), _unmatched(base, ours)
    if not (added and removed):
        return {}
    pairs = ((added.get(new, []), removed.get(old, [])) for new, old in renamed_files().items())
    return {new[0]: old[0] for new, old in pairs if len(new) == len(old) == 1}


def require_new_files(ours: CostEstimate, renamed_files: Mapping[str, str]) -> None:
    """Raise if the base looked empty only because the priced files have been moved since."""
    if moved := sorted(_unmatched(ours, None).keys() & renamed_files.keys()):
        raise KapsoCostError(
            f"the estimator finds nothing to price at the base, yet {moved[0]!r} was moved from "
            f"{renamed_files[moved[0]]!r}; have it look in both places, or merge the move alone"
        )


def _unmatched(estimate: CostEstimate, other: CostEstimate | None) -> dict[str, list[str]]:
    """The items of `estimate` that `other` lacks, by the path of their file."""
    paths = paths_of(estimate) or {}
    by_file: dict[str, list[str]] = {}
    for name in (breakdown_of(estimate) or {}).keys() - (breakdown_of(other) or {}).keys():
        by_file.setdefault(posixpath.normpath(paths.get(name, name)), []).append(name)
    return by_file
