"""What `try` makes of a trial, and the ways to show that."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from kapso_cost.cli._output import Exit, say, say_markdown, say_table
from kapso_cost.cli._params import amount
from kapso_cost.contract.errors import EstimatorError, KapsoCostError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip, one_line
from kapso_cost.contract.values import exact
from kapso_cost.engine.trial import Trial


@dataclass(frozen=True)
class Increase:
    """How much more than the base a ref may cost."""

    limit: Decimal
    is_percent: bool

    @classmethod
    def parse(cls, text: str) -> "Increase":
        return cls(exact(amount(text.removesuffix("%"))), text.endswith("%"))

    def allows(self, change: Decimal, base: Decimal) -> bool:
        return change <= (base * self.limit / 100 if self.is_percent else self.limit)


@dataclass(frozen=True)
class Verdict:
    trial: Trial[CostEstimate]
    is_base: bool = False
    base: Trial[CostEstimate] | None = None
    cap: float | None = None
    max_increase: Increase | None = None

    @property
    def change(self) -> tuple[Decimal, Decimal] | None:
        """The change in cost, and the base's cost. None when either estimate failed."""
        ours, theirs = self.trial.result, self.base and self.base.result
        if not isinstance(ours, CostEstimate) or not isinstance(theirs, CostEstimate):
            return None
        return exact(ours.amount) - exact(theirs.amount), exact(theirs.amount)

    @property
    def refused(self) -> str | None:
        result = self.trial.result
        if isinstance(result, CostEstimate) and self.cap is not None and result.amount > self.cap:
            return "cap"
        if self.max_increase and self.change and not self.max_increase.allows(*self.change):
            return "max_increase"
        return None

    @property
    def exit(self) -> Exit:
        if isinstance(self.trial.result, KapsoCostError):
            return Exit.of(self.trial.result)
        return Exit.REFUSED if self.refused else Exit.FINE

    def as_json(self) -> dict[str, object]:
        result = self.trial.result
        row: dict[str, object] = {"ref": self.trial.ref, "commit": self.trial.commit}
        if isinstance(result, KapsoCostError):
            row["error"] = {"type": type(result).__name__, "message": _headline(result)}
        else:
            row |= {**dict(result), "seconds": round(self.trial.seconds, 3)}
        if self.is_base:
            row["base"] = True
        if self.base:
            row["change"] = float(self.change[0]) if self.change else None
        if self.refused:
            row["refused"] = self.refused
        return row

    def as_cells(self, width: int) -> dict[str, str]:
        trial, result = self.trial, self.trial.result
        cells = {"ref": trial.ref, "commit": (trial.commit or "")[:10]}
        if isinstance(result, KapsoCostError):
            cells |= {"amount": "failed", "basis": type(result).__name__}
        else:
            metadata = json.dumps(result.metadata, ensure_ascii=False) if result.metadata else ""
            cells |= {
                "amount": f"{result.amount} {clip(result.unit, width)}",
                "basis": clip(result.basis, width),
                "metadata": clip(metadata, width),
            }
        if self.is_base or self.base:
            cells["change"] = "base" if self.is_base else self._describe_change()
        if self.refused:
            cells["refused"] = f"over --{self.refused.replace('_', '-')}"
        return cells | {"time": f"{trial.seconds:.2f} s"}

    def _describe_change(self) -> str:
        if not self.change:
            return "unknown"
        change, base = self.change
        return f"{float(change):+}" + (f" ({change / base:+.1%})" if base else "")


def show(verdicts: Sequence[Verdict], *, markdown: bool) -> None:
    alone = len(verdicts) == 1 and not markdown
    rows = [verdict.as_cells(2000 if alone else 200) for verdict in verdicts]
    order = ("ref", "commit", "amount", "change", "refused", "basis", "metadata", "time")
    header = [name for name in order if any(row.get(name) for row in rows)]
    table = [[row.get(name, "") for name in header] for row in rows]
    if markdown:
        say_markdown(header, table)
    elif not alone:
        say_table(header, table, numbers=("commit", "time"))
    elif isinstance(verdicts[0].trial.result, CostEstimate):
        for name, value in zip(header, table[0], strict=True):
            say(f"{name:9} {one_line(value)}")


def _headline(error: KapsoCostError) -> str:
    return error.message if isinstance(error, EstimatorError) else str(error)
