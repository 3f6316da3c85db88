"""The columns, the size and the rows of a table in the overlay."""

import enum
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.sql import stand_ins
from kapso_cost.estimators.sql.creates import with_names
from kapso_cost.estimators.sql.names import quoted
from kapso_cost.estimators.sql.overlay import (
    Borrowed,
    Changed,
    Contents,
    Created,
    Query,
    Stored,
    Table,
    history,
)
from kapso_cost.estimators.sql.pieces import Piece
from kapso_cost.estimators.sql.session import Session
from kapso_cost.estimators.sql.stand_ins import Columns
from kapso_cost.estimators.sql.tokens import Sql, Token, compose, joined, verbatim
from kapso_cost.estimators.sql.trampoline import Steps, deeper
from kapso_cost.estimators.values import Name, Plan, Relation, Statement

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

DEEPEST = 30  # definitions inside one another. Engines misjudge, or refuse, far deeper ones.
LONGEST = 50_000  # tokens of one definition
LONGEST_TO_RUN = 500_000
DEEPEST_TO_RUN = 200

_MADE_UP = "<made-up rows>"
_REPEATS = 2  # times, on average, for a column's values to count as few


class Mode(enum.Enum):
    """What a statement is rewritten for."""

    PLAN = enum.auto()
    THROUGH = enum.auto()  # to plan, where a stored table lacks what it reads
    UNFILTERED = enum.auto()  # to plan, where a table demands a filter that we cannot give
    RUN = enum.auto()
    EMPTY = enum.auto()  # to learn its columns


def _once(
    method: Callable[Concatenate["Tables", _Arguments], Steps[_Result]],
) -> Callable[Concatenate["Tables", _Arguments], Steps[_Result]]:
    """Remember the result of some steps, or their refusal."""

    def steps(
        self: "Tables", /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs
    ) -> Steps[_Result]:
        key = (method.__name__, *arguments)
        if key not in self.known:
            try:
                self.known[key] = yield from deeper(method(self, *arguments, **keywords))
            except CannotPriceError as error:
                self.known[key] = error.with_traceback(None)
        if isinstance(self.known[key], CannotPriceError):
            raise CannotPriceError(self.known[key].message)
        result: _Result = self.known[key]
        return result

    return steps


class Tables:
    def __init__(self, session: Session, expand: Callable[[Query, Mode], Steps[Piece]]) -> None:
        self.known: dict[object, Any] = {}
        self._session = session
        self._traits = session.traits
        self._expand = expand
        self._made_up: list[tuple[Columns, float, Contents | None]] = []

    @_once
    def read(self, name: Name, table: Table, mode: Mode) -> Steps[Piece]:
        stored = None if table.is_temporary else self._session.describe(name)
        stored = None if stored and stored.kind == "view" else stored
        try:
            if mode is Mode.EMPTY:
                return Piece(
                    stand_ins.no_rows((yield from self.columns(table.contents)), self._traits)
                )
            if mode is Mode.RUN:
                return (yield from self._defined(name, table.contents, mode))
            if self._traits.estimates_rows:
                return (yield from self._stand_in(name, table, stored))
            return (yield from self._unsized(name, table, stored, mode))
        except CannotPriceError as error:
            if stored and mode is not Mode.RUN:  # so that its readers' own faults still show
                return Piece(notes=(f"It reads {name[-1]} as it is stored: {error.message}",))
            cause = error.message.rpartition("which cannot be priced: ")[2]
            raise CannotPriceError(
                f"it reads {name[-1]}, which cannot be priced: {cause}"
            ) from None

    def statement(self, piece: Piece, setup: tuple[str, ...]) -> Steps[Statement]:
        """Only now is it known which columns of made-up rows are keys."""
        tokens: list[Token] = []
        for token in piece.sql:
            if token.word == _MADE_UP:
                columns, rows, contents = self._made_up[int(token.text)]
                few: dict[str, float] = {}
                for key in (key for key in columns if key.lower() in piece.keys):
                    count = (yield from self._distinct(contents, key)) if contents else rows
                    few |= {key: count} if count * _REPEATS < rows else {}
                tokens += stand_ins.made_up(columns, rows, few, self._traits)
            else:
                tokens.append(token)
        return self._session.statement(tuple(tokens), (*setup, *piece.preamble), piece.growth)

    def nested(self, name: Name, piece: Piece, mode: Mode, setup: tuple[str, ...]) -> Steps[Piece]:
        """A definition, ready to stand inside another. One that has grown too large is cut off."""
        if mode is Mode.RUN:
            if piece.depth >= DEEPEST_TO_RUN or len(piece.sql) > LONGEST_TO_RUN:
                limits = f"{DEEPEST_TO_RUN} deep or {LONGEST_TO_RUN:,} words long"
                raise CannotPriceError(f"the definitions under {name[-1]} are over {limits}")
        elif piece.depth >= DEEPEST or len(piece.sql) > LONGEST:
            statement = yield from self.statement(piece, setup)
            columns = dict(self._session.columns(statement))
            if mode is Mode.EMPTY:
                return Piece(stand_ins.no_rows(columns, self._traits), is_changed=True)
            plan = self._session.plan(statement)
            note = "Its definitions nest so deep that some are priced whole, with no filter."
            sql = self._rows_of(columns, plan.rows, None)
            return Piece(sql, (note, *plan.notes), extra=piece.extra + plan.figure, is_changed=True)
        return replace(piece, depth=piece.depth + 1)

    @_once
    def columns(self, contents: Contents) -> Steps[Columns]:
        match contents:
            case Borrowed():
                return (yield from self.columns(contents.contents))
            case Stored(name):
                if not (stored := self._session.describe(name)):
                    raise CannotPriceError(f"{name[-1]} does not exist")
                return stored.columns
            case Created():
                if contents.declared:
                    return contents.declared
                piece = yield from self._expand(contents.query, Mode.EMPTY)
                statement = yield from self.statement(piece, contents.query.text.place.setup)
                return dict(self._session.columns(statement))
            case Changed():
                before = yield from self.columns(contents.before)
                return {new: kind for _, new, kind in _after(contents, before)}

    def _stand_in(self, name: Name, table: Table, stored: Relation | None) -> Steps[Piece]:
        columns, rows = (
            (yield from self.columns(table.contents)),
            (yield from self._rows(table.contents)),
        )
        held = (yield from self._rows(Stored(name))) if stored else 0
        *_, first = history(table.contents)
        if stored and isinstance(table.contents, Borrowed) and not rows:
            rows = held  # another file only declares it, and who fills it is not known
        elif table.was and held:
            rows = held if first == Stored(name) else (yield from self._expected(table, held, rows))
        piece = Piece(notes=(f"It reads {name[-1]} at its estimated size, {rows:,.0f} rows.",))
        if not stored or held <= 1 or not self._can_grow(name):
            if (
                first == Stored(name)
                and rows <= held * 1.01
                and stored
                and columns == stored.columns
            ):
                return Piece()
            return replace(piece, sql=self._rows_of(columns, rows, table.contents))
        piece = replace(piece, growth={name: max(rows, 1) / held})
        if not stand_ins.has_same_columns(stored.columns, columns):
            table_name = quoted(name, self._traits)
            sql = stand_ins.from_stored(table_name, stored.columns, columns, self._traits)
            piece = replace(piece, sql=sql)
        elif first == Stored(name) and rows <= held * 1.01:
            piece = replace(piece, notes=())
        return self._with_layout(name, table, stored, piece)

    def _expected(self, table: Table, held: float, new: float) -> Steps[float]:
        assert table.was
        try:
            return stand_ins.expected_rows(held, (yield from self._rows(table.was.contents)), new)
        except CannotPriceError:  # the old query no longer plans
            return max(held, new)

    def _unsized(
        self, name: Name, table: Table, stored: Relation | None, mode: Mode
    ) -> Steps[Piece]:
        *changes, first = history(table.contents)
        is_kept = first == Stored(name)
        has_new_columns = any(isinstance(c, Changed) and c.new_columns for c in changes)
        if not stored or mode is Mode.THROUGH or (is_kept and has_new_columns):
            piece: Piece = yield from self._defined(name, table.contents, mode)
            return piece.noting(
                f"It reads {name[-1]} through its query, and is charged for that again: "
                "this engine cannot estimate the table's size."
            )
        piece = Piece()
        if not is_kept or table.was:
            why = "which may change: this engine cannot estimate the new one"
            piece = piece.noting(f"It reads {name[-1]} at its stored size, {why}.")
        elif extra := (yield from self._cost_of_added(table.contents)):
            note = f"It reads {name[-1]}, and is charged for the query that adds to it too."
            piece = Piece(notes=(note,), extra=extra)
        return self._with_layout(name, table, stored, piece)

    def _with_layout(self, name: Name, table: Table, stored: Relation, piece: Piece) -> Piece:
        """No engine plans for a layout that a table does not have yet."""
        if any(state == Stored(name) for state in history(table.contents)):
            return piece
        if isinstance(table.contents, Borrowed) and not table.layout and not piece.notes:
            return piece
        words = {word for each in table.layout for word in each.split()}
        is_lost = any(column.upper() not in words for column in stored.layout)
        if is_lost or (table.was and table.was.layout - table.layout):
            rows = piece.sql or compose("SELECT * FROM {}", quoted(name, self._traits))
            if stored.required_filter:
                rows = compose("{} WHERE {}", rows, verbatim(stored.required_filter))
            note = f"{name[-1]} loses an index, partition or cluster, so it is read unpruned."
            sql = compose(f"{{}} {self._traits.unpruned}", rows)
            return replace(piece, sql=sql).noting(note)
        if table.was and table.layout - table.was.layout:
            return piece.noting(f"The new layout of {name[-1]} may make this cheaper.")
        return piece

    def _rows_of(self, columns: Columns, rows: float, contents: Contents | None) -> Sql:
        if not self._traits.estimates_rows:
            return stand_ins.one_row(columns, self._traits)
        self._made_up.append((columns, rows, contents))
        return (Token(str(len(self._made_up) - 1), _MADE_UP),)

    @_once
    def _rows(self, contents: Contents) -> Steps[float]:
        match contents:
            case Borrowed():
                return (yield from self._rows(contents.contents))
            case Stored():
                return self._plan_of_stored(contents.name).rows
            case Created():
                return 0 if contents.is_empty else (yield from self._plan(contents.query)).rows
            case Changed():
                rows = contents.listed_rows or 0.0
                if contents.added and contents.listed_rows is None:
                    rows = (yield from self._plan(contents.added)).rows
                return rows + (yield from self._rows(contents.before))

    @_once
    def _distinct(self, contents: Contents, column: str) -> Steps[float]:
        """How many values a column has, at most. The planner is asked for its groups."""
        listed = compose("DISTINCT {}", quoted(column, self._traits))
        try:
            match contents:
                case Borrowed():
                    return (yield from self._distinct(contents.contents, column))
                case Created(is_empty=False):
                    piece = yield from self._expand(contents.query, Mode.PLAN)
                    sql = compose("SELECT {} FROM ( {} ) AS grouped", listed, piece.sql)
                    piece = replace(piece, sql=sql, keys=piece.keys | {column.lower()})
                    statement = yield from self.statement(piece, contents.query.text.place.setup)
                    return self._session.plan(statement).rows
                case Changed(added=Query() as added, listed_rows=None) if contents.verb == "INSERT":
                    names = contents.into or list((yield from self.columns(contents.before)))
                    quotes = tuple(quoted(each, self._traits) for each in names)
                    text = replace(added.text, sql=with_names(added.text.sql, quotes, self._traits))
                    new = yield from self._distinct(Created(Query(text, added.moment)), column)
                    return max(new, (yield from self._distinct(contents.before, column)))
        except CannotPriceError:  # as for a type that has no equality
            pass
        return (yield from self._rows(contents))

    @_once
    def _plan(self, query: Query) -> Steps[Plan]:
        piece = yield from self._expand(query, Mode.PLAN)
        return self._session.plan((yield from self.statement(piece, query.text.place.setup)))

    def _plan_of_stored(self, name: Name, growth: float = 1) -> Plan:
        sql = compose("SELECT * FROM {}", quoted(name, self._traits))
        factors = {name: growth} if growth != 1 else {}
        return self._session.plan(self._session.statement(sql, (), factors))

    def _can_grow(self, name: Name) -> bool:
        """A partitioned table cannot, as its plan names only its partitions."""
        return bool(self._traits.row_id) and (
            self._plan_of_stored(name, 2).rows > self._plan_of_stored(name).rows
        )

    @_once
    def _cost_of_added(self, contents: Contents) -> Steps[float]:
        if not isinstance(contents, Changed):
            return 0
        added = contents.added if contents.listed_rows is None else None
        own = (yield from self._plan(added)).figure if added else 0
        return own + (yield from self._cost_of_added(contents.before))

    @_once
    def _defined(self, name: Name, contents: Contents, mode: Mode) -> Steps[Piece]:
        """A query for its rows."""
        match contents:
            case Borrowed():
                piece: Piece = yield from self._defined(name, contents.contents, mode)
                *_, first = history(contents)
                if isinstance(first, Created) and first is contents.contents and first.is_empty:
                    return Piece(doubts=(f"another file only declares {name[-1]}",)).beside([piece])
                return piece
            case Stored():
                return Piece(compose("SELECT * FROM {}", quoted(contents.name, self._traits)))
            case Created():
                piece = yield from self._expand(contents.query, mode)
                if contents.is_empty and not contents.declared:
                    piece = replace(
                        piece, sql=compose("SELECT * FROM ( {} ) AS t LIMIT 0", piece.sql)
                    )
                return (yield from self.nested(name, piece, mode, contents.query.text.place.setup))
            case Changed():
                piece = yield from self._changed(name, contents, mode)
                if not contents.is_exact:
                    doubt = f"an earlier {contents.verb} changes {name[-1]}"
                    piece = piece.beside([Piece(doubts=(doubt,))])
                return (yield from self.nested(name, piece, mode, ()))

    def _changed(self, name: Name, change: Changed, mode: Mode) -> Steps[Piece]:
        before: Piece = yield from self._defined(name, change.before, mode)
        if change.new_columns or change.old_columns:
            after = _after(change, (yield from self.columns(change.before)))
            listed = (self._cast(old, new, kind) for old, new, kind in after)
            sql = compose("SELECT {} FROM ( {} ) AS altered", joined(",", listed), before.sql)
            return replace(before, sql=sql)
        if not change.added:
            return before
        added: Piece = yield from self._expand(change.added, mode)
        if change.verb != "INSERT":  # whose query has other columns than the table
            extra = 0 if mode is Mode.RUN else (yield from self._plan(change.added)).figure
            return replace(before, extra=before.extra + extra)
        columns = yield from self.columns(change.before)
        known = {column.lower(): column for column in columns}
        filled = [known.get(each.lower(), each) for each in change.into] or list(columns)
        rows = with_names(added.sql, tuple(quoted(n, self._traits) for n in filled), self._traits)
        listed = (self._cast(n * (n in filled), n, kind) for n, kind in columns.items())
        sql = compose("SELECT {} FROM ( {} ) AS added", joined(",", listed), rows)
        doubts = (f"{name[-1]} may have defaults",) if len(filled) < len(columns) else ()
        if isinstance(change.before, Created) and change.before.is_empty:
            return Piece(sql, doubts=doubts).beside([added])
        sql = compose("( {} ) UNION ALL ( {} )", before.sql, sql)
        return Piece(sql, doubts=doubts).beside([before, added])

    def _cast(self, old: str, new: str, kind: str) -> Sql:
        source = quoted(old, self._traits) if old else compose("NULL")
        return compose("CAST ( {} AS {} ) AS {}", source, verbatim(kind), quoted(new, self._traits))


def _after(change: Changed, before: Columns) -> list[tuple[str, str, str]]:
    """Each column's old name, if it had one, its new name and its type."""
    renamed = {old.lower(): new for old, new in change.old_columns.items()}
    types = {name.lower(): kind for name, kind in change.new_columns.items()}
    kept = [
        (n, renamed.get(n.lower(), n), types.get(n.lower(), kind)) for n, kind in before.items()
    ]
    known = {new.lower() for _, new, _ in kept}
    added = [
        ("", name, kind) for name, kind in change.new_columns.items() if name.lower() not in known
    ]
    return [column for column in kept if column[1]] + added
