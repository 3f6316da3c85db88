"""One ref's files or dbt nodes, as far as a proof needs to know them."""

import collections
import contextlib
import fnmatch
import functools
import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.proof import ItemProof
from kapso_cost.estimators.base import reachable
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.proof.building import Build
from kapso_cost.estimators.proof.reading import Stage, clocks_in, stored_view
from kapso_cost.estimators.sql.overlay.entries import Entry, Overlay, View, reads_of
from kapso_cost.estimators.sql.overlay.script import Script
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.overlay.state import Work
from kapso_cost.estimators.sql.planning.items import price_work, total
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.sql.reading.kinds import Kind
from kapso_cost.estimators.sql.reading.routines import Routines
from kapso_cost.estimators.sql.reading.tokens import STRING, Sql

BY_THE_CLOCK = "the clock"
_PICKS_ROWS = re.compile(r"MAX \( (?:\w+ \. )*\w+|NOT (?:IN|EXISTS)|'\d[^']*'|\b\d+\b")
NOTHING: frozenset[Name] = frozenset()


@dataclass(frozen=True, eq=False, kw_only=True)
class Item:
    """`run` sends its statements to a build. The rest comes from following them with no build."""

    name: str
    path: str
    files: frozenset[str]  # its own, and those of its macros
    run: Callable[[Build], None]
    words: Hashable  # all that it sends. An item is unchanged if these are.
    statements: Sequence[tuple[Kind, Sql]] = ()  # of a first run
    work: Sequence[Work] = ()
    settings: Sequence[Sql] = ()  # that a hook has made for every item
    routines: Routines | None = None  # that other items define
    reads: frozenset[Name] = NOTHING
    writes: frozenset[Name] = NOTHING
    creates: frozenset[Name] = NOTHING  # those of `writes` that a first run makes from nothing
    keeps: frozenset[Name] = NOTHING  # those whose rows last from one run to the next
    filters: frozenset[str] = frozenset()  # what decides which rows a later run takes in
    compared: frozenset[str] = frozenset()  # the words by which it may do so
    asks_for_values: bool = False  # whether a macro may write the answer of a query into it
    is_view: bool = False
    is_check: bool = False  # a test or a hook, which is listed only if something is wrong
    is_stale: bool = False  # whether the warehouse may lack what it would build
    problem: str = ""  # why it could not be followed

    @functools.cached_property
    def tokens(self) -> Sql:
        return tuple(token for _, sql in self.statements for token in sql)

    def as_changed(self) -> "Item":
        """The same item, with words that no other has."""
        return replace(self, words=object())

    def new_build(self, stage: Stage, before: Mapping[Name, Entry]) -> Build:
        """A build with the settings and the functions that this item's session starts with."""
        build = Build(stage, before, self.routines.copy() if self.routines else None)
        for setting in self.settings:
            with contextlib.suppress(CannotPriceError):  # then the item has a problem
                build.follow_one(setting)
        build.steps.clear()
        return build

    def price(self, rewriter: Rewriter) -> float:
        """The engine's figure for a first run, or for one read of a view."""
        return total(price_work(rewriter, work, counts_writing=True).figure for work in self.work)


@dataclass(frozen=True)
class Project:
    """`items` are in the order of a run. `times` has the declared time column of some tables."""

    items: Mapping[str, Item] = field(default_factory=dict)
    times: Mapping[Name, str] = field(default_factory=dict)

    @functools.cached_property
    def parents(self) -> dict[str, list[str]]:
        """For each item, the last ones before it that write what it reads."""
        writer: dict[Name, str] = {}
        parents = {}
        for key, item in self.items.items():
            used = sorted(item.reads | (item.writes - item.creates))
            parents[key] = list(dict.fromkeys(writer[name] for name in used if name in writer))
            writer |= dict.fromkeys(item.writes, key)
        return parents

    @functools.cached_property
    def children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {key: [] for key in self.items}
        for key, parents in self.parents.items():
            for parent in parents:
                children[parent].append(key)
        return children

    def above(self, keys: Iterable[str]) -> list[str]:
        """All that these items rest on, in the order of a run."""
        return self._in_order(walk(keys, self.parents))

    def below(self, keys: Iterable[str]) -> list[str]:
        return self._in_order(walk(keys, self.children))

    def _in_order(self, keys: set[str]) -> list[str]:
        return [key for key in self.items if key in keys]


@dataclass(frozen=True)
class Refs:
    """What a source gives. An item has one key at both refs, even if it was renamed."""

    base: Project
    head: Project
    doubts: Mapping[str, str] = field(default_factory=dict)  # by key: what building cannot show
    unbuilt: Sequence[tuple[str, ItemProof]] = ()  # verdicts that need no build, after their paths
    other_files: Sequence[str] = ()  # that have changed, and are listed if no item covers them


def walk(keys: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    """What can be reached from `keys` in one step or more."""
    first = (other for key in keys for other in edges.get(key, ()))
    return set(reachable(first, lambda key: edges.get(key, ())))


def work_and_reads(script: Script, start: int) -> tuple[list[Work], frozenset[Name]]:
    """A followed script's work, with one read of each view, and what it reads and has not made.

    `start` is the length of the overlay's log before the script.
    """
    overlay = script.overlay
    entries = (overlay.now.get(name) for name in dict.fromkeys(overlay.log[start:]))
    views = [view.query_at(overlay.now) for view in entries if isinstance(view, View)]
    work = [*script.work, *map(Work, views)]
    reads = {
        name
        for query in (each.query for each in work)
        for name in reads_of(query.text, query.version)
        if name not in overlay.log[start : query.version.number] and len(name) == 3
    }
    return work, frozenset(reads)


def through_views(names: Iterable[Name], session: Session, built: set[Name]) -> list[Name]:
    """Those names, and what is under each stored view among them that no item builds."""

    def under(name: Name) -> Iterable[Name]:
        text = None if name in built else stored_view(session, name)
        return reads_of(text, Overlay(session).now) if text else ()

    return reachable(names, under)


def named_by(strings: Iterable[str], paths: Sequence[str]) -> list[str]:
    """Those of `paths` that a string may name. An engine would read the caller's copy."""
    names = [posixpath.basename(each) for each in strings if re.search(r"[/.]", each)]
    return [p for p in paths if any(fnmatch.fnmatch(posixpath.basename(p), n) for n in names)]


def ways_to_pick_rows(sql: Sql) -> collections.Counter[str]:
    """What in a statement may decide which rows it takes for new."""
    words = " ".join(t.text if t.word == STRING else t.text.strip('"`').upper() for t in sql)
    found = _PICKS_ROWS.findall(re.sub(r"\bBY [\d ,]+|\b1 = 1\b", "", words))
    ways = [re.sub(r"\w+ \. ", "", way) for way in found]
    return collections.Counter(ways + [BY_THE_CLOCK for _ in clocks_in(sql)])


def compared_words(text: str) -> frozenset[str]:
    """The last words before each `>`. One of them may be the column of an incremental filter."""
    found = re.findall(r"(?:(\w+)\W+)?(?:(\w+)\W+)?(\w+)\W*?(?:>|\sbetween\s)", text.lower())
    return frozenset(word for words in found for word in words if word)
