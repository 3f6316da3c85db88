"""The notes of several estimates, each said once with the items that it covers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kapso_cost.compare.items import breakdown_of, notes_of
from kapso_cost.compare.outcome import Outcome, Side

# Notes that differ only in which table is read, and in its size, are one caveat.
_TABLE = re.compile(r"^It reads [^\s,]+")
_SIZE = re.compile(r"(?<=at its estimated size), [\d,]+ rows.*")


@dataclass(frozen=True)
class Caveat:
    text: str
    items: Sequence[str]
    refs: Sequence[str]  # empty if every ref that is not a base has it


def caveats(comparisons: Sequence[Outcome]) -> list[Caveat]:
    """The merged notes: first on a whole estimate, then on edited items, then by item count."""
    found: dict[str, list[tuple[str, str, str]]] = {}
    edited = {name for comparison in comparisons for name in comparison._causes}
    for comparison in comparisons:
        for ref, item, text in _relevant(comparison):
            general = _SIZE.sub(".", _TABLE.sub("It reads a changed table", text)) if item else text
            found.setdefault(general, []).append((ref, item, text))
    heads = {comparison.head.name for comparison in comparisons if comparison.head.estimate}
    merged = []
    for general, notes in found.items():
        refs, items, texts = (list(dict.fromkeys(column)) for column in zip(*notes, strict=True))
        text = texts[0] if len(texts) == 1 else general
        merged.append(Caveat(text, list(filter(None, items)), refs * (not heads <= set(refs))))
    return sorted(merged, key=lambda c: (bool(c.items), not edited >= {*c.items}, -len(c.items)))


def _relevant(comparison: Outcome) -> Iterator[tuple[str, str, str]]:
    """Yield (ref, item, note), except notes that both sides have on an unchanged item."""
    sides = [comparison.head, *filter(None, [comparison.base])]
    notes = [list(_notes(side)) for side in sides]
    shared = set(notes[0]) & set(notes[1]) if comparison.base else set()
    for side, own in zip(sides, notes, strict=True):
        for item, text in own:
            if not item or item in comparison.changes or (item, text) not in shared:
                yield side.name, item, text


def _notes(side: Side) -> Iterator[tuple[str, str]]:
    """A note that starts with an item's name and a colon is about that item."""
    items = breakdown_of(side.estimate) or {}
    for note in (side.estimate and notes_of(side.estimate)) or ():
        item, _, text = note.partition(": ")
        yield (item, text) if text and item in items else ("", note)
