"""Which items a change reaches, and which of those cannot be settled by running them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kapso_cost.contract.proof import Status
from kapso_cost.estimators.sql.overlay import Query
from kapso_cost.estimators.values import Name
from kapso_cost.estimators.verifying.project import Effect, ItemAtRef, Sides


@dataclass(frozen=True)
class Pair:
    """One result of an item at both refs. It has no `base` if it is new."""

    key: Name | int
    base: Query | None
    ours: Query


@dataclass(frozen=True)
class Reached:
    """An item, with the results to run, and its status if they are all found to be the same."""

    name: str
    status: Status
    reason: str = ""
    pairs: Sequence[Pair] = ()
    builds: frozenset[Name | int] = frozenset()


def label(key: Name | int) -> str:
    return f"query {key}" if isinstance(key, int) else key[-1]


class Pairing:
    def __init__(self, sides: Sides) -> None:
        self._definitions, self._base, self._ours = sides.definitions, sides.base, sides.ours
        self._built = {key for item in sides.base.items.values() for key in item.results}

    def reached(self) -> Iterator[Reached]:
        for name in sorted({*self._base.items, *self._ours.items}):
            old, new = self._base.items.get(name), self._ours.items.get(name)
            if new is None:
                yield Reached(name, "differs", "it is deleted")
            elif problem := new.problem or (old and old.problem):
                yield Reached(name, "unverifiable", problem)
            elif old is None:
                yield self._new(name, new)
            elif found := self._changed(name, old, new):
                yield found

    def _new(self, name: str, item: ItemAtRef) -> Reached:
        pairs = [Pair(key, None, query) for key, query in item.results.items()]
        for effect in item.effects:
            if effect.touches != frozenset() and not self._touches_only_new(effect):
                reason = f"it is new, and {effect.what} has an effect that is not compared"
                return Reached(name, "unverifiable", reason, pairs, frozenset(item.results))
        return Reached(name, "new", "", pairs, frozenset(item.results))

    def _changed(self, name: str, old: ItemAtRef, new: ItemAtRef) -> Reached | None:
        for key in old.results:
            if key not in new.results:
                return Reached(name, "differs", f"it no longer gives {label(key)}")
        for key in new.results:
            if key not in old.results and isinstance(key, int):
                return Reached(name, "differs", f"it now gives {label(key)} too")
        pairs = [
            Pair(key, old.results.get(key), query)
            for key, query in new.results.items()
            if key not in old.results or self._digest(old.results[key]) != self._digest(query)
        ]
        doubts = self._unlike_effects(old, new)
        if pairs:
            doubts = itertools.chain(doubts, old.doubts, new.doubts, *map(self._doubts, pairs))
        if doubt := next(doubts, None):
            return Reached(name, "unverifiable", doubt)
        return Reached(name, "same", "", pairs, frozenset(new.results)) if pairs else None

    def _unlike_effects(self, old: ItemAtRef, new: ItemAtRef) -> Iterator[str]:
        ours = [e for e in new.effects if e in old.effects or not self._touches_only_new(e)]
        for before, after in itertools.zip_longest(old.effects, ours):
            if before == after:
                continue
            if before and after and before.words == after.words:
                yield f"{after.what} reads what has changed, and its effect is not compared"
            elif after and (after not in old.effects or not before or before in ours):
                yield f"{after.what} is not as at the base, and its effect is not compared"
            else:
                yield f"at the base, {before.what} has an effect that is now gone"

    def _touches_only_new(self, effect: Effect) -> bool:
        describe = self._definitions.session.describe
        names = effect.touches or ()
        return bool(names) and not any(name in self._built or describe(name) for name in names)

    def _doubts(self, pair: Pair) -> Iterator[str]:
        if pair.base is None:
            return
        if pair.base.text.place.setup != pair.ours.text.place.setup:
            yield "its settings have changed, and both refs can only be compared under one"
        for query, project in ((pair.base, self._base), (pair.ours, self._ours)):
            lineage = self._definitions.trace(query)
            yield from sorted(lineage.doubts)
            read = sorted(lineage.names & project.doubts.keys())
            yield from (project.doubts[name] for name in read)
            if len(lineage.settings) > 1:
                yield "it reads what was defined under other settings"
        before, after = (self._definitions.trace(query) for query in (pair.base, pair.ours))
        for name in sorted((after.stored - before.stored) & self._built):
            yield f"it now reads the rows that an earlier run left in {name[-1]}"
        for name, _ in sorted(before.copies ^ after.copies):
            yield f"the materialized view {name[-1]} holds an old copy of what this run builds"

    def _digest(self, query: Query) -> str:
        return self._definitions.trace(query).digest
