"""Printing comparisons and proofs on a terminal."""

from collections.abc import Sequence

from kapso_cost.cli.output import complain, say, say_table
from kapso_cost.compare import Comparison, Proof, Side, cells, proofs
from kapso_cost.compare.caveats import caveats
from kapso_cost.compare.cells import NUMBER_COLUMNS
from kapso_cost.contract.errors import EstimatorError
from kapso_cost.contract.text import clip, count, one_line
from kapso_cost.runner.reply import failure_kind

_LONGEST_TEXT = 2000
_MOST_NOTES = 5


def show(comparisons: Sequence[Comparison]) -> None:
    if len(cells.sides(comparisons)) == 1:
        _show_alone(comparisons[0])
    else:
        _show_together(comparisons)
    if notes := caveats(comparisons):
        say()
    for note in notes[:_MOST_NOTES]:
        refs = f" on {cells.some(note.refs, _short)}" if note.refs else ""
        items = f"{cells.some(note.items, _short)}: " if note.items else ""
        say(one_line(f"note{refs}: {items}{clip(note.text, _LONGEST_TEXT)}"))
    if more := notes[_MOST_NOTES:]:
        say(f"and {count(len(more), 'more note')}, which --json and --markdown have")


def show_proof(proof: Proof) -> None:
    say(one_line(f"{proofs.title(proof)} {proofs.summary(proof)}"))
    if items := proofs.worst_first(proof):
        say()
        rows = [proofs.row(proof, item) for item in items]
        say_table(*cells.table(rows), numbers=("rows", "base", "measured"))
    for item in items:
        if item.reason:
            say(f"\n{one_line(item.name)}: {one_line(item.reason)}")
        for line in item.sample:
            say(f"  {one_line(line)}")
    ending = [*(f"note: {clip(note, _LONGEST_TEXT)}" for note in proof.notes), proofs.footer(proof)]
    if any(ending):
        say("\n" + "\n".join(map(one_line, filter(None, ending))))


def explain_failure(result: Side | Comparison) -> None:
    error = result.error
    if isinstance(result, Comparison) and result.base and error is result.base.error:
        return  # it was explained when the base was priced
    if isinstance(error, EstimatorError):  # its output has been shown already
        frames = "" if error.unpriced else error.traceback  # which would repeat every cause
        complain(f"error: {error.message}\n{frames}".rstrip())
        if failure_kind(error) == "breakpoint":
            complain("Add --pdb to stop at a breakpoint.")
    elif error:
        complain(f"error: {error}")


def _show_alone(comparison: Comparison) -> None:
    head = comparison.head
    if not head.estimate:
        return
    [row] = cells.summaries([comparison], _LONGEST_TEXT)
    row |= {"metadata": cells.metadata(head.estimate, _LONGEST_TEXT), "time": _time(head)}
    names, [values] = cells.table([row])
    for name, value in zip(names, values, strict=True):
        say(f"{name:9} {one_line(value)}")
    rows, rest = cells.dearest_items(head)
    if rows:
        say()
        say_table(*cells.table(rows), numbers=NUMBER_COLUMNS)
    if rest:
        say(one_line(rest))


def _show_together(comparisons: Sequence[Comparison]) -> None:
    leads = {each.head.name: cells.lead(each, _short, str) for each in comparisons}
    if lines := [one_line(f"{name}: {lead}") for name, lead in leads.items() if lead]:
        say("\n".join([*lines, ""]))
    summaries = zip(cells.sides(comparisons), cells.summaries(comparisons), strict=True)
    rows = [row | {"time": _time(side)} for side, row in summaries]
    say_table(*cells.table(rows), numbers=("commit", "time"))
    for comparison in comparisons:
        if comparison.items is not None:
            say(f"\n{one_line(comparison.head.name)}: {cells.tally(comparison)}")
        if rows := cells.changed_items(comparison):
            say_table(*cells.table(rows), numbers=NUMBER_COLUMNS)


def _short(name: str) -> str:
    return clip(name, cells.WIDTH)


def _time(side: Side) -> str:
    return f"{side.seconds:.2f} s"
