"""What is concluded about one ref."""

from dataclasses import dataclass
from functools import cached_property

from kapso_cost.cli.compare.gates import Breach, Gates, Limit
from kapso_cost.cli.compare.items import Breakdown, Change, breakdown_of, differences
from kapso_cost.cli.output import Exit
from kapso_cost.contract.errors import EstimatorError, KapsoCostError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.engine.trial import Trial


@dataclass(frozen=True)
class Verdict:
    """A base's estimate is in the same unit as this one, or one of them has failed."""

    trial: Trial[CostEstimate]
    base: "Verdict | None" = None
    gates: Gates = Gates()  # noqa: RUF009, as it is frozen
    is_base: bool = False
    uncommitted: bool = False

    @property
    def name(self) -> str:
        return "working copy" if self.uncommitted else self.trial.ref

    @property
    def commit(self) -> str | None:
        """None for the working copy, whose commit is gone with its estimate."""
        return None if self.uncommitted else self.trial.commit

    @property
    def estimate(self) -> CostEstimate | None:
        return self.trial.result if isinstance(self.trial.result, CostEstimate) else None

    @cached_property
    def breakdown(self) -> Breakdown | None:
        return breakdown_of(self.estimate) if self.estimate else None

    @property
    def total(self) -> Change | None:
        """None without a base, or when either estimate failed."""
        if self.estimate and self.base and self.base.estimate:
            return Change(self.estimate.amount, self.base.estimate.amount)
        return None

    @cached_property
    def items(self) -> dict[str, Change] | None:
        """Those that differ. None unless both sides have a breakdown."""
        if self.breakdown is None or not self.base or self.base.breakdown is None:
            return None
        return differences(self.breakdown, self.base.breakdown)

    @property
    def unchanged(self) -> int:
        return len((self.breakdown or {}).keys() - (self.items or {}).keys())

    @cached_property
    def breaches(self) -> list[Breach]:
        if not self.estimate:
            return []
        return list(self.gates.breaches(self.estimate.amount, self.total, self.items or {}))

    @cached_property
    def items_over(self) -> dict[str, Limit]:
        """Each item that rose too much, with a limit that it passed."""
        return {name: breach.limit for breach in self.breaches for name in breach.items}

    @property
    def lacks_breakdown(self) -> bool:
        """Whether there is a limit on items, and no items to hold to it."""
        return bool(self.gates.max_item_increase and self.total and self.items is None)

    @property
    def exit(self) -> Exit:
        if isinstance(self.trial.result, KapsoCostError):
            return Exit.of(self.trial.result)
        if self.lacks_breakdown:
            return Exit.USAGE
        return Exit.REFUSED if self.breaches else Exit.FINE

    def as_json(self) -> dict[str, object]:
        result = self.trial.result
        row: dict[str, object] = {"ref": self.trial.ref, "commit": self.commit}
        if isinstance(result, KapsoCostError):
            message = result.message if isinstance(result, EstimatorError) else str(result)
            row["error"] = {"type": type(result).__name__, "message": message}
        else:
            row |= {**dict(result), "seconds": round(self.trial.seconds, 3)}
        if self.uncommitted:
            row["uncommitted"] = True
        if self.is_base:
            row["base"] = True
        if self.base:
            row["base_commit"] = self.base.commit
            row["change"] = float(self.total.rise) if self.total else None
            row["items"] = None if self.items is None else _as_records(self.items)
        if self.breaches:
            row["refused"] = self.breaches[0].gate
        return row


def _as_records(items: dict[str, Change]) -> list[dict[str, object]]:
    return [
        {"name": name, "amount": item.amount, "base_amount": item.base, "change": float(item.rise)}
        for name, item in items.items()
    ]
