"""A table in the overlay, as the query that gives its rows."""

from dataclasses import replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.sql.overlay.entries import Borrowed, Changed, Contents, Created, Stored
from kapso_cost.estimators.sql.planning.fragments import Piece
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

    def nested(self, name: Name, piece: Piece, purpose: Purpose, setup: tuple[str, ...]) -> Piece:
        """A definition, ready to stand inside another. One that has grown too large is cut off."""
        if purpose is Purpose.RUN:
            if piece.depth >= DEEPEST_TO_RUN or len(piece.sql) > LONGEST_TO_RUN:
                limits = f"{DEEPEST_TO_RUN} deep or {LONGEST_TO_RUN:,} words long"
                raise CannotPriceError(f"the definitions under {name[-1]} are over {limits}")
        elif piece.depth >= DEEPEST or len(piece.sql) > LONGEST:
            return self.whole(piece, purpose, setup, None)
        return replace(piece, depth=piece.depth + 1)

    def is_crowded(self, piece: Piece, times: int) -> bool:
        """Whether a view over new tables is too long to be written out so many times."""
        if times == 1:
            return False
        made_up = self._tables.made_up_words(piece.sql)
        return (
            bool(made_up or piece.built) and times * (len(piece.sql) + made_up) > _LONGEST_REPEATED
        )

    def whole(
        self, piece: Piece, purpose: Purpose, setup: tuple[str, ...], contents: Contents | None
    ) -> Piece:
        """Made-up rows in the place of a definition, whose work is charged beside them."""
        statement = self._tables.statement(piece, setup)
        columns = dict(self._session.columns(statement))
        if purpose is Purpose.EMPTY:
            return Piece(self._tables.rows_of(columns, None, None), is_changed=True)
        plan = self._session.plan(statement)
        note = "Its definitions nest so deep, or repeat so often, that some are priced unfiltered."
        sql = self._tables.rows_of(columns, plan.rows, contents)
        extra = piece.extra + max(plan.figure - self._tables.cost_of_building(piece, setup), 0)
        return Piece(sql, (note, *plan.notes), extra=extra, is_changed=True)

    @remembered
    def query(self, name: Name, contents: Contents, purpose: Purpose) -> Piece:
        """A query for a table's rows."""
        match contents:
            case Borrowed():
                return self.query(name, contents.contents, purpose)
            case Stored():
                return Piece(compose("SELECT * FROM {}", quoted(contents.name, self._traits)))
            case Created():
                piece = self._tables.expand(contents.query, purpose)
                if contents.is_empty and not contents.declared:
                    piece = replace(
                        piece, sql=compose("SELECT * FROM ( {} ) AS t LIMIT 0", piece.sql)
                    )
                return self.nested(name, piece, purpose, contents.query.text.place.setup)
            case Changed():
                piece = self._changed(name, contents, purpose)
                if not contents.is_exact:
                    doubt = f"an earlier {contents.verb} changes {name[-1]}"
                    piece = piece.beside([Piece(doubts=(doubt,))])
                return self.nested(name, piece, purpose, ())

    def _changed(self, name: Name, change: Changed, purpose: Purpose) -> Piece:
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
        shows_values = purpose is Purpose.THROUGH and self._traits.estimates_rows
        listed = (
            quoted(n, self._traits)
            if shows_values and n in filled
            else self._cast(n * (n in filled), n, kind)
            for n, kind in columns.items()
        )
        sql = compose("SELECT {} FROM ( {} ) AS added", joined(",", listed), rows)
        doubts = (f"{name[-1]} may have defaults",) if len(filled) < len(columns) else ()
        is_all = isinstance(change.before, Created) and change.before.is_empty
        if shows_values:
            held = self._tables.rows(change.before)
            is_all = held <= _NEGLIGIBLE * self._tables.rows(change)
        if is_all:
            return Piece(sql, doubts=doubts).beside([added])
        sql = compose("( {} ) UNION ALL ( {} )", before.sql, sql)
        return Piece(sql, doubts=doubts).beside([before, added])

    def _cast(self, old: str, new: str, kind: str) -> Sql:
        source = quoted(old, self._traits) if old else compose("NULL")
        return compose("CAST ( {} AS {} ) AS {}", source, verbatim(kind), quoted(new, self._traits))
