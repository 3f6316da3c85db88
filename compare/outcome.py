"""The figures and the verdict of a comparison. `cells` and `comment` put them into words."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from kapso_cost.compare.gates import Breach, Changes, Gates
from kapso_cost.compare.items import (
    Change,
    breakdown_of,
    causes_of,
    monthly_of,
    monthly_total,
    pair_items,
)
from kapso_cost.contract.errors import KapsoCostError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.proof import Proof


@dataclass(frozen=True, kw_only=True)
class Side:
    """A ref with its estimate, or else the error that says why it has none.

    `commit` is None for an unknown ref, and for the working copy. A base that
    has nothing to price is `empty`, and its estimate is 0.
    """

    ref: str
    commit: str | None = None
    estimate: CostEstimate | None = None
    error: KapsoCostError | None = None
    seconds: float = 0.0
    uncommitted: bool = False
    empty: bool = False
    _missing_submodules: tuple[str, ...] = field(default=(), repr=False)

    @property
    def name(self) -> str:
        """The ref as it was given, or "working copy"."""
        return "working copy" if self.uncommitted else self.ref


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A ref beside its base, and all that follows from their estimates. Users get `Comparison`."""

    head: Side
    base: Side | None = None  # None for a ref that is priced alone, or has no merge base
    proof: Proof | None = None  # from `verify_refs`
    _is_verified: bool = field(default=False, repr=False)  # or verifying was attempted
    _gates: Gates = field(default_factory=Gates, repr=False)
    _renames: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def total(self) -> Change | None:
        """The two totals, or None if a side has no estimate. Against an empty base, it is new."""
        if self.head.estimate and self.base and self.base.estimate:
            before = None if self.base.empty else self.base.estimate.amount
            return Change(self.head.estimate.amount, before)
        return None

    @cached_property
    def items(self) -> Mapping[str, Change] | None:
        """Every item of either side, the largest rise first. None unless both have a breakdown."""
        ours = breakdown_of(self.head.estimate)
        theirs = breakdown_of(self.base.estimate) if self.base else None
        return None if ours is None or theirs is None else pair_items(ours, theirs, self._renames)

    @cached_property
    def changes(self) -> Mapping[str, Change]:
        """The items that were added, removed or renamed, or whose cost changed."""
        return {name: item for name, item in (self.items or {}).items() if item._is_change}

    @property
    def monthly(self) -> Change | None:
        """The two totals for 30 days, or None unless both sides have `metadata["monthly"]`."""
        return self._month.total if self._month else None

    @property
    def verdict(self) -> Literal["passed", "refused", "unchecked"]:
        """Whether the ref is within every limit, and has the same results if it was verified.

        If it is "unchecked", `error` says why.
        """
        if self.error:
            return "unchecked"
        is_disproved = self.proof and not self.proof.same_results
        return "refused" if self._is_over or is_disproved else "passed"

    @property
    def error(self) -> KapsoCostError | None:
        """Why there is no verdict: a side or the proof failed, or a limit on items has no items."""
        if self.base and self._lacks_breakdown:
            lacking = self.head if breakdown_of(self.head.estimate) is None else self.base
            return KapsoCostError(
                f"--max-item-increase has nothing to check: the estimate of {lacking.name!r} "
                'has no metadata["breakdown"] that maps names to amounts'
            )
        return self.head.error or (self.base.error if self.base else None)

    @cached_property
    def _breaches(self) -> list[Breach]:
        if not self.head.estimate:
            return []
        return list(self._gates.breaches(self.head.estimate.amount, self._run, self._month))

    @property
    def _is_over(self) -> bool:
        return bool(self._breaches) and not self._gates.approved

    @cached_property
    def _run(self) -> Changes:
        return Changes(self.total, self.items or {})

    @cached_property
    def _month(self) -> Changes | None:
        sides = self.head.estimate, self.base.estimate if self.base else None
        ours, theirs = map(monthly_of, sides)
        if ours is None or theirs is None:
            return None
        total = Change(monthly_total(sides[0]), monthly_total(sides[1]))
        return Changes(total, pair_items(ours, theirs, self._renames))

    @property
    def _shown(self) -> Changes:
        """The figures to show: a month's if they are known, else one run's."""
        return self._month or self._run

    @cached_property
    def _causes(self) -> Mapping[str, list[str]]:
        """Each edited item, with the readers that moved because of it.

        The rises come first and then the savings, each with the largest first.
        """
        if not self.base or self.items is None:
            return {}
        ours, theirs = (causes_of(side.estimate) or {} for side in (self.head, self.base))
        items = self._shown.items
        moved = [name for name in items if name in self.changes or items[name]._is_change]
        causes = {name: ours.get(name) or theirs.get(name) or [name] for name in moved}
        causes |= {name: [name] for name in items if ours.get(name) == [name] != theirs.get(name)}
        # An item that reads several edited items is listed under the one with the largest change.
        own: dict[str, float] = collections.defaultdict(float)
        for name, [cause, *others] in causes.items():
            own[cause] += 0 if others else abs(items[name].rise)
        groups: dict[str, list[str]] = {}
        for name in causes:
            cause = max(causes[name], key=own.__getitem__)
            groups.setdefault(cause, []).extend([name] * (name != cause))

        def rank(*names: str) -> tuple[bool, float]:
            rise = sum(items[name].rise for name in names if name in items)
            return rise <= 0, -abs(rise)

        ranked = sorted(groups, key=lambda cause: rank(cause, *groups[cause]))
        return {cause: sorted(groups[cause], key=rank) for cause in ranked}

    @property
    def _lacks_breakdown(self) -> bool:
        return bool(self._gates.max_item_increase and self.total and self.items is None)
