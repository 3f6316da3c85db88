"""Which items a change reaches, which others must be built with them, and what all that reads."""

import collections
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.proof import rules
from kapso_cost.estimators.proof.items import Item, Project, Refs, walk
from kapso_cost.estimators.proof.reading import MOST_VIEWS
from kapso_cost.estimators.proof.thinning import Clues
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.reading.tokens import outline

# With one of these, a new row of an input can change or remove an old row of the result.
_CHANGES_OLD_ROWS = re.compile(
    r"\b(GROUP BY|OVER|DISTINCT|LIMIT|EXCEPT|(LEFT|RIGHT|FULL|ANTI|ASOF)( OUTER)? JOIN"
    r"|NOT (EXISTS|IN) \( SELECT|(SUM|COUNT|AVG|MIN|MAX) \()"
)


@dataclass(frozen=True)
class Change:
    refs: Refs
    session: Session
    is_append_only: bool

    @property
    def projects(self) -> tuple[Project, Project]:
        return self.refs.base, self.refs.head

    def pair(self, key: str) -> tuple[Item | None, Item | None]:
        return self.refs.base.items.get(key), self.refs.head.items.get(key)

    def versions(self, key: str) -> list[Item]:
        return [item for item in self.pair(key) if item]

    @functools.cached_property
    def changed(self) -> set[str]:
        """The items that are new or deleted, send other statements, or read other items."""
        base, head = self.projects
        return {
            key
            for key in {*base.items, *head.items}
            if key not in base.items
            or key not in head.items
            or base.items[key].words != head.items[key].words
            or set(base.parents[key]) != set(head.parents[key])
        }

    @functools.cached_property
    def reached(self) -> list[str]:
        """The changed items and all below them. Those of the head come first, in its order."""
        base, head = self.projects
        found = self.changed.union(base.below(self.changed), head.below(self.changed))
        return [key for key in {**head.items, **base.items} if key in found]

    @functools.cached_property
    def timed(self) -> set[str]:
        """The changed items, and the readers whose cost may change with them."""
        timed = set(self.changed)
        moved = {key for key in self.changed if rules.is_laid_out_anew(*self.pair(key))}
        for key in self.reached:
            if any(moved.intersection(project.parents.get(key, ())) for project in self.projects):
                timed.add(key)
            if key in timed and any(item.is_view for item in self.versions(key)):
                moved.add(key)
        return timed

    @functools.cached_property
    def buildable(self) -> set[str]:
        """The items that a trial builds if it needs them. It reads any other as it is stored."""
        found = set(self.reached)
        for key in self.changed:
            found |= self._up_to_common_tables(key)
            found |= self._changing_above(key) if self._takes_only_new_rows(key) else set()
        above = walk(found, self._parents)
        stale = {key for key in above if any(item.is_stale for item in self.versions(key))}
        found |= stale | (above & walk(stale, self._children))
        made = {name for key in found for item in self.versions(key) for name in item.creates}
        fillers = (k for k in self._parents if any(i.writes & made for i in self.versions(k)))
        return found.union(fillers)

    def with_what_they_need(self, keys: set[str]) -> set[str]:
        return keys | (walk(keys, self._parents) & self.buildable)

    @functools.cached_property
    def made(self) -> set[Name]:
        """The tables a trial starts without: all it builds, unless the base reads one first."""
        base = self.refs.base
        early = {
            name
            for key in self.buildable & base.items.keys()
            for name in base.items[key].reads
            if not any(name in base.items[parent].writes for parent in base.parents[key])
        }
        items = (item for key in self.buildable for item in self.versions(key))
        return {name for item in items for name in item.creates} - early

    @functools.cached_property
    def keepers(self) -> set[str]:
        """The buildable items whose rows last from one run to the next, at either ref."""
        return {key for key in self.buildable if any(item.keeps for item in self.versions(key))}

    @functools.cached_property
    def on_stored_rows(self) -> set[str]:
        """Those that the trial on stored tables builds again."""
        stored = {
            key
            for key in self.keepers
            if any(self.session.describe(n) for item in self.versions(key) for n in item.keeps)
        }
        return stored | walk(stored, self._children)

    @functools.cached_property
    def priced_as(self) -> dict[str, str]:
        """Each item itself. But a view over too many others to plan takes the price of a parent."""
        counts, priced = dict[str, int](), dict[str, str]()
        for key in {**self.refs.head.items, **self.refs.base.items}:
            views = sorted(each for each in self._parents[key] if counts.get(each))
            counts[key] = self._is_view(key) * (1 + sum(counts[each] for each in views))
            priced[key] = (
                priced[max(views, key=counts.__getitem__)] if counts[key] > MOST_VIEWS else key
            )
        return priced

    def inputs(self, keys: set[str]) -> list[Name]:
        """The stored tables that building these items reads."""
        found: set[Name] = set()
        seen, pending = set(keys), list(self.with_what_they_need(keys))
        while pending:
            key = pending.pop()
            found.update(name for item in self.versions(key) for name in item.reads)
            views = {each for each in self._parents[key] if self._is_view(each)} - seen
            seen |= views
            pending += views
        stored = ((name, self.session.describe(name)) for name in sorted(found - self.made))
        return [name for name, relation in stored if relation and relation.kind != "view"]

    def clues(self) -> Clues:
        base, head = self.projects
        needed = self.changed | walk(self.changed, self._parents)
        items = [item for key in sorted(needed) for item in self.versions(key)]
        compared = {word for item in items if item.keeps for word in item.compared}
        growing = set(filter(self._takes_only_new_rows, self.changed))
        return Clues(
            inputs=self.inputs(self.changed),
            in_order=set(self.inputs(growing)),
            declared={**base.times, **head.times},
            compared=_with_their_sources(compared, items),
            mentioned={token.text.strip('"`').lower() for item in items for token in item.tokens},
            extremes={each for key in self.changed for each in self._lost_extremes(key)},
        )

    @functools.cached_property
    def needs_both_earlier_runs(self) -> bool:
        """Whether the harshest earlier run would be too little, for some item, by itself."""
        keepers = self.keepers & self.with_what_they_need(self.changed)
        return bool(keepers) or any(self.unread.values())

    @functools.cached_property
    def collated_anew(self) -> set[str]:
        """The readers of an item whose collations have changed, which no type shows."""
        keys = [key for key in self.changed if rules.collates_otherwise(*self.pair(key))]
        return set(self.refs.head.below(keys))

    @functools.cached_property
    def unread(self) -> dict[str, set[Name]]:
        """For each changed item, the tables that it rests on only at the base."""

        def sources(project: Project, key: str) -> set[Name]:
            return {
                name for each in [key, *project.above([key])] for name in project.items[each].reads
            }

        base, head = self.projects
        kept = (key for key in self.changed if all(self.pair(key)))
        return {key: sources(base, key) - sources(head, key) for key in kept}

    @functools.cached_property
    def _parents(self) -> dict[str, set[str]]:
        """At either ref."""
        return _merged(project.parents for project in self.projects)

    @functools.cached_property
    def _children(self) -> dict[str, set[str]]:
        return _merged(project.children for project in self.projects)

    def _is_view(self, key: str) -> bool:
        return all(item.is_view for item in self.versions(key))

    def _takes_only_new_rows(self, key: str) -> bool:
        return self.is_append_only and any(item.keeps for item in self.versions(key))

    def _up_to_common_tables(self, key: str) -> set[str]:
        """The items between what only one ref reads, and the nearest table behind another read.

        Two tables that are thinned apart no longer agree. So a model that now reads a sibling's
        totals needs that sibling built from the same thinned rows.
        """
        old, new = self.pair(key)
        if not (old and new):
            return set()
        reads = [self._tables_under(item.reads) for item in (old, new)]
        found: set[str] = set()
        for one, other in itertools.product(reads[0] ^ reads[1], reads[0] | reads[1]):
            ours, theirs = self._behind(one), self._behind(other)
            if one != other:
                apart = (ours | theirs) - (common := ours & theirs)
                makers = {maker for name in apart for maker in self._makers.get(name, ())}
                found |= {each for each in makers if common & self._behind_item(each)}
        return found

    def _tables_under(self, names: frozenset[Name]) -> set[Name]:
        """Those names, with each view replaced by what it reads."""
        found = list(names)
        for name in found:
            for key in filter(self._is_view, self._makers.get(name, ())):
                found += {read for item in self.versions(key) for read in item.reads} - set(found)
        return {n for n in found if not any(map(self._is_view, self._makers.get(n, ())))}

    def _behind(self, name: Name) -> set[Name]:
        """A table, and every table that it is built from."""
        return {name}.union(*map(self._behind_item, self._makers.get(name, ())))

    def _behind_item(self, key: str) -> set[Name]:
        if key not in self._sources:
            items = (
                item for each in {key, *walk([key], self._parents)} for item in self.versions(each)
            )
            self._sources[key] = {name for item in items for name in item.reads}
        return self._sources[key]

    @functools.cached_property
    def _sources(self) -> dict[str, set[Name]]:
        return {}

    @functools.cached_property
    def _makers(self) -> dict[Name, set[str]]:
        makers = collections.defaultdict(set)
        for key, item in itertools.chain(*(project.items.items() for project in self.projects)):
            for name in item.creates:
                makers[name].add(key)
        return dict(makers)

    def _changing_above(self, key: str) -> set[str]:
        """The tables above an item whose old rows may change though the sources only grow."""
        above = walk([key], self._parents)
        changing = {
            each
            for each in above
            for item in self.versions(each)
            if item.keeps or _CHANGES_OLD_ROWS.search(outline(item.tokens))
        }
        return changing | (above & walk(changing, self._children))

    def _lost_extremes(self, key: str) -> Iterator[tuple[str, str]]:
        old, new = self.pair(key)
        if old and new:
            yield from _extremes(old) - _extremes(new)


def _merged(graphs: Iterator[dict[str, list[str]]]) -> dict[str, set[str]]:
    merged = collections.defaultdict(set)
    for graph in graphs:
        for key, others in graph.items():
            merged[key].update(others)
    return dict(merged)


def _extremes(item: Item) -> collections.Counter[tuple[str, str]]:
    text = " ".join(token.text.strip('"`').lower() for token in item.tokens)
    return collections.Counter(re.findall(r"\b(min|max) \( (?:\w+ \. )*(\w+) \)", text))


def _with_their_sources(columns: set[str], items: list[Item]) -> set[str]:
    """Those columns, and the ones that an item renames or casts to one of them."""
    text = " ".join(token.text.strip('"`').lower() for item in items for token in item.tokens)
    renames = re.findall(r"(\w+)(?: :: \w+| as \w+ \)| \))? as (\w+) (?=,|from )", text)
    sources = collections.defaultdict(set)
    for source, alias in renames:
        sources[alias].add(source)
    return columns | walk(columns, sources)
