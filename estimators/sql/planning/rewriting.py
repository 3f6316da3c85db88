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
    Ambiguous,
    Created,
    Overlay,
    Query,
    Scope,
    Table,
    Text,
    Version,
    View,
    stored_view,
)
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning import stand_ins
from kapso_cost.estimators.sql.planning.definitions import Definitions
from kapso_cost.estimators.sql.planning.fragments import Fragment, spliced
from kapso_cost.estimators.sql.planning.memo import Cycle, remembered
from kapso_cost.estimators.sql.planning.substitutes import Substitutes, unseen_rows
from kapso_cost.estimators.sql.planning.tables import Purpose, Tables
from kapso_cost.estimators.sql.reading.creates import query_in
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.parsing import TableRef, parse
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
    """A cache of one overlay's inlined views. A change to any of `dependencies` clears it."""

    number: int = 0
    fragments: dict[tuple[Name, Purpose], Fragment] = field(default_factory=dict)
    dependencies: set[Name] = field(default_factory=set)


class Rewriter:
    """Writes the overlay into statements, from any thread. It describes and plans, never runs."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.traits = session.traits
        self._tables = Tables(session, self._expand)
        self._definitions = Definitions(self._tables)
        self._substitutes = Substitutes(self._tables, self._definitions)
        self._views: dict[Overlay, _Views] = {}
        self.memo = self._tables.memo
        self._lock = threading.RLock()

    def rewrite(self, query: Query, purpose: Purpose) -> tuple[Statement, Fragment]:
        with self._lock:
            fragment = self._expand(query, purpose, is_inner=False)
            return self._tables.statement(fragment, query.text.scope.setup), fragment

    def with_spread(self, query: Query, fragment: Fragment, plan: Plan) -> Plan:
        """The plan of a rewritten query, corrected for the values that its stand-ins lack."""
        with self._lock:
            return self._tables.with_spread(query, fragment, plan)

    def read(self, name: Name, version: Version, purpose: Purpose) -> Fragment:
        """The SQL to read in the place of a relation. It is empty if the stored one will do."""
        with self._lock:
            return self._read(name, version, purpose)

    def columns(self, name: Name, version: Version) -> stand_ins.Columns | None:
        """A relation's columns as the overlay would leave them. None if it does not exist."""
        entry = version.get(name)
        if isinstance(entry, Table):
            with self._lock:
                return self._tables.columns(entry.contents)
        if isinstance(entry, View):
            statement, _ = self.rewrite(entry.query_at(version), Purpose.COLUMNS)
            return dict(self.session.columns(statement))
        stored = self.session.describe(name) if version.exists(name) else None
        return stored.columns if stored else None

    def _expand(self, query: Query, purpose: Purpose, is_inner: bool = True) -> Fragment:
        """Write the overlay into a query. An inner one gets full names, valid anywhere."""
        text, version = query.text, query.version
        whole = Fragment(text.sql, text.notes, preamble=text.preamble)
        if version.is_blank() and not (
            is_inner or text.scope.path or purpose is Purpose.UNFILTERED
        ):
            return whole
        if not (parsed := parse(text.sql, self.traits)):
            if changed := self._changed_name_in(text.sql, version):
                raise CannotPriceError(f"sqlglot cannot parse it, and {changed} has changed")
            return whole
        if changed := self._changed_name_in(_names_in_strings(text.sql), version):
            raise CannotPriceError(f"{changed} has changed, so name it outside a string")
        inner: list[Fragment] = []
        subqueries: list[tuple[TableRef, Sql]] = []
        names: list[tuple[TableRef, Name]] = []
        times = Counter(table.name for table in parsed.tables)
        read: dict[tuple[Name, Purpose], Fragment] = {}
        for table in parsed.tables:
            name = version.resolve(table.name, text.scope)
            if is_inner:
                self._views_at(version).dependencies.update(
                    [name[-1:], *version.candidates(table.name, text.scope)]
                )
            is_filled = table.is_target and "INSERT" in outline(text.sql[: table.start][-3:])
            is_unread = is_filled or (table.is_target and purpose is Purpose.COLUMNS)
            # Not inlined in a correlated subquery, where its cost would repeat for each row.
            keeps_stand_in = (
                table.may_rerun and purpose is Purpose.INLINE and self.traits.estimates_rows
            )
            how = Purpose.PLAN if keeps_stand_in else purpose
            if not is_unread and (name, how) not in read:
                read[name, how] = self._read_often(name, version, how, times[table.name])
            fragment = Fragment() if is_unread else read[name, how]
            inner.append(fragment)
            if fragment.sql and table.is_target:
                raise CannotPriceError(
                    f"{name[-1]} has changed, so write to it in a statement of its own"
                )
            if fragment.sql:
                subqueries.append((table, self._tables.narrowed(fragment.sql, table.columns)))
            elif self._needs_full_name(table.name, name, text.scope, is_inner):
                names.append((table, name))
        sql = spliced(text.sql, subqueries, names, self.traits)
        whole = replace(whole, sql=sql, keys=parsed.keys, has_join=parsed.has_join)
        stored = filter(None, (self.session.describe(name) for name, _ in read))
        columns = {(column.lower(), "") for each in stored for column in each.columns}
        return replace(whole, aliases=parsed.aliases | columns).beside(inner)

    def _needs_full_name(self, written: Name, name: Name, scope: Scope, is_inner: bool) -> bool:
        if len(written) >= len(name):
            return False
        if is_inner or "." in written[-1]:  # with a dot, it may be a file's name
            return self.session.describe(name) is not None
        return bool(scope.path)

    def _read_often(self, name: Name, version: Version, purpose: Purpose, times: int) -> Fragment:
        fragment, view = self._read(name, version, purpose), version.get(name)
        if isinstance(view, View) and self._definitions.is_too_long_to_repeat(fragment, times):
            return self._as_table(name, view, version, purpose).noting(*fragment.notes)
        return fragment

    @remembered
    def _as_table(self, name: Name, view: View, version: Version, purpose: Purpose) -> Fragment:
        fragment, rows = self._read(name, version, purpose), Created(view.query_at(version))
        return self._definitions.whole(fragment, purpose, view.text.scope.setup, rows)

    def _read(self, name: Name, version: Version, purpose: Purpose) -> Fragment:
        entry = version.get(name)
        if isinstance(entry, Table):
            fragment = self._substitutes.read(name, entry, purpose)
            return replace(fragment, is_changed=True).noting(*unseen_rows(name, entry))
        if isinstance(entry, Ambiguous):
            if not self.session.describe(name):
                raise CannotPriceError(f"{entry.why}, and none is stored")
            return Fragment(notes=(f"{entry.why}, so the stored one is read.",))
        if isinstance(entry, View):
            fragment = self._view(name, version, purpose)
            return replace(fragment, is_changed=True)
        if (stored := self.session.describe(name)) is None:
            return Fragment()
        if stored.kind == "view" and stored.query:
            try:
                fragment = self._view(name, version, purpose)
            except AccessDenied:  # as under one of BigQuery's authorized views
                changed = self._changed_name_in(query_in(stored.query, self.traits), version)
                why = f"{name[-1]} reads tables that this login may not, and {changed} has changed"
                note = f"{why}, so the stored one is read."
                return Fragment(notes=(note,), caveats=(why,)) if changed else Fragment()
            return fragment if fragment.is_changed or fragment.caveats else Fragment()
        if purpose in (Purpose.UNFILTERED, Purpose.COLUMNS) and stored.required_filter:
            rows = quoted(name, self.traits), verbatim(stored.required_filter)
            return Fragment(compose("SELECT * FROM {} WHERE {}", *rows), is_changed=True)
        return Fragment()

    def _view(self, name: Name, version: Version, purpose: Purpose) -> Fragment:
        try:
            known = self._views_at(version).fragments.get((name, purpose))
            return known or self._opened(name, version, purpose)
        except Cycle:
            raise CannotPriceError(f"the view {name[-1]} reads itself") from None

    @remembered
    def _opened(self, name: Name, version: Version, purpose: Purpose) -> Fragment:
        if not isinstance(view := version.get(name), View):
            view = View(stored_view(self.session, name) or Text(()))
        fragment = self._expand(view.query_at(version), purpose)
        if fragment.is_changed or version.get(name):
            fragment = self._definitions.nested(name, fragment, purpose, view.text.scope.setup)
        views = self._views_at(version)
        views.dependencies.add(name)
        views.fragments[name, purpose] = fragment
        return fragment

    def _views_at(self, version: Version) -> _Views:
        views = self._views.setdefault(version.overlay, _Views())
        first, last = sorted([views.number, version.number])
        if not views.dependencies.isdisjoint(version.overlay.log[first:last]):
            views.fragments.clear()
        views.number = version.number
        return views

    def _changed_name_in(self, sql: Sql, version: Version) -> str:
        words = {word.lower() for token in sql for word in re.findall(r"[^\s.'\"`]+", token.text)}
        for name, entry in version.entries() if words else ():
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
