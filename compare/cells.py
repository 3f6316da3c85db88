"""Comparisons as rows of plain words, which the terminal and Markdown both show."""

import json
from collections.abc import Callable, Collection, Sequence

from kapso_cost.compare.figures import figure, percent, rounded, with_unit
from kapso_cost.compare.items import (
    Change,
    breakdown_of,
    causes_of,
    confidence_of,
    dearest,
    monthly_of,
    monthly_total,
    numbers_of,
    other_metadata,
)
from kapso_cost.compare.outcome import Outcome, Side
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip, count

Row = dict[str, str]

WIDTH = 200
READER = "↳ "  # before an item that is listed under its cause
NUMBER_COLUMNS = (
    *("rows", "base", "base a month", "a month", "measured", "amount", "share", "change"),
    *("a run", "runs a month", "trend"),
)

_DEAREST = 10
_COLUMNS = (
    *("ref", "commit", "item", "was", "result", "rows", "base", "base a month", "a month"),
    *("measured", "amount", "share", "change", "a run", "runs a month", "trend", "confidence"),
    *("refused", "approved", "basis", "metadata", "time"),
)
_NAMED = 3  # how many names to show of a longer list


def table(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """A header and rows, without the columns that are empty."""
    header = [name for name in _COLUMNS if any(r.get(name) for r in rows)]
    return header, [[row.get(name, "") for name in header] for row in rows]


def sides(comparisons: Sequence[Outcome]) -> list[Side]:
    """Each base once, and then the refs."""
    return [*_bases(comparisons), *(comparison.head for comparison in comparisons)]


def summaries(comparisons: Sequence[Outcome], width: int = WIDTH) -> list[Row]:
    """A row for each of the `sides`."""
    rows = [_summary(base, width) | {"change": "base"} for base in _bases(comparisons)]
    for comparison in comparisons:
        row = _summary(comparison.head, width)
        if comparison.base:
            row["change"] = total_change(comparison)
        if flags := dict.fromkeys(breach.flag for breach in comparison._breaches):
            row[_refused_or_approved(comparison)] = f"over {' and '.join(flags)}"
        rows.append(row)
    return rows


def _refused_or_approved(comparison: Outcome) -> str:
    return "refused" if comparison._is_over else "approved"


def _bases(comparisons: Sequence[Outcome]) -> list[Side]:
    return list({each.base.ref: each.base for each in comparisons if each.base}.values())


def _summary(side: Side, width: int) -> Row:
    row = {"ref": side.name, "commit": (side.commit or "")[:10]}
    if not (estimate := side.estimate):
        return row | {"amount": "failed", "basis": type(side.error).__name__}
    # With a breakdown, hide the other metadata, unless it has notes that are shown nowhere else.
    is_detail = breakdown_of(estimate) is not None and "notes" not in other_metadata(estimate)
    month = monthly_total(estimate)
    return row | {
        "a month": "" if month is None else cost(side, month),
        "amount" if month is None else "a run": cost(side, estimate.amount),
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


def changed_items(comparison: Outcome, names: Collection[str] | None = None) -> list[Row]:
    """Rows for the edited items, each followed by its readers. With `names`, only for those."""
    head, items = comparison.head, comparison._shown.items
    over = {name: breach.limit for breach in comparison._breaches for name in breach.items}
    confidence = confidence_of(head.estimate) or {}
    columns = ("base a month", "a month") if comparison._month else ("base", "amount")

    def row(name: str, mark: str = "") -> Row:
        if not (item := items.get(name)):  # an edited node that is not priced itself
            return {"item": name}
        return {
            "item": mark + name,
            "was": item.renamed_from or "",
            columns[0]: cost(head, item.base),
            columns[1]: cost(head, item.amount),
            "change": change(head, item),
            "confidence": confidence.get(name, ""),
            _refused_or_approved(comparison): f"over {over[name]}" if name in over else "",
        }

    rows = []
    for cause, readers in comparison._causes.items():
        shown = [name for name in readers if names is None or name in names]
        if names is None or shown or cause in names:
            rows += [row(cause), *(row(name, READER) for name in shown)]
    return rows


def lead(comparison: Outcome, name: Callable[[str], str], words: Callable[[str], str]) -> str:
    """A sentence on the change and its causes, or "". `name` and `words` add the markup."""
    total = comparison._shown.total
    causes = _largest_first(comparison) if causes_of(comparison.head.estimate) else []
    if not total or not (causes or comparison._month):
        return ""
    amount = cost(comparison.head, total.amount) + " a month" * bool(comparison._month)
    outcome = f"{total_change(comparison)}, to {amount}" if total.rise else f"still {amount}"
    if not causes:
        return words(f"{outcome[0].upper()}{outcome[1:]}.")
    return f"Changing {some(causes, name)}: {words(f'{outcome}.')}"


def _largest_first(comparison: Outcome) -> list[str]:
    """The edited items: first those that exceed a limit, then by the size of the change."""
    items, groups = comparison._shown.items, comparison._causes
    over = {name for breach in comparison._breaches for name in breach.items}

    def weight(cause: str) -> tuple[bool, float]:
        names = [name for name in (cause, *groups[cause]) if name in items]
        rise = sum(items[name].rise for name in names)
        return not over.isdisjoint(names), rise if comparison._breaches else abs(rise)

    return sorted(groups, key=weight, reverse=True)


def tally(comparison: Outcome) -> str:
    changed = len(comparison.changes)
    return f"{count(changed, 'item')} changed, {len(comparison.items or {}) - changed:,} unchanged"


def dearest_items(side: Side) -> tuple[list[Row], str]:
    """Rows for the dearest items, and a sentence about the rest if there are any."""
    run, month = breakdown_of(side.estimate) or {}, monthly_of(side.estimate)
    runs, trends = (numbers_of(side.estimate, key) or {} for key in ("runs_a_month", "trend"))
    confidence, items = confidence_of(side.estimate) or {}, dearest(month or run)
    whole = sum(amount for _, amount in items)
    rows = [
        {
            "item": name,
            "a month" if month else "amount": cost(side, amount),
            "share": percent(amount / whole) if whole else "",
            "a run": cost(side, run[name]) if month else "",
            "runs a month": rounded(round(runs[name], 1)) if name in runs else "",
            "trend": f"{trends[name]:+,.0%}" if name in trends else "",
            "confidence": confidence.get(name, ""),
        }
        for name, amount in items[:_DEAREST]
    ]
    if not (rest := [amount for _, amount in items[_DEAREST:]]):
        return rows, ""
    amount = cost(side, sum(rest)) + " a month" * bool(month)
    return rows, f"and {count(len(rest), 'more item')}, at {amount} in all"


def cost(side: Side, amount: float | None) -> str:
    """An amount in the side's unit."""
    if amount is None or not side.estimate:
        return "-"
    return with_unit(amount, clip(side.estimate.unit, 40))


def total_change(comparison: Outcome) -> str:
    period = " a month" * bool(comparison._month)
    return change(comparison.head, comparison._shown.total, period)


def change(side: Side, difference: Change | None, period: str = "") -> str:
    """A change in the side's unit, as in "+6 usd (+600.0%)"."""
    if difference is None:
        return "unknown"
    sign = "-" if difference.rise < 0 else "+"
    size = abs(difference.rise)
    if difference.base is None or difference.amount is None:
        remark = " (new)" if difference.base is None else " (removed)"
    elif not size:
        return "none"
    else:
        remark = f" ({sign}{percent(size / difference.base)})" if difference.base else ""
    return f"{sign * bool(size)}{cost(side, size)}{period}{remark}"


def some(names: Sequence[str], shown: Callable[[str], str], most: int = _NAMED) -> str:
    """As in "a, b, c and 4 more"."""
    more = [f"{len(names) - most:,} more"] * (len(names) > most)
    *others, last = [*map(shown, names[:most]), *more]
    return f"{', '.join(others)} and {last}" if others else last
