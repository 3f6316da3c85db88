"""A table in the overlay, as the query that gives its rows."""

from dataclasses import replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.sql.overlay.entries import (
    Changed,
    Contents,
    Created,
    FromOtherFile,
    Stored,
)
from kapso_cost.estimators.sql.planning.fragments import Fragment
from kapso_cost.estimators.sql.planning.memo import remembered
from kapso_cost.estimators.sql.planning.tables import Purpose, Tables, columns_after
from kapso_cost.estimators.sql.reading.creates import with_names
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.tokens import Sql, compose, joined, verbatim

DEEPEST = 30  # definitions inside one another. Engines misjudge, or refuse, far deeper ones.
LONGEST = 50_000  # tokens of one definition
_LONGEST_REPEATED = 10_000  # tokens of one view, with all its copies in a query
LONGEST_TO_RUN = 500_000
DEEPEST_TO_RUN = 200
_NEGLIGIBLE = 0.1  # a share of a table's rows


class Definitions:
    def __init__(self, tables: Tables) -> None:
        self._tables, self.memo = tables, tables.memo
        self._session, self._traits = tables.session, tables.session.traits

    def nested(
        self, name: Name, fragment: Fragment, purpose: Purpose, setup: tuple[str, ...]
    ) -> Fragment:
        """A definition to inline in another, or made-up rows if it is too deep or too long."""
        if purpose is Purpose.RUN:
            if fragment.depth >= DEEPEST_TO_RUN or len(fragment.sql) > LONGEST_TO_RUN:
                limits = f"{DEEPEST_TO_RUN} deep or {LONGEST_TO_RUN:,} words long"
                raise CannotPriceError(f"the definitions under {name[-1]} are over {limits}")
        elif fragment.depth >= DEEPEST or len(fragment.sql) > LONGEST:
            return self.whole(fragment, purpose, setup, None)
        return replace(fragment, depth=fragment.depth + 1)

    def is_too_long_to_repeat(self, fragment: Fragment, times: int) -> bool:
        """Whether a view over new tables is too long to be written out so many times."""
        if times == 1:
            return False
        made_up = self._tables.made_up_words(fragment.sql)
        return (
            bool(made_up or fragment.built)
            and times * (len(fragment.sql) + made_up) > _LONGEST_REPEATED
        )

    def whole(
        self,
        fragment: Fragment,
        purpose: Purpose,
        setup: tuple[str, ...],
        contents: Contents | None,
    ) -> Fragment:
        """Replace a definition by made-up rows, and add its own price to `extra`."""
        statement = self._tables.statement(fragment, setup)
        columns = dict(self._session.columns(statement))
        if purpose is Purpose.COLUMNS:
            return Fragment(self._tables.rows_of(columns, None, None), is_changed=True)
        plan = self._session.plan(statement)
        note = "Its definitions nest so deep, or repeat so often, that some are priced unfiltered."
        sql = self._tables.rows_of(columns, plan.rows, contents)
        extra = fragment.extra + max(
            plan.figure - self._tables.cost_of_building(fragment, setup), 0
        )
        return Fragment(sql, (note, *plan.notes), extra=extra, is_changed=True)

    @remembered
    def query(self, name: Name, contents: Contents, purpose: Purpose) -> Fragment:
        """A query for a table's rows."""
        match contents:
            case FromOtherFile():
                return self.query(name, contents.contents, purpose)
            case Stored():
                return Fragment(compose("SELECT * FROM {}", quoted(contents.name, self._traits)))
            case Created():
                fragment = self._tables.expand(contents.query, purpose)
                if contents.is_empty and not contents.declared:
                    fragment = replace(
                        fragment, sql=compose("SELECT * FROM ( {} ) AS t LIMIT 0", fragment.sql)
                    )
                return self.nested(name, fragment, purpose, contents.query.text.scope.setup)
            case Changed():
                fragment = self._changed(name, contents, purpose)
                if not contents.is_exact:
                    caveat = f"an earlier {contents.verb} changes {name[-1]}"
                    fragment = fragment.beside([Fragment(caveats=(caveat,))])
                return self.nested(name, fragment, purpose, ())

    def _changed(self, name: Name, change: Changed, purpose: Purpose) -> Fragment:
        before = self.query(name, change.before, purpose)
        if change.new_columns or change.old_columns:
            after = columns_after(change, self._tables.columns(change.before))
            listed = (self._cast(old, new, kind) for old, new, kind in after)
            sql = compose("SELECT {} FROM ( {} ) AS altered", joined(",", listed), before.sql)
            return replace(before, sql=sql)
        if not change.added:
            return before
        added = self._tables.expand(change.added, purpose)
        if change.verb != "INSERT":  # whose query has other columns than the table
            extra = 0 if purpose is Purpose.RUN else self._tables.plan(change.added).figure
            return replace(before, extra=before.extra + extra)
        columns = self._tables.columns(change.before)
        known = {column.lower(): column for column in columns}
        filled = [known.get(each.lower(), each) for each in change.into] or list(columns)
        rows = with_names(added.sql, tuple(quoted(n, self._traits) for n in filled), self._traits)
        # A cast hides a column's statistics from the planner, and so does a union.
        shows_values = purpose is Purpose.INLINE and self._traits.estimates_rows
        listed = (
            quoted(n, self._traits)
            if shows_values and n in filled
            else self._cast(n * (n in filled), n, kind)
            for n, kind in columns.items()
        )
        sql = compose("SELECT {} FROM ( {} ) AS added", joined(",", listed), rows)
        caveats = (f"{name[-1]} may have defaults",) if len(filled) < len(columns) else ()
        is_all = isinstance(change.before, Created) and change.before.is_empty
        if shows_values:
            held = self._tables.rows(change.before)
            is_all = held <= _NEGLIGIBLE * self._tables.rows(change)
        if is_all:
            return Fragment(sql, caveats=caveats).beside([added])
        sql = compose("( {} ) UNION ALL ( {} )", before.sql, sql)
        return Fragment(sql, caveats=caveats).beside([before, added])

    def _cast(self, old: str, new: str, kind: str) -> Sql:
        source = quoted(old, self._traits) if old else compose("NULL")
        return compose("CAST ( {} AS {} ) AS {}", source, verbatim(kind), quoted(new, self._traits))
