"""Comparisons as rows of plain words, which the terminal and Markdown both show."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from kapso_cost.compare.figures import figure, percent, with_unit
from kapso_cost.compare.items import Change, breakdown_of, dearest, notes_of, other_metadata
from kapso_cost.compare.side import Side
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip

if TYPE_CHECKING:
    from kapso_cost.compare.comparison import Comparison

Row = dict[str, str]

WIDTH = 200
_DEAREST = 10
_COLUMNS = (
    *("ref", "commit", "item", "was", "result", "rows", "base", "measured", "amount", "share"),
    *("change", "refused", "basis", "metadata", "time"),
)


def table(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """A header and rows, without the columns that are empty."""
    header = [name for name in _COLUMNS if any(r.get(name) for r in rows)]
    return header, [[row.get(name, "") for name in header] for row in rows]


def sides(comparisons: Sequence["Comparison"]) -> list[Side]:
    """Each base once, and then the refs."""
    return [*_bases(comparisons), *(comparison.head for comparison in comparisons)]


def summaries(comparisons: Sequence["Comparison"], width: int = WIDTH) -> list[Row]:
    """A row for each of the `sides`."""
    rows = [_summary(base, width) | {"change": "base"} for base in _bases(comparisons)]
    for comparison in comparisons:
        row = _summary(comparison.head, width)
        if comparison.base:
            row["change"] = change(comparison.head, comparison.total)
        if flags := dict.fromkeys(breach.flag for breach in comparison._breaches):
            row["refused"] = f"over {' and '.join(flags)}"
        rows.append(row)
    return rows


def _bases(comparisons: Sequence["Comparison"]) -> list[Side]:
    return list({each.base.ref: each.base for each in comparisons if each.base}.values())


def _summary(side: Side, width: int) -> Row:
    row = {"ref": side.name, "commit": (side.commit or "")[:10]}
    if not (estimate := side.estimate):
        return row | {"amount": "failed", "basis": type(side.error).__name__}
    # Beside a breakdown, other detail would crowd out the items, but a caveat must be seen.
    is_detail = breakdown_of(estimate) is not None and "notes" not in other_metadata(estimate)
    return row | {
        "amount": cost(side, estimate.amount),
        "basis": clip(estimate.basis, width),
        "metadata": "" if is_detail else metadata(estimate, width),
    }


def metadata(estimate: CostEstimate, width: int) -> str:
    """The metadata as JSON with its numbers rounded, or only its keys if that is too long."""
    if not (rest := other_metadata(estimate)):
        return ""
    short = json.loads(json.dumps(rest), parse_float=lambda text: float(figure(float(text))))
    if len(text := json.dumps(short, ensure_ascii=False)) <= width:
        return text
    return f"{clip(', '.join(rest), width)} (see --json)"


def changed_items(comparison: "Comparison", names: Iterable[str]) -> list[Row]:
    head, items = comparison.head, comparison.changes
    over = {name: breach.limit for breach in comparison._breaches for name in breach.items}
    return [
        {
            "item": name,
            "was": items[name].renamed_from or "",
            "base": cost(head, items[name].base),
            "amount": cost(head, items[name].amount),
            "change": change(head, items[name]),
            "refused": f"over {over[name]}" if name in over else "",
        }
        for name in names
    ]


def tally(comparison: "Comparison") -> str:
    changed = len(comparison.changes)
    return f"{count(changed, 'item')} changed, {len(comparison.items or {}) - changed:,} unchanged"


def dearest_items(side: Side) -> tuple[list[Row], str]:
    """Rows for the dearest items, and a sentence about the rest if there are any."""
    items = dearest(breakdown_of(side.estimate) or {})
    whole = sum(amount for _, amount in items)
    rows = [
        {
            "item": name,
            "amount": cost(side, amount),
            "share": percent(amount / whole) if whole else "",
        }
        for name, amount in items[:_DEAREST]
    ]
    if not (rest := [amount for _, amount in items[_DEAREST:]]):
        return rows, ""
    return rows, f"and {count(len(rest), 'more item')}, at {cost(side, sum(rest))} in all"


def notes(comparisons: Sequence["Comparison"]) -> list[tuple[str, str]]:
    """Each note once, after the refs that have it. Those are not named if all have it."""
    estimates = [(side.name, side.estimate) for side in sides(comparisons) if side.estimate]
    holders: dict[str, list[str]] = {}
    for name, estimate in estimates:
        for note in dict.fromkeys(notes_of(estimate) or ()):
            holders.setdefault(note, []).append(name)
    return [
        ("" if len(names) == len(estimates) else clip(", ".join(names), WIDTH), note)
        for note, names in holders.items()
    ]


def cost(side: Side, amount: float | None) -> str:
    """An amount in the side's unit."""
    if amount is None or not side.estimate:
        return "-"
    return with_unit(amount, clip(side.estimate.unit, 40))


def change(side: Side, difference: Change | None) -> str:
    """A change in the side's unit, as in "+6 usd (+600.0%)"."""
    if difference is None:
        return "unknown"
    if difference.amount == difference.base:
        return "none"
    sign = "-" if difference.rise < 0 else "+"
    size = abs(difference.rise)
    if difference.base is None or difference.amount is None:
        remark = " (new)" if difference.base is None else " (removed)"
    else:
        remark = f" ({sign}{percent(size / difference.base)})" if difference.base else ""
    return f"{sign * bool(size)}{cost(side, size)}{remark}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
