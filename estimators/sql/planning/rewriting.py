"""Rewriting a statement so that the real warehouse can answer it as the overlay would.

    what it reads     to plan it                             to run it
    a view            its query                              its query
    a table           where plans count rows, a stand-in     its definition
                      of its size; elsewhere the stored
                      table, or else its definition

A stored view is opened if the overlay has changed something under it.
"""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import AccessDenied, Name, Plan, Statement
from kapso_cost.estimators.sql.overlay.entries import (
    Created,
    Moment,
    Overlay,
    Place,
    Query,
    Table,
    Text,
    Unsettled,
    View,
    stored_view,
)
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning import stand_ins
from kapso_cost.estimators.sql.planning.definitions import Definitions
from kapso_cost.estimators.sql.planning.fragments import Piece, spliced
from kapso_cost.estimators.sql.planning.memo import Cycle, remembered
from kapso_cost.estimators.sql.planning.substitutes import Readings, unseen_rows
from kapso_cost.estimators.sql.planning.tables import Purpose, Tables
from kapso_cost.estimators.sql.reading.creates import query_in
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.parsing import Mention, parse
from kapso_cost.estimators.sql.reading.tokens import (
    STRING,
    Sql,
    compose,
    outline,
    verbatim,
    word_at,
)

_TAKES_A_NAME = {"QUERY_TABLE", "QUERY", "IDENTIFIER", "TABLE"}


@dataclass
class _Views:
    """One overlay's views as they were last written out, and the names that they rest on."""

    version: int = 0
    pieces: dict[tuple[Name, Purpose], Piece] = field(default_factory=dict)
    rest_on: set[Name] = field(default_factory=set)


class Rewriter:
    """Writes the overlay into statements, from any thread. It describes and plans, never runs."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.traits = session.traits
        self._tables = Tables(session, self._expand)
        self._definitions = Definitions(self._tables)
        self._readings = Readings(self._tables, self._definitions)
        self._views: dict[Overlay, _Views] = {}
        self.memo = self._tables.memo
        self._lock = threading.RLock()

    def rewrite(self, query: Query, purpose: Purpose) -> tuple[Statement, Piece]:
        with self._lock:
            piece = self._expand(query, purpose, is_inner=False)
            return self._tables.statement(piece, query.text.place.setup), piece

    def with_spread(self, query: Query, piece: Piece, plan: Plan) -> Plan:
        """The plan of a rewritten query, corrected for the values that its stand-ins lack."""
        with self._lock:
            return self._tables.with_spread(query, piece, plan)

    def read(self, name: Name, moment: Moment, purpose: Purpose) -> Piece:
        """What takes the place of a full name."""
        with self._lock:
            return self._read(name, moment, purpose)

    def columns(self, name: Name, moment: Moment) -> stand_ins.Columns | None:
        """A relation's columns as the overlay would leave them. None if it does not exist."""
        entry = moment.get(name)
        if isinstance(entry, Table):
            with self._lock:
                return self._tables.columns(entry.contents)
        if isinstance(entry, View):
            statement, _ = self.rewrite(entry.query_at(moment), Purpose.EMPTY)
            return dict(self.session.columns(statement))
        stored = self.session.describe(name) if moment.exists(name) else None
        return stored.columns if stored else None

    def _expand(self, query: Query, purpose: Purpose, is_inner: bool = True) -> Piece:
        """Write the overlay into a query. An inner one gets full names, valid anywhere."""
        text, moment = query.text, query.moment
        whole = Piece(text.sql, text.notes, preamble=text.preamble)
        if moment.is_blank() and not (is_inner or text.place.path or purpose is Purpose.UNFILTERED):
            return whole
        if not (parsed := parse(text.sql, self.traits)):
            if changed := self._changed_name_in(text.sql, moment):
                raise CannotPriceError(f"sqlglot cannot parse it, and {changed} has changed")
            return whole
        if changed := self._changed_name_in(_names_in_strings(text.sql), moment):
            raise CannotPriceError(f"{changed} has changed, so name it outside a string")
        inner: list[Piece] = []
        subqueries: list[tuple[Mention, Sql]] = []
        names: list[tuple[Mention, Name]] = []
        times = Counter(table.name for table in parsed.tables)
        read: dict[tuple[Name, Purpose], Piece] = {}
        for table in parsed.tables:
            name = moment.resolve(table.name, text.place)
            if is_inner:
                self._views_at(moment).rest_on.update(
                    [name[-1:], *moment.candidates(table.name, text.place)]
                )
            is_filled = table.is_target and "INSERT" in outline(text.sql[: table.start][-3:])
            is_unread = is_filled or (table.is_target and purpose is Purpose.EMPTY)
            # A definition there would be charged at each run, and taken away only once.
            stays_shut = (
                table.may_rerun and purpose is Purpose.THROUGH and self.traits.estimates_rows
            )
            how = Purpose.PLAN if stays_shut else purpose
            if not is_unread and (name, how) not in read:
                read[name, how] = self._read_often(name, moment, how, times[table.name])
            piece = Piece() if is_unread else read[name, how]
            inner.append(piece)
            if piece.sql and table.is_target:
                raise CannotPriceError(
                    f"{name[-1]} has changed, so write to it in a statement of its own"
                )
            if piece.sql:
                subqueries.append((table, self._tables.narrowed(piece.sql, table.columns)))
            elif self._needs_full_name(table.name, name, text.place, is_inner):
                names.append((table, name))
        sql = spliced(text.sql, subqueries, names, self.traits)
        whole = replace(whole, sql=sql, keys=parsed.keys, has_join=parsed.has_join)
        stored = filter(None, (self.session.describe(name) for name, _ in read))
        columns = {(column.lower(), "") for each in stored for column in each.columns}
        return replace(whole, aliases=parsed.aliases | columns).beside(inner)

    def _needs_full_name(self, written: Name, name: Name, place: Place, is_inner: bool) -> bool:
        if len(written) >= len(name):
            return False
        if is_inner or "." in written[-1]:  # with a dot, it may be a file's name
            return self.session.describe(name) is not None
        return bool(place.path)

    def _read_often(self, name: Name, moment: Moment, purpose: Purpose, times: int) -> Piece:
        piece, view = self._read(name, moment, purpose), moment.get(name)
        if isinstance(view, View) and self._definitions.is_crowded(piece, times):
            return self._as_table(name, view, moment, purpose).noting(*piece.notes)
        return piece

    @remembered
    def _as_table(self, name: Name, view: View, moment: Moment, purpose: Purpose) -> Piece:
        piece, rows = self._read(name, moment, purpose), Created(view.query_at(moment))
        return self._definitions.whole(piece, purpose, view.text.place.setup, rows)

    def _read(self, name: Name, moment: Moment, purpose: Purpose) -> Piece:
        entry = moment.get(name)
        if isinstance(entry, Table):
            piece = self._readings.read(name, entry, purpose)
            return replace(piece, is_changed=True).noting(*unseen_rows(name, entry))
        if isinstance(entry, Unsettled):
            if not self.session.describe(name):
                raise CannotPriceError(f"{entry.why}, and none is stored")
            return Piece(notes=(f"{entry.why}, so the stored one is read.",))
        if isinstance(entry, View):
            piece = self._view(name, moment, purpose)
            return replace(piece, is_changed=True)
        if (stored := self.session.describe(name)) is None:
            return Piece()
        if stored.kind == "view" and stored.query:
            try:
                piece = self._view(name, moment, purpose)
            except AccessDenied:  # as under one of BigQuery's authorized views
                changed = self._changed_name_in(query_in(stored.query, self.traits), moment)
                why = f"{name[-1]} reads tables that this login may not, and {changed} has changed"
                note = f"{why}, so the stored one is read."
                return Piece(notes=(note,), doubts=(why,)) if changed else Piece()
            return piece if piece.is_changed or piece.doubts else Piece()
        if purpose in (Purpose.UNFILTERED, Purpose.EMPTY) and stored.required_filter:
            rows = quoted(name, self.traits), verbatim(stored.required_filter)
            return Piece(compose("SELECT * FROM {} WHERE {}", *rows), is_changed=True)
        return Piece()

    def _view(self, name: Name, moment: Moment, purpose: Purpose) -> Piece:
        try:
            known = self._views_at(moment).pieces.get((name, purpose))
            return known or self._opened(name, moment, purpose)
        except Cycle:
            raise CannotPriceError(f"the view {name[-1]} reads itself") from None

    @remembered
    def _opened(self, name: Name, moment: Moment, purpose: Purpose) -> Piece:
        if not isinstance(view := moment.get(name), View):
            view = View(stored_view(self.session, name) or Text(()))
        piece = self._expand(view.query_at(moment), purpose)
        if piece.is_changed or moment.get(name):
            piece = self._definitions.nested(name, piece, purpose, view.text.place.setup)
        views = self._views_at(moment)
        views.rest_on.add(name)
        views.pieces[name, purpose] = piece
        return piece

    def _views_at(self, moment: Moment) -> _Views:
        views = self._views.setdefault(moment.overlay, _Views())
        first, last = sorted([views.version, moment.version])
        if not views.rest_on.isdisjoint(moment.overlay.log[first:last]):
            views.pieces.clear()
        views.version = moment.version
        return views

    def _changed_name_in(self, sql: Sql, moment: Moment) -> str:
        words = {word.lower() for token in sql for word in re.findall(r"[^\s.'\"`]+", token.text)}
        for name, entry in moment.entries() if words else ():
            if name[-1].lower() in words and isinstance(entry, Table | View):
                return name[-1]
        return ""


def _names_in_strings(sql: Sql) -> Sql:
    """The arguments of `query_table('t')` and its like, where no subquery can stand."""
    return tuple(
        token
        for at, token in enumerate(sql)
        if token.word == STRING
        and word_at(sql, at - 1) in ("(", "[")
        and {word_at(sql, at - 2), word_at(sql, at - 3)} & _TAKES_A_NAME
    )
