"""Verdicts as rows of plain words, which the terminal and Markdown both show."""

import json
from collections.abc import Iterable, Sequence

from kapso_cost.cli.compare.items import Change, dearest, notes_of, other_metadata
from kapso_cost.cli.compare.verdict import Verdict
from kapso_cost.cli.figures import figure, percent, with_unit
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip

Row = dict[str, str]

WIDTH = 200
_DEAREST = 10
_COLUMNS = ("ref", "commit", "item", "base", "amount", "share", "change", "refused", "basis")


def table(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """A header and rows, without the columns that are empty."""
    header = [name for name in (*_COLUMNS, "metadata", "time") if any(r.get(name) for r in rows)]
    return header, [[row.get(name, "") for name in header] for row in rows]


def summary(verdict: Verdict, width: int = WIDTH) -> Row:
    row = {"ref": verdict.name, "commit": (verdict.commit or "")[:10]}
    if verdict.is_base or verdict.base:
        row["change"] = "base" if verdict.is_base else change(verdict, verdict.total)
    if not (estimate := verdict.estimate):
        return row | {"amount": "failed", "basis": type(verdict.trial.result).__name__}
    flags = dict.fromkeys(breach.flag for breach in verdict.breaches)
    # Beside a breakdown, other detail would crowd out the items, but a caveat must be seen.
    is_detail = verdict.breakdown is not None and "notes" not in other_metadata(estimate)
    return row | {
        "amount": cost(verdict, estimate.amount),
        "refused": f"over {' and '.join(flags)}" if flags else "",
        "basis": clip(estimate.basis, width),
        "metadata": "" if is_detail else metadata(estimate, width),
    }


def metadata(estimate: CostEstimate, width: int) -> str:
    """Whole JSON with its numbers rounded, or else only its keys."""
    if not (rest := other_metadata(estimate)):
        return ""
    short = json.loads(json.dumps(rest), parse_float=lambda text: float(figure(float(text))))
    if len(text := json.dumps(short, ensure_ascii=False)) <= width:
        return text
    return f"{clip(', '.join(rest), width)} (see --json)"


def changed_items(verdict: Verdict, names: Iterable[str]) -> list[Row]:
    items, over = verdict.items or {}, verdict.items_over
    return [
        {
            "item": name,
            "base": cost(verdict, items[name].base),
            "amount": cost(verdict, items[name].amount),
            "change": change(verdict, items[name]),
            "refused": f"over {over[name]}" if name in over else "",
        }
        for name in names
    ]


def tally(verdict: Verdict) -> str:
    return f"{count(len(verdict.items or {}), 'item')} changed, {verdict.unchanged:,} unchanged"


def dearest_items(verdict: Verdict) -> tuple[list[Row], str]:
    """The rows, and a sentence about the items that they leave out, if there are any."""
    items = dearest(verdict.breakdown or {})
    whole = sum(amount for _, amount in items)
    rows = [
        {
            "item": name,
            "amount": cost(verdict, amount),
            "share": percent(amount / whole) if whole else "",
        }
        for name, amount in items[:_DEAREST]
    ]
    if not (rest := [amount for _, amount in items[_DEAREST:]]):
        return rows, ""
    return rows, f"and {count(len(rest), 'more item')}, at {cost(verdict, sum(rest))} in all"


def notes(verdicts: Sequence[Verdict]) -> list[tuple[str, str]]:
    """Each note once, after the refs that have it. Those are not named if all have it."""
    estimates = [(verdict.name, verdict.estimate) for verdict in verdicts if verdict.estimate]
    holders: dict[str, list[str]] = {}
    for name, estimate in estimates:
        for note in dict.fromkeys(notes_of(estimate) or ()):
            holders.setdefault(note, []).append(name)
    return [
        ("" if len(names) == len(estimates) else clip(", ".join(names), WIDTH), note)
        for note, names in holders.items()
    ]


def cost(verdict: Verdict, amount: float | None) -> str:
    if amount is None or not verdict.estimate:
        return "-"
    return with_unit(amount, clip(verdict.estimate.unit, 40))


def change(verdict: Verdict, difference: Change | None) -> str:
    if difference is None:
        return "unknown"
    if difference.amount == difference.base:
        return "none"
    sign = "-" if difference.rise < 0 else "+"
    size = abs(float(difference.rise))
    if difference.base is None or difference.amount is None:
        remark = " (new)" if difference.base is None else " (removed)"
    else:
        remark = f" ({sign}{percent(size / difference.base)})" if difference.base else ""
    return f"{sign * bool(size)}{cost(verdict, size)}{remark}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
