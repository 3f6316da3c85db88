"""What is concluded about one ref."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from kapso_cost.compare.comment import comment
from kapso_cost.compare.gates import Breach, Gates
from kapso_cost.compare.items import Change, breakdown_of, pair_items
from kapso_cost.compare.side import Side
from kapso_cost.contract.errors import KapsoCostError
from kapso_cost.contract.proof import Proof


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A ref beside its base, as `compare_refs` returns it. Their estimates are in one unit."""

    head: Side
    base: Side | None = None  # None for a ref that is priced alone, or has no merge base
    proof: Proof | None = None  # from `verify_refs`
    _proof_error: KapsoCostError | None = field(default=None, repr=False)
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
        items = (self.items or {}).items()
        return {name: item for name, item in items if item.amount != item.base or item.renamed_from}

    @property
    def verdict(self) -> Literal["passed", "refused", "unchecked"]:
        """Whether the ref is within every limit, and has the same results if it was verified.

        If it is "unchecked", `error` says why.
        """
        if self.error:
            return "unchecked"
        is_disproved = self.proof and not self.proof.same_results
        return "refused" if self._breaches or is_disproved else "passed"

    @property
    def error(self) -> KapsoCostError | None:
        """Why there is no verdict: a side or the proof failed, or a limit on items has no items."""
        if self.base and self._lacks_breakdown:
            lacking = self.head if breakdown_of(self.head.estimate) is None else self.base
            return KapsoCostError(
                f"--max-item-increase has nothing to check: the estimate of {lacking.name!r} "
                'has no metadata["breakdown"] that maps names to amounts'
            )
        return self.head.error or (self.base.error if self.base else None) or self._proof_error

    @property
    def markdown(self) -> str:
        """The comment for a pull request. It fits GitHub's limit, and quotes no error."""
        return comment([self])

    @cached_property
    def _breaches(self) -> list[Breach]:
        if not self.head.estimate:
            return []
        return list(self._gates.breaches(self.head.estimate.amount, self.total, self.changes))

    @property
    def _lacks_breakdown(self) -> bool:
        return bool(self._gates.max_item_increase and self.total and self.items is None)
