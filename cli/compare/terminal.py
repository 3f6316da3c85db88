"""Verdicts for a person at a shell."""

from collections.abc import Sequence

from kapso_cost.cli.compare import cells
from kapso_cost.cli.compare.verdict import Verdict
from kapso_cost.cli.output import say, say_table
from kapso_cost.contract.text import clip, one_line

_IN_FULL = 2000


def show(verdicts: Sequence[Verdict]) -> None:
    if len(verdicts) == 1:
        _show_alone(verdicts[0])
    else:
        _show_together(verdicts)
    if notes := cells.notes(verdicts):
        say()
    for refs, note in notes:
        say(one_line(f"note{refs and f' on {refs}'}: {clip(note, _IN_FULL)}"))


def _show_alone(verdict: Verdict) -> None:
    if not verdict.estimate:
        return
    more = {"metadata": cells.metadata(verdict.estimate, _IN_FULL), "time": _time(verdict)}
    names, [values] = cells.table([cells.summary(verdict, _IN_FULL) | more])
    for name, value in zip(names, values, strict=True):
        say(f"{name:9} {one_line(value)}")
    rows, rest = cells.dearest_items(verdict)
    if rows:
        say()
        say_table(*cells.table(rows), numbers=("amount", "share"))
    if rest:
        say(one_line(rest))


def _show_together(verdicts: Sequence[Verdict]) -> None:
    rows = [cells.summary(verdict) | {"time": _time(verdict)} for verdict in verdicts]
    say_table(*cells.table(rows), numbers=("commit", "time"))
    for verdict in verdicts:
        if verdict.items is not None:
            say(f"\n{one_line(verdict.name)}: {cells.tally(verdict)}")
        if verdict.items:
            rows = cells.changed_items(verdict, verdict.items)
            say_table(*cells.table(rows), numbers=("base", "amount", "change"))


def _time(verdict: Verdict) -> str:
    return f"{verdict.trial.seconds:.2f} s"
