"""What a statement reads in the place of a table in the overlay. `rewriting` has the chart."""

import itertools
from dataclasses import replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Name, Relation
from kapso_cost.estimators.sql.overlay.entries import (
    LOST_INDEX,
    Changed,
    Contents,
    FromOtherFile,
    Stored,
    Table,
    alterations,
    first_state,
    history,
    queries_of,
)
from kapso_cost.estimators.sql.planning import stand_ins
from kapso_cost.estimators.sql.planning.definitions import Definitions
from kapso_cost.estimators.sql.planning.fragments import Fragment
from kapso_cost.estimators.sql.planning.memo import remembered
from kapso_cost.estimators.sql.planning.tables import Purpose, Tables
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.tokens import compose, verbatim

_NO_SPREAD = "the spread of its values is not known"
_UNNOTICED_GROWTH = 1.01
# A definition past these limits is not opened, so that a long chain takes linear time.
_MOST_STATES = 8
_DEEPEST = 12
_LONGEST = 2_000  # tokens


class _UnpricedInput(CannotPriceError):
    cause = ""  # the first error, however many tables lie between


def unseen_rows(name: Name, table: Table) -> list[str]:
    """A note, if a file that neither creates the table nor is this reader adds rows to it."""
    contents = table.contents
    start = contents.start if isinstance(contents, Changed) else contents
    if not isinstance(start, FromOtherFile) or not start.filled_by:
        return []
    own = itertools.takewhile(lambda state: state is not next(history(start)), history(contents))
    if len(start.filled_by) == 1 and any(queries_of(own)):
        return []
    return [f"Another file fills {name[-1]}, and those rows are left out, so it may cost far more."]


class Substitutes:
    def __init__(self, tables: Tables, definitions: Definitions) -> None:
        self._tables, self._definitions, self.memo = tables, definitions, tables.memo
        self._session, self._traits = tables.session, tables.session.traits

    @remembered
    def read(self, name: Name, table: Table, purpose: Purpose) -> Fragment:
        stored = None if table.is_temporary else self._session.describe(name)
        stored = None if stored and stored.kind == "view" else stored
        try:
            if purpose is Purpose.COLUMNS:
                columns = self._tables.columns(table.contents)
                return Fragment(self._tables.rows_of(columns, None, None))
            if purpose is Purpose.RUN:
                return self._definitions.query(name, table.contents, purpose)
            if self._traits.estimates_rows and purpose is Purpose.INLINE:
                return self._opened(name, table)
            if self._traits.estimates_rows:
                return self._stand_in(name, table, stored)
            return self._unsized(name, table, stored, purpose)
        except CannotPriceError as error:
            if stored and purpose is not Purpose.RUN:  # so that its readers' own faults still show
                return Fragment(notes=(f"It reads {name[-1]} as it is stored: {error.message}",))
            cause = error.cause if isinstance(error, _UnpricedInput) else error.message
            problem = _UnpricedInput(f"it reads {name[-1]}, which cannot be priced: {cause}")
            problem.cause = cause
            raise problem from None

    def _opened(self, name: Name, table: Table) -> Fragment:
        """A table's definition, to show the planner its values, or its stand-in if that is long."""
        stand_in = self.read(name, table, Purpose.PLAN)
        states = list(itertools.islice(history(table.contents), _MOST_STATES + 1))
        is_long = (
            len(states) > _MOST_STATES
            or sum(len(q.text.sql) for q in queries_of(states)) > _LONGEST
        )
        if table.was or not stand_in.notes or not self._tables.rows(table.contents):
            return stand_in
        # A definition that is built on this stand-in would show no values either.
        stand_in = replace(stand_in, depth=_DEEPEST + 1)
        if is_long:
            return stand_in
        fragment = self._definitions.query(name, table.contents, Purpose.INLINE)
        if fragment.depth > _DEEPEST or len(fragment.sql) > _LONGEST:
            return stand_in
        sql = compose(f"SELECT * FROM ( {{}} ) AS {stand_ins.OPENED}", fragment.sql)
        fragment = replace(fragment, sql=sql, extra=0, built=())
        return replace(fragment, built=(fragment,))

    def _stand_in(self, name: Name, table: Table, stored: Relation | None) -> Fragment:
        """For an engine that counts rows: the stored table, scaled, or else made-up rows."""
        columns = self._tables.columns(table.contents)
        rows = self._tables.rows(table.contents)
        held = self._tables.rows(Stored(name)) if stored else 0
        is_kept = first_state(table.contents) == Stored(name)
        if stored and isinstance(table.contents, FromOtherFile) and not rows:
            rows = held  # another file only declares it, and who fills it is not known
        elif table.was and held:
            rows = self._expected(table.was, held, rows, is_kept)
        is_as_stored = is_kept and rows <= held * _UNNOTICED_GROWTH
        note = f"It reads {name[-1]} at its estimated size, {rows:,.0f} rows"
        fragment = Fragment(notes=(f"{note}." if table.was else f"{note}; {_NO_SPREAD}.",))
        if not stored or held <= 1 or not self._can_grow(name):
            if is_as_stored and stored and columns == stored.columns:
                return Fragment()
            return replace(fragment, sql=self._tables.rows_of(columns, rows, table.contents))
        fragment = replace(fragment, growth={name: max(rows, 1) / held})
        if not stand_ins.has_same_columns(stored.columns, columns):
            table_name = quoted(name, self._traits)
            sql = stand_ins.from_stored(table_name, stored.columns, columns, self._traits)
            fragment = replace(fragment, sql=sql)
        elif is_as_stored:
            fragment = replace(fragment, notes=())
        return self._with_layout(name, table, stored, fragment)

    def _expected(self, was: Table, held: float, new: float, is_kept: bool) -> float:
        """A table that is only added to grows by what the new query adds beyond the old one."""
        try:
            old = self._tables.rows(was.contents)
        except CannotPriceError:  # the old query no longer plans
            return max(held, new)
        if is_kept:  # `new` starts from the stored rows, even where `old` was a plan's guess
            return held + max(new - max(old, held), 0)
        return stand_ins.expected_rows(held, old, new)

    def _unsized(
        self, name: Name, table: Table, stored: Relation | None, purpose: Purpose
    ) -> Fragment:
        """For an engine that counts no rows: the stored table if usable, or else the definition."""
        is_kept = first_state(table.contents) == Stored(name)
        has_new_columns = any(change.new_columns for change in alterations(table.contents))
        if not stored or purpose is Purpose.INLINE or (is_kept and has_new_columns):
            fragment = self._definitions.query(name, table.contents, purpose)
            return fragment.noting(
                f"It reads {name[-1]} through its query, and is charged for that again: "
                "this engine cannot estimate the table's size."
            )
        fragment = Fragment()
        if not is_kept or table.was:
            why = "which may change: this engine cannot estimate the new one"
            fragment = fragment.noting(f"It reads {name[-1]} at its stored size, {why}.")
        elif extra := self._cost_of_added(table.contents):
            note = f"It reads {name[-1]}, and is charged for the query that adds to it too."
            fragment = Fragment(notes=(note,), extra=extra)
        return self._with_layout(name, table, stored, fragment)

    def _with_layout(
        self, name: Name, table: Table, stored: Relation, fragment: Fragment
    ) -> Fragment:
        """Allow for a table's new layout, which no engine plans for: unpruned, or with a note."""
        is_kept = first_state(table.contents) == Stored(name)
        if is_kept and LOST_INDEX not in table.layout:
            return fragment
        if isinstance(table.contents, FromOtherFile) and not table.layout and not fragment.notes:
            return fragment
        words = {word for each in table.layout for word in each.split()}
        is_lost = any(column.upper() not in words for column in stored.layout)
        if is_lost or (table.was and table.was.layout - table.layout):
            rows = fragment.sql or compose("SELECT * FROM {}", quoted(name, self._traits))
            if stored.required_filter:
                rows = compose("{} WHERE {}", rows, verbatim(stored.required_filter))
            note = f"{name[-1]} loses an index, partition or cluster, so it is read unpruned."
            sql = compose(f"{{}} {self._traits.unpruned}", rows)
            return replace(fragment, sql=sql).noting(note)
        if table.was and table.layout - table.was.layout:
            return fragment.noting(f"The new layout of {name[-1]} may make this cheaper.")
        return fragment

    def _can_grow(self, name: Name) -> bool:
        """Whether a table can be scaled. Plans name the partitions, so their parent cannot be."""
        return bool(self._traits.row_id) and (
            self._tables.plan_of_stored(name, 2).rows > self._tables.plan_of_stored(name).rows
        )

    @remembered
    def _cost_of_added(self, contents: Contents) -> float:
        if not isinstance(contents, Changed):
            return 0
        added = contents.added if contents.listed_rows is None else None
        own = self._tables.plan(added).figure if added else 0
        return own + self._cost_of_added(contents.before)
