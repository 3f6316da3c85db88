"""Verdicts as the comment that a reviewer sees on a pull request."""

from collections.abc import Iterator, Sequence

from kapso_cost.cli.compare import cells
from kapso_cost.cli.compare.gates import Breach, Gates
from kapso_cost.cli.compare.markup import code, prose, table
from kapso_cost.cli.compare.verdict import Verdict
from kapso_cost.cli.output import Exit
from kapso_cost.contract.text import clip

# In bytes. GitHub takes 65,536 characters, and a workflow may add some of its own.
_ROOM = 64_000
_UNFOLDED = 15
_NAMED = 3


def comment(verdicts: Sequence[Verdict]) -> str:
    """Every list is shortened alike, until the whole fits in a comment."""
    most = 2000
    while True:
        text = "\n\n".join(filter(None, _blocks(verdicts, most)))
        if len(text.encode()) <= _ROOM or most == 1:
            return text
        most = most * 3 // 4


def _blocks(verdicts: Sequence[Verdict], most: int) -> Iterator[str]:
    refs = [verdict for verdict in verdicts if not verdict.is_base]
    worst = sorted(refs, key=lambda verdict: -verdict.exit)
    yield _headline(worst)
    kept = {id(verdict) for ref in worst[:most] for verdict in (ref, ref.base)}
    shown = [verdict for verdict in verdicts if id(verdict) in kept]
    yield _table([cells.summary(verdict) for verdict in shown])
    yield _left_out(len(refs) - most, "ref")
    for verdict in shown:
        if verdict.items is not None:
            yield f"{_name(verdict.name)}: {cells.tally(verdict)}."
            yield from _changed_items(verdict, most)
    if len(verdicts) == 1:
        rows, rest = cells.dearest_items(verdicts[0])
        yield from (_table(rows), prose(rest))
    notes = cells.notes(verdicts)
    yield "\n".join(
        f"- Note{names and f' on {code(names)}'}: {prose(clip(note, 1000))}"
        for names, note in notes[:most]
    )
    yield _left_out(len(notes) - most, "note")


def _headline(worst_first: Sequence[Verdict]) -> str:
    """One line: how it ends, and then why."""
    findings = [sentence for verdict in worst_first for sentence in _findings(verdict)]
    if len(findings) > _NAMED + 1:
        findings[_NAMED:] = [f"There are {len(findings) - _NAMED:,} more findings."]
    worst = worst_first[0]
    if worst.breaches and all(verdict.exit <= Exit.REFUSED for verdict in worst_first):
        title = "Over the cost limit."
    elif findings:
        title = "The cost could not be checked."
    else:
        title = "Cost estimate." if worst.gates == Gates() else "Within the cost limits."
    total = _total(worst) if len(worst_first) == 1 else f"{len(worst_first):,} refs are below."
    return " ".join([f"**{title}**", *findings, total]).rstrip()


def _findings(verdict: Verdict) -> Iterator[str]:
    for side in filter(None, (verdict, verdict.base)):
        if not side.estimate:
            yield f"{_name(side.name)} could not be priced: see the log."
    if verdict.lacks_breakdown:
        yield f"`--max-item-increase` has no breakdown to check at {_name(verdict.name)}."
    for breach in verdict.breaches:
        yield f"{_culprit(verdict, breach)} is over `{breach.flag} {breach.limit}`{_others(breach)}"


def _culprit(verdict: Verdict, breach: Breach) -> str:
    if breach.items and verdict.items:
        rise = cells.change(verdict, verdict.items[breach.items[0]])
        return f"{_name(breach.items[0])}, at {prose(rise)},"
    return _name(verdict.name)


def _others(breach: Breach) -> str:
    others = len(breach.items) - 1
    return f", as {'is' if others == 1 else 'are'} {others:,} more." if others > 0 else "."


def _total(verdict: Verdict) -> str:
    if not verdict.estimate:
        return ""
    total = f"The total is {cells.cost(verdict, verdict.estimate.amount)}"
    if verdict.total:
        total += f", {cells.change(verdict, verdict.total) if verdict.total.rise else 'unchanged'}"
    return f"{prose(total)}."


def _changed_items(verdict: Verdict, most: int) -> Iterator[str]:
    """Where not all can be shown, those over a limit and the largest changes are."""
    items, over = verdict.items or {}, verdict.items_over
    ranked = sorted(items, key=lambda name: (name not in over, -abs(items[name].rise)))[:most]

    def table_of(names: set[str]) -> str:
        return _table(cells.changed_items(verdict, (name for name in items if name in names)))

    yield table_of(set(ranked[:_UNFOLDED]))
    if folded := set(ranked[_UNFOLDED:]):
        title = f"<summary>{cells.count(len(folded), 'more item')}</summary>"
        yield f"<details>{title}\n\n{table_of(folded)}\n\n</details>"
    yield _left_out(len(items) - most, "item")


def _table(rows: Sequence[cells.Row]) -> str:
    clipped = [{name: clip(text, 2 * cells.WIDTH) for name, text in row.items()} for row in rows]
    return table(*cells.table(clipped)) if rows else ""


def _name(text: str) -> str:
    return code(clip(text, cells.WIDTH))


def _left_out(number: int, noun: str) -> str:
    return f"{cells.count(number, noun)} left out: `--json` has all." if number > 0 else ""
