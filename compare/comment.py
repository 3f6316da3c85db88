"""Comparisons as the comment that a reviewer sees on a pull request.

Text from users goes in code spans. GitHub looks for mentions, issue numbers and emoji after it
has read any backslashes, so escaping does not stop them.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from kapso_cost.compare import cells, proofs
from kapso_cost.compare.caveats import Caveat, caveats
from kapso_cost.compare.cells import NUMBER_COLUMNS, READER
from kapso_cost.compare.gates import Breach
from kapso_cost.compare.items import monthly_total
from kapso_cost.compare.outcome import Outcome
from kapso_cost.contract.errors import EstimatorError
from kapso_cost.contract.proof import Proof
from kapso_cost.contract.text import clip, count, one_line

# GitHub takes 65,536 characters, and a workflow may add some of its own.
_MOST_BYTES = 64_000
_UNFOLDED_ITEMS = 15
_NAMED_FINDINGS = 3
_NAMED_ITEMS = 20  # of one caveat
_WORD = r"[^\W\d_]+(?:['-][^\W\d_]+)*"
_NUMBER = r"[-+]?\d{1,6}(?:[.,]\d{1,9})*(?:e[-+]\d+)?[%MBT]?"
_HARMLESS = re.compile(rf"-|\(?(?:{_WORD}|{_NUMBER})\)?[,.;:]?")
_CODE_COLUMNS = ("ref", "item", "was", "metadata")


def comment(comparisons: Sequence[Outcome]) -> str:
    """Markdown that fits in a comment. If it would not, every list is shortened alike."""
    most = 2000
    while True:
        text = "\n\n".join(filter(None, _blocks(comparisons, most)))
        if len(text.encode()) <= _MOST_BYTES or most == 1:
            return text
        most = most * 3 // 4


def _blocks(comparisons: Sequence[Outcome], most: int) -> Iterator[str]:
    worst = sorted(comparisons, key=_severity, reverse=True)
    for comparison in comparisons:
        if comparison.proof:
            yield from _proof(comparison.proof, most)
            if not comparison.total:  # the cap stopped the pricing
                return
        elif comparison._is_verified:
            yield "**Not verified.** Pricing or building failed: see the log."
            return
    yield _headline(worst)
    kept = set(map(id, worst[:most]))
    shown = [comparison for comparison in comparisons if id(comparison) in kept]
    if len(comparisons) == 1 and worst[0].items is not None:
        yield from (*_changed_items(worst[0], most), _footer(worst[0]))
    else:
        yield from (_table(cells.summaries(shown)), _left_out(len(comparisons) - most, "ref"))
        for comparison in shown:
            if comparison.items is not None:
                yield f"{_name(comparison.head.name)}: {cells.tally(comparison)}."
                yield from _changed_items(comparison, most)
    if len(sides := cells.sides(comparisons)) == 1:
        rows, rest = cells.dearest_items(sides[0])
        yield from (_table(rows), _prose(rest))
    yield from itertools.islice(_missing_submodules(comparisons), most)
    if notes := caveats(comparisons):
        lines = "\n".join(_caveat(caveat, most) for caveat in notes[:most])
        yield _details(count(len(notes), "note"), lines)
        yield _left_out(len(notes) - most, "note")


def _footer(comparison: Outcome) -> str:
    head, base = comparison.head, comparison.base
    assert head.estimate
    assert base
    commit = f" at {_code(head.commit[:10])}" if head.commit else ""
    refs = f"{_name(head.name)}{commit}, against {_name(base.name)}"
    basis = _prose(clip(head.estimate.basis, cells.WIDTH).rstrip("."))
    return f"{refs}: {cells.tally(comparison)}. Basis: {basis}."


def _caveat(caveat: Caveat, most: int) -> str:
    refs = f"On {cells.some(caveat.refs, _name)}: " if caveat.refs else ""
    items = f"{cells.some(caveat.items, _name, min(most, _NAMED_ITEMS))}: " if caveat.items else ""
    return f"- {refs}{items}{_prose(clip(caveat.text, 1000))}"


def _missing_submodules(comparisons: Sequence[Outcome]) -> Iterator[str]:
    """Notes on missing submodules, which a terminal shows as warnings instead."""
    for side in cells.sides(comparisons):
        for path in side._missing_submodules:
            note = f"The submodule {path} is not on this machine, so nothing in it is priced."
            yield f"- Note on {_name(side.name)}: {_prose(clip(note, 1000))}"


def _proof(proof: Proof, most: int) -> Iterator[str]:
    yield f"**{proofs.title(proof)}** {_prose(proofs.summary(proof))}"
    items = proofs.worst_first(proof)[:most]
    for item in items:
        if item.reason:
            rows = "".join(f"\n  - {_code(line)}" for line in item.sample)
            yield f"- {_name(item.name)}: {_prose(clip(item.reason, 1000))}.{rows}"
    yield from _folded([proofs.row(proof, item) for item in items])
    yield _left_out(len(proof.items) - most, "item")
    yield "\n".join(f"- Note: {_prose(clip(note, 1000))}" for note in proof.notes[:most])
    yield _left_out(len(proof.notes) - most, "note")
    yield _prose(proofs.footer(proof))


def _severity(comparison: Outcome) -> tuple[bool, bool, bool]:
    """A sort key in the order of the exit codes. A base that failed is not the ref's fault."""
    error = comparison.head.error
    is_unchecked = bool(error) or comparison._lacks_breakdown
    return isinstance(error, EstimatorError), is_unchecked, _is_refused(comparison)


def _is_refused(comparison: Outcome) -> bool:
    return bool(comparison._breaches) and not comparison._lacks_breakdown


def _headline(worst_first: Sequence[Outcome]) -> str:
    """The first line: the verdict, the reasons for it, and the total."""
    findings = [sentence for comparison in worst_first for sentence in _findings(comparison)]
    if len(findings) > _NAMED_FINDINGS + 1:
        more = len(findings) - _NAMED_FINDINGS
        findings[_NAMED_FINDINGS:] = [f"There are {more:,} more findings."]
    worst = worst_first[0]
    if _is_refused(worst):
        title = "Over the cost limit." if worst._is_over else "Over the cost limit, and approved."
    elif findings:
        title = "The cost could not be checked."
    else:
        title = "Cost estimate." if worst._gates.is_empty else "Within the cost limits."
    if len(worst_first) == 1 and (lead := cells.lead(worst, _name, _prose)):
        return " ".join([f"**{title}**", lead, *findings])
    total = _total(worst) if len(worst_first) == 1 else f"{len(worst_first):,} refs are below."
    return " ".join([f"**{title}**", *findings, total]).rstrip()


def _findings(comparison: Outcome) -> Iterator[str]:
    for side in filter(None, (comparison.head, comparison.base)):
        if side.error:
            yield f"{_name(side.name)} could not be priced: see the log."
    if comparison._lacks_breakdown:
        yield f"`--max-item-increase` has no breakdown to check at {_name(comparison.head.name)}."
    for breach in comparison._breaches:
        culprit = _culprit(comparison, breach)
        yield f"{culprit} is over `{breach.flag} {breach.limit}`{_others(breach)}"


def _culprit(comparison: Outcome, breach: Breach) -> str:
    if breach.items:
        month = comparison._month if breach.limit.is_percent else None
        item = (month or comparison._run).items[breach.items[0]]
        rise = cells.change(comparison.head, item, " a month" * bool(month))
        return f"{_name(breach.items[0])}, at {_prose(rise)},"
    return _name(comparison.head.name)


def _others(breach: Breach) -> str:
    others = len(breach.items) - 1
    return f", as {'is' if others == 1 else 'are'} {others:,} more." if others > 0 else "."


def _total(comparison: Outcome) -> str:
    head, total = comparison.head, comparison.total
    if not head.estimate:
        return ""
    sentence = f"The total is {cells.cost(head, head.estimate.amount)}"
    if (month := monthly_total(head.estimate)) is not None:
        sentence = f"A month costs {cells.cost(head, month)}. {sentence} a run"
    if total:
        sentence += f", {cells.change(head, total) if total.rise else 'unchanged'}"
    return f"{_prose(sentence)}."


def _changed_items(comparison: Outcome, most: int) -> Iterator[str]:
    """Tables of the `most` changes that matter most: those over a limit, then the largest."""
    items = comparison._shown.items
    listed = [name for cause, readers in comparison._causes.items() for name in (cause, *readers)]
    over = {name for breach in comparison._breaches for name in breach.items}
    ranked = sorted(
        filter(items.__contains__, listed), key=lambda n: (n not in over, -abs(items[n].rise))
    )
    yield _table(cells.changed_items(comparison, set(ranked[: min(most, _UNFOLDED_ITEMS)])))
    if rest := set(ranked[_UNFOLDED_ITEMS:most]):
        rows = cells.changed_items(comparison, rest)
        yield _details(count(len(rest), "more item"), _table(rows))
    yield _left_out(len(ranked) - most, "item")


def _folded(rows: Sequence[cells.Row]) -> Iterator[str]:
    """A table of the first rows, and one of the rest that a reader can open."""
    yield _table(rows[:_UNFOLDED_ITEMS])
    if rest := rows[_UNFOLDED_ITEMS:]:
        yield _details(count(len(rest), "more item"), _table(rest))


def _details(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _table(rows: Sequence[cells.Row]) -> str:
    clipped = [{name: clip(text, 2 * cells.WIDTH) for name, text in row.items()} for row in rows]
    return _markdown_table(*cells.table(clipped)) if rows else ""


def _name(text: str) -> str:
    return _code(clip(text, cells.WIDTH))


def _left_out(number: int, noun: str) -> str:
    return f"{count(number, noun)} left out: `--json` has all." if number > 0 else ""


def _code(text: str) -> str:
    """Text as a code span, on one line."""
    text = one_line(text) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _prose(text: str) -> str:
    """Text on one line, with all but plain words and numbers in code spans."""
    return " ".join(map(_word, one_line(text).split()))


def _word(word: str) -> str:
    if _HARMLESS.fullmatch(word):
        return word
    return _code(word[:-1]) + word[-1] if word[1:].endswith(tuple(",.;:")) else _code(word)


def _markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["--:" if name in NUMBER_COLUMNS else "---" for name in header]
    lines = [header, rule, *(map(_cell, header, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(column: str, text: str) -> str:
    mark = READER * text.startswith(READER)
    text = text.removeprefix(mark)
    marked = mark + (_code(text) if text and column in _CODE_COLUMNS else _prose(text))
    # A bar ends a cell even in a code span, unless an odd number of backslashes leads it.
    return re.sub(r"(\\*)\|", r"\1\1\\|", marked)
