"""One ref's files or models, as far as they can be compared. A source makes these."""

import fnmatch
import posixpath
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kapso_cost.contract.text import clip
from kapso_cost.estimators.sql.names import quoted
from kapso_cost.estimators.sql.overlay import Created, Moment, Query, Table, Text, View
from kapso_cost.estimators.sql.tokens import compose
from kapso_cost.estimators.values import Name
from kapso_cost.estimators.verifying.lineage import DefiningRewriter


@dataclass(frozen=True)
class Effect:
    """Something that an item does beside giving rows. It must be the same at both refs."""

    words: Hashable
    inputs: tuple[str, ...] = ()  # the digests of what it reads
    what: str = field(default="", compare=False)  # for a message
    # It is harmless if it touches only these relations and all are new, or if it touches none
    # and its item is new. None stands for an effect whose reach is not known.
    touches: frozenset[Name] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ItemAtRef:
    """`results` has each relation that it builds by name, and each bare query by number."""

    results: Mapping[Name | int, Query] = field(default_factory=dict)
    effects: Sequence[Effect] = ()
    doubts: Sequence[str] = ()  # why running its results may not give their real rows
    problem: str = ""  # why it cannot even be told whether it has changed


@dataclass(frozen=True)
class ProjectAtRef:
    """`doubts` says why the definition of a relation may not give its real rows."""

    items: Mapping[str, ItemAtRef] = field(default_factory=dict)
    doubts: Mapping[Name, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Sides:
    """What a source gives. `spent` is what reading the refs has cost, in the estimate's unit."""

    definitions: DefiningRewriter
    base: ProjectAtRef
    ours: ProjectAtRef
    spent: float = 0


def result_of(name: Name, moment: Moment) -> Query:
    """The query for all the rows of a relation in the overlay."""
    entry = moment.get(name)
    if isinstance(entry, View):
        return Query(entry.text, entry.moment or moment)
    contents = entry.contents if isinstance(entry, Table) else None
    if isinstance(contents, Created) and not contents.is_empty:
        return contents.query
    whole = compose("SELECT * FROM {}", quoted(name, moment.overlay.session.traits))
    return Query(Text(whole), moment)


def named_by(strings: Iterable[str], paths: Sequence[str]) -> list[str]:
    """Those of `paths` that a string may name. An engine would read the caller's copy."""
    names = [posixpath.basename(each) for each in strings if re.search(r"[/.]", each)]
    return [p for p in paths if any(fnmatch.fnmatch(posixpath.basename(p), n) for n in names)]


def noting_others(paths: Iterable[str]) -> list[str]:
    unseen = ", ".join(paths)
    note = f"Other files have changed too, and nothing is shown about them: {clip(unseen, 500)}."
    return [note] if unseen else []
