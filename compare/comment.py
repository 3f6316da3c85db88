"""Comparisons as the comment that a reviewer sees on a pull request."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kapso_cost.compare import cells, proofs
from kapso_cost.compare.gates import Breach, Gates
from kapso_cost.compare.markup import code, prose, table
from kapso_cost.contract.errors import EstimatorError
from kapso_cost.contract.proof import Proof
from kapso_cost.contract.text import clip

if TYPE_CHECKING:  # `Comparison.markdown` imports this module
    from kapso_cost.compare.comparison import Comparison

# GitHub takes 65,536 characters, and a workflow may add some of its own.
_MOST_BYTES = 64_000
_UNFOLDED_ITEMS = 15
_NAMED_FINDINGS = 3


def comment(comparisons: Sequence["Comparison"]) -> str:
    """Markdown that fits in a comment. If it would not, every list is shortened alike."""
    most = 2000
    while True:
        text = "\n\n".join(filter(None, _blocks(comparisons, most)))
        if len(text.encode()) <= _MOST_BYTES or most == 1:
            return text
        most = most * 3 // 4


def _blocks(comparisons: Sequence["Comparison"], most: int) -> Iterator[str]:
    worst = sorted(comparisons, key=_severity, reverse=True)
    for comparison in comparisons:
        if comparison.proof:
            yield from _proof(comparison.proof, most)
        elif comparison._proof_error:
            yield "**Not verified.** Running the queries failed: see the log."
    yield _headline(worst)
    kept = set(map(id, worst[:most]))
    shown = [comparison for comparison in comparisons if id(comparison) in kept]
    yield _table(cells.summaries(shown))
    yield _left_out(len(comparisons) - most, "ref")
    for comparison in shown:
        if comparison.items is not None:
            yield f"{_name(comparison.head.name)}: {cells.tally(comparison)}."
            yield from _changed_items(comparison, most)
    if len(sides := cells.sides(comparisons)) == 1:
        rows, rest = cells.dearest_items(sides[0])
        yield from (_table(rows), prose(rest))
    notes = [*_missing_submodules(comparisons), *cells.notes(comparisons)]
    yield "\n".join(
        f"- Note{names and f' on {code(names)}'}: {prose(clip(note, 1000))}"
        for names, note in notes[:most]
    )
    yield _left_out(len(notes) - most, "note")


def _missing_submodules(comparisons: Sequence["Comparison"]) -> Iterator[tuple[str, str]]:
    """Notes for what a terminal gets as warnings."""
    for side in cells.sides(comparisons):
        for path in side._missing_submodules:
            note = f"The submodule {path} is not on this machine, so nothing in it is priced."
            yield clip(side.name, cells.WIDTH), note


def _proof(proof: Proof, most: int) -> Iterator[str]:
    yield f"**{proofs.title(proof)}** {prose(proofs.summary(proof))}"
    items = proofs.worst_first(proof)[:most]
    for item in items:
        if item.reason:
            rows = "".join(f"\n  - {code(line)}" for line in item.sample)
            yield f"- {_name(item.name)}: {prose(clip(item.reason, 1000))}.{rows}"
    yield from _folded([proofs.row(proof, item) for item in items])
    yield _left_out(len(proof.items) - most, "item")
    yield "\n".join(f"- Note: {prose(clip(note, 1000))}" for note in proof.notes[:most])
    yield _left_out(len(proof.notes) - most, "note")
    yield prose(proofs.footer(proof))


def _severity(comparison: "Comparison") -> tuple[bool, bool, bool]:
    """A sort key in the order of the exit codes. A base that failed is not the ref's fault."""
    error = comparison.head.error
    is_unchecked = bool(error) or comparison._lacks_breakdown
    return isinstance(error, EstimatorError), is_unchecked, _is_refused(comparison)


def _is_refused(comparison: "Comparison") -> bool:
    return bool(comparison._breaches) and not comparison._lacks_breakdown


def _headline(worst_first: Sequence["Comparison"]) -> str:
    """The first line: the verdict, the reasons for it, and the total."""
    findings = [sentence for comparison in worst_first for sentence in _findings(comparison)]
    if len(findings) > _NAMED_FINDINGS + 1:
        more = len(findings) - _NAMED_FINDINGS
        findings[_NAMED_FINDINGS:] = [f"There are {more:,} more findings."]
    worst = worst_first[0]
    if _is_refused(worst):
        title = "Over the cost limit."
    elif findings:
        title = "The cost could not be checked."
    else:
        title = "Cost estimate." if worst._gates == Gates() else "Within the cost limits."
    total = _total(worst) if len(worst_first) == 1 else f"{len(worst_first):,} refs are below."
    return " ".join([f"**{title}**", *findings, total]).rstrip()


def _findings(comparison: "Comparison") -> Iterator[str]:
    for side in filter(None, (comparison.head, comparison.base)):
        if side.error:
            yield f"{_name(side.name)} could not be priced: see the log."
    if comparison._lacks_breakdown:
        yield f"`--max-item-increase` has no breakdown to check at {_name(comparison.head.name)}."
    for breach in comparison._breaches:
        culprit = _culprit(comparison, breach)
        yield f"{culprit} is over `{breach.flag} {breach.limit}`{_others(breach)}"


def _culprit(comparison: "Comparison", breach: Breach) -> str:
    if breach.items:
        rise = cells.change(comparison.head, comparison.changes[breach.items[0]])
        return f"{_name(breach.items[0])}, at {prose(rise)},"
    return _name(comparison.head.name)


def _others(breach: Breach) -> str:
    others = len(breach.items) - 1
    return f", as {'is' if others == 1 else 'are'} {others:,} more." if others > 0 else "."


def _total(comparison: "Comparison") -> str:
    head, total = comparison.head, comparison.total
    if not head.estimate:
        return ""
    sentence = f"The total is {cells.cost(head, head.estimate.amount)}"
    if total:
        sentence += f", {cells.change(head, total) if total.rise else 'unchanged'}"
    return f"{prose(sentence)}."


def _changed_items(comparison: "Comparison", most: int) -> Iterator[str]:
    """Tables of the `most` changes that matter most: those over a limit, then the largest."""
    items = comparison.changes
    over = {name for breach in comparison._breaches for name in breach.items}
    ranked = sorted(items, key=lambda name: (name not in over, -abs(items[name].rise)))[:most]

    parts = set(ranked[:_UNFOLDED_ITEMS]), set(ranked[_UNFOLDED_ITEMS:])
    names = (name for part in parts for name in items if name in part)
    yield from _folded(cells.changed_items(comparison, names))
    yield _left_out(len(items) - most, "item")


def _folded(rows: Sequence[cells.Row]) -> Iterator[str]:
    """A table of the first rows, and one of the rest that a reader can open."""
    yield _table(rows[:_UNFOLDED_ITEMS])
    if rest := rows[_UNFOLDED_ITEMS:]:
        title = f"<summary>{cells.count(len(rest), 'more item')}</summary>"
        yield f"<details>{title}\n\n{_table(rest)}\n\n</details>"


def _table(rows: Sequence[cells.Row]) -> str:
    clipped = [{name: clip(text, 2 * cells.WIDTH) for name, text in row.items()} for row in rows]
    return table(*cells.table(clipped)) if rows else ""


def _name(text: str) -> str:
    return code(clip(text, cells.WIDTH))


def _left_out(number: int, noun: str) -> str:
    return f"{cells.count(number, noun)} left out: `--json` has all." if number > 0 else ""
