"""All that a query rests on, down to the stored tables."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.sql.overlay import (
    Absent,
    Changed,
    Contents,
    Created,
    Moment,
    Query,
    Table,
    Text,
    View,
    history,
)
from kapso_cost.estimators.sql.parsing import parse
from kapso_cost.estimators.sql.pieces import Piece
from kapso_cost.estimators.sql.rewriting import Rewriter
from kapso_cost.estimators.sql.session import Session
from kapso_cost.estimators.sql.tables import Purpose
from kapso_cost.estimators.sql.trampoline import Steps, deeper, finish
from kapso_cost.estimators.values import Name
from kapso_cost.estimators.verifying.chance import chances_in, is_harmless


@dataclass(frozen=True)
class Lineage:
    """Two queries with one `digest` have the same text, as has all that they read."""

    digest: str
    texts: frozenset[Text] = frozenset()
    names: frozenset[Name] = frozenset()  # of the relations in the overlay
    settings: frozenset[tuple[str, ...]] = frozenset()  # that a text stands under
    doubts: frozenset[str] = frozenset()
    stored: frozenset[Name] = frozenset()  # those of `names` that are read as they are stored
    # The stored materialized views that rest on the overlay, each with the digest of its query.
    copies: frozenset[tuple[Name, str]] = frozenset()


class DefiningRewriter(Rewriter):
    """A rewriter that can trace a query, and that reads some tables as they are stored."""

    def __init__(self, session: Session, is_stored: Callable[[Name], bool] = lambda _: False):
        super().__init__(session)
        self._is_stored = is_stored
        self._traced: dict[tuple[Text, Moment], Lineage | None] = {}
        self._stored_views: dict[Name, View] = {}

    def trace(self, query: Query) -> Lineage:
        with self._lock:
            return finish(self._trace(query.text, query.moment))

    def _read(self, name: Name, moment: Moment, purpose: Purpose) -> Steps[Piece]:
        entry = moment.get(name)
        if isinstance(entry, Table) and not entry.is_temporary and self._is_stored(name):
            return Piece()
        piece: Piece = yield from super()._read(name, moment, purpose)
        if isinstance(entry, Table) and purpose is Purpose.RUN:
            return piece.noting(
                f"It is measured with the query of {name[-1]}, which is not stored."
            )
        return piece

    def _trace(self, text: Text, moment: Moment) -> Steps[Lineage]:
        if (text, moment) not in self._traced:
            self._traced[text, moment] = None
            parsed = parse(text.sql, self.traits)
            reads = []
            for table in parsed.tables if parsed else ():
                name = moment.resolve(table.name, text.place)
                reads.append((yield from deeper(self._trace_name(name, moment))))
            self._traced[text, moment] = _joined(_alone(text), reads)
        return self._traced[text, moment] or _fact("cycle", "a view that it rests on reads itself")

    def _trace_name(self, name: Name, moment: Moment) -> Steps[Lineage]:
        entry = moment.get(name)
        own = replace(_fact((name, type(entry).__name__)), names=frozenset([name]))
        if isinstance(entry, View):
            return _joined(own, [(yield from self._trace(entry.text, entry.moment or moment))])
        if isinstance(entry, Table):
            return _joined(own, (yield from self._trace_contents(entry.contents)))
        if isinstance(entry, Absent):
            return _joined(
                own, [_fact(name, f"it reads {name[-1]}, which is dropped or not yet built")]
            )
        own, stored = replace(own, stored=own.names), self.session.describe(name)
        if not (stored and stored.kind in ("view", "materialized view") and stored.query):
            return own
        try:
            view = self._stored_views.get(name) or self._stored_view(name, stored.query)
        except CannotPriceError:
            return _fact(name, f"the view {name[-1]} cannot be read")
        inner = yield from self._trace(self._stored_views.setdefault(name, view).text, moment)
        if stored.kind != "view":
            if inner.names == inner.stored and not inner.copies:
                return own
            own = replace(own, copies=frozenset([(name, inner.digest)]))
            return _joined(own, [_fact(inner.digest)])
        if not inner.settings - {()}:  # a stored view has none of its own
            inner = replace(inner, settings=frozenset())
        return _joined(own, [inner])

    def _trace_contents(self, contents: Contents) -> Steps[list[Lineage]]:
        parts = []
        for state in history(contents):
            query = None
            if isinstance(state, Created):
                query, facts = state.query, repr((state.is_empty, state.declared))
            elif isinstance(state, Changed):
                query = state.added
                facts = repr((state.verb, state.into, state.new_columns, state.old_columns))
            else:
                facts = repr(state)
            parts.append(_fact(facts))
            if query:
                parts.append((yield from self._trace(query.text, query.moment)))
        return parts


def _alone(text: Text) -> Lineage:
    doubts = list(chances_in(text.sql))
    if text.notes:
        doubts.append("it uses a function or a computed variable of its own, which we only imitate")
    settings = tuple(each for each in text.place.setup if not is_harmless(each))
    facts = [token.text for token in text.sql], text.place, text.preamble
    return replace(_fact(facts, *doubts), texts=frozenset([text]), settings=frozenset([settings]))


def _fact(value: object, *doubts: str) -> Lineage:
    return Lineage(hashlib.sha256(ascii(value).encode()).hexdigest(), doubts=frozenset(doubts))


def _joined(first: Lineage, others: Iterable[Lineage]) -> Lineage:
    parts = [first, *others]
    return Lineage(
        _fact([each.digest for each in parts]).digest,
        first.texts.union(*(each.texts for each in parts)),
        first.names.union(*(each.names for each in parts)),
        first.settings.union(*(each.settings for each in parts)),
        first.doubts.union(*(each.doubts for each in parts)),
        first.stored.union(*(each.stored for each in parts)),
        first.copies.union(*(each.copies for each in parts)),
    )
