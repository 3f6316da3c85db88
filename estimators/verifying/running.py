"""Running the queries that were planned for an item."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.proof import ItemProof
from kapso_cost.contract.text import clip
from kapso_cost.estimators.sql.calls import UnsafeCall
from kapso_cost.estimators.sql.pricing import amount_of, total
from kapso_cost.estimators.sql.running import Allowance, OverLimit
from kapso_cost.estimators.values import Rows, Statement
from kapso_cost.estimators.verifying.difference import Difference
from kapso_cost.estimators.verifying.planning import Comparing, Planned, Runs

_NO_ROWS = "Neither ref gives a row today, which shows little."
_NOT_MEASURED = "The warehouse measures nothing, so a price stands in for the cost."


@dataclass
class ItemRun:
    """Runs an item until one of its results is not the same. Then `notes` is complete."""

    planned: Planned
    allowance: Allowance
    shows_rows: bool
    notes: list[str] = field(default_factory=list)
    _found: dict[str, Any] = field(default_factory=dict)

    def run(self) -> ItemProof:
        for runs in self.planned.runs:
            self.notes += runs.notes
            if verdict := self._run(runs):
                self._found |= verdict
                break
        hidden = {} if self.shows_rows else {"sample": ()}
        return ItemProof.model_validate(dict(self.planned.verdict) | self._found | hidden)

    def _run(self, runs: Runs) -> dict[str, Any] | None:
        who = "the base"
        try:
            if runs.base:
                self._measure(runs.base, "base_")
            who = "it"
            self._measure(runs.ours, "")
            who = "the comparison"
            return self._compare(runs.comparing, runs.where) if runs.comparing else None
        except OverLimit:
            return {"status": "not run", "reason": "earlier runs cost more than their price"}
        except UnsafeCall as error:
            return {"status": "unverifiable", "reason": runs.where + error.message}
        except CannotPriceError as error:  # whose message may quote a row
            reason, sample = f"{runs.where}{who} fails as it runs", [clip(error.message, 1000)]
            return {"status": "unverifiable", "reason": reason, "sample": sample}

    def _measure(self, statement: Statement, side: str) -> None:
        start = time.monotonic()
        if (figure := self._send(statement).figure) is None:
            figure = self.allowance.price(statement)
            self.notes.append(_NOT_MEASURED)
        self._add(f"{side}seconds", round(time.monotonic() - start, 3))
        self._add(f"{side}measured", amount_of(self.allowance.session, figure))

    def _compare(self, comparing: Comparing, where: str) -> dict[str, Any] | None:
        difference = self._difference(comparing)
        if difference and self._send(comparing.base_with_itself).rows[0][0]:
            reason = f"{where}the base gives other rows each time that it runs"
            return {"status": "unverifiable", "reason": reason}
        for name, count in asdict(difference).items():
            if name.endswith("rows"):
                self._add(name, count)
        if not (difference or difference.rows):
            self.notes.append(_NO_ROWS)
        details = {"columns": difference.columns, "sample": difference.sample}
        verdict = {"status": "differs", "reason": where + _in_words(difference), **details}
        return verdict if difference else None

    def _difference(self, comparing: Comparing) -> Difference:
        if comparing.digests:
            same = comparing.comparer.read_digests(self._send(comparing.digests).rows)
            if same is not None:
                return same
        return comparing.comparer.read_details(self._send(comparing.details).rows)

    def _send(self, statement: Statement) -> Rows:
        """Run a query, and count what it cost, where that is known, in the place of its price."""
        spent = self.allowance.spent
        rows = self.allowance.run(statement)
        if rows.figure is not None:
            self.allowance.spent = total([spent, rows.figure])
        return rows

    def _add(self, name: str, figure: float) -> None:
        self._found[name] = total([self._found.get(name, 0), figure])


def _in_words(difference: Difference) -> str:
    missing, extra, columns = difference.missing_rows, difference.extra_rows, difference.columns
    if difference.rows == difference.base_rows:
        where = f": see {clip(', '.join(columns), 300)}" if columns else ""
        return f"it differs in {missing:,} of {difference.rows:,} rows{where}"
    counts = f"{missing:,} missing, and {extra:,} extra"
    return f"its rows number {difference.rows:,}, and the base's {difference.base_rows:,}: {counts}"
