"""The columns and the size of a table in the overlay."""

import enum
import re
from collections.abc import Callable
from dataclasses import replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.base import reachable
from kapso_cost.estimators.interface import Name, Plan, Statement, Traits
from kapso_cost.estimators.sql.overlay.entries import (
    Changed,
    Contents,
    Created,
    FromOtherFile,
    Query,
    Stored,
)
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning import stand_ins
from kapso_cost.estimators.sql.planning.fragments import Fragment, with_recursion_on_top
from kapso_cost.estimators.sql.planning.memo import Memo, remembered
from kapso_cost.estimators.sql.planning.stand_ins import Columns
from kapso_cost.estimators.sql.reading.creates import with_names
from kapso_cost.estimators.sql.reading.names import column_name, end_of_name, quoted
from kapso_cost.estimators.sql.reading.tokens import (
    Sql,
    Token,
    compose,
    find,
    items,
    outline,
    word_at,
)

_MADE_UP = "<made-up rows>"
_COLUMN_WORDS = 12  # the tokens of one made-up column
_REPEATS = 2  # a column has few values if each occurs more often than this, on average
_FEW_ROWS = 100  # in a smaller table, repeats cannot make a join dear
_FAR_DEARER = 3  # a factor. A smaller one may be noise from subtracting two plans.


class Purpose(enum.Enum):
    """What a statement is rewritten for."""

    PLAN = enum.auto()  # to plan, with tables as stand-ins
    INLINE = enum.auto()  # to plan, with tables as their definitions
    UNFILTERED = enum.auto()  # to plan, where a table demands a filter that we cannot give
    RUN = enum.auto()  # to answer a macro's query, with tables as their definitions
    COLUMNS = enum.auto()  # to learn its columns


class Tables:
    """Asks the warehouse about the overlay's tables. `expand` writes the overlay into a query."""

    def __init__(self, session: Session, expand: Callable[[Query, Purpose], Fragment]) -> None:
        self.session, self.expand = session, expand
        self.memo, self._traits = Memo(), session.traits
        self._made_up: list[tuple[Columns, float | None, Contents | None]] = []

    @remembered
    def columns(self, contents: Contents) -> Columns:
        match contents:
            case FromOtherFile():
                return self.columns(contents.contents)
            case Stored(name):
                if not (stored := self.session.describe(name)):
                    raise CannotPriceError(f"{name[-1]} does not exist")
                return stored.columns
            case Created():
                if contents.declared:
                    return contents.declared
                fragment = self.expand(contents.query, Purpose.COLUMNS)
                statement = self.statement(fragment, contents.query.text.scope.setup)
                return dict(self.session.columns(statement))
            case Changed():
                before = self.columns(contents.before)
                return {new: kind for _, new, kind in columns_after(contents, before)}

    @remembered
    def rows(self, contents: Contents) -> float:
        match contents:
            case FromOtherFile():
                return self.rows(contents.contents)
            case Stored():
                return self.plan_of_stored(contents.name).rows
            case Created():
                return 0 if contents.is_empty else self.plan(contents.query).rows
            case Changed():
                rows = contents.listed_rows or 0.0
                if contents.added and contents.listed_rows is None:
                    rows = self.plan(contents.added).rows
                before = self.rows(contents.before)
                return max(rows, before) if contents.replaces else rows + before

    @remembered
    def plan(self, query: Query) -> Plan:
        fragment = self.expand(query, Purpose.PLAN)
        plan = self.session.plan(self.statement(fragment, query.text.scope.setup))
        return self.with_spread(query, fragment, plan)

    def with_spread(self, query: Query, fragment: Fragment, plan: Plan) -> Plan:
        """A join's plan on stand-ins or, if that is far dearer, through their definitions.

        A stand-in has the right size, but only a definition shows the planner the values.
        """
        if not (self._traits.estimates_rows and fragment.is_changed and fragment.has_join):
            return plan
        setup = query.text.scope.setup
        try:
            through = self.expand(query, Purpose.INLINE)
            if not through.built:
                return plan
            other = self.session.plan(self.statement(through, setup))
            building = self.cost_of_building(through, setup)
        except CannotPriceError:
            return plan
        figure = round(other.figure - building + through.extra - fragment.extra, 2)
        return replace(other, figure=figure) if figure > _FAR_DEARER * plan.figure else plan

    def cost_of_building(self, fragment: Fragment, setup: tuple[str, ...]) -> float:
        """The work of the tables' definitions inside a fragment, which their own items pay for."""
        return sum(self.session.plan(self.statement(each, setup)).figure for each in fragment.built)

    def plan_of_stored(self, name: Name, growth: float = 1) -> Plan:
        sql = compose("SELECT * FROM {}", quoted(name, self._traits))
        factors = {name: growth} if growth != 1 else {}
        return self.session.plan(self.session.statement(sql, (), factors))

    def rows_of(self, columns: Columns, rows: float | None, contents: Contents | None) -> Sql:
        """Made-up rows, as one token until `statement` writes them out. None is no rows at all."""
        if rows is not None and not self._traits.estimates_rows:
            return stand_ins.one_row(columns, self._traits)
        self._made_up.append((columns, rows, contents))
        return (Token(str(len(self._made_up) - 1), _MADE_UP),)

    def made_up_words(self, sql: Sql) -> int:
        """How much longer `sql` will be, once its made-up rows are written out."""
        tables = (self._made_up[int(token.text)] for token in sql if token.word == _MADE_UP)
        return _COLUMN_WORDS * sum(len(columns) for columns, *_ in tables)

    def narrowed(self, sql: Sql, read: frozenset[str] | None) -> Sql:
        """Made-up rows with only the columns that are read, since wide ones are slow to plan."""
        if read is None or [token.word for token in sql[:2]] != [_MADE_UP]:
            return sql
        columns, rows, contents = self._made_up[int(sql[0].text)]
        names = [name for name in columns if name.lower() in read] or list(columns)[:1]
        return self.rows_of({name: columns[name] for name in names}, rows, contents)

    def statement(self, fragment: Fragment, setup: tuple[str, ...]) -> Statement:
        """A fragment as a statement. Rows are made up only now, when their keys are known."""
        tokens: list[Token] = []
        for token in fragment.sql:
            if token.word == _MADE_UP:
                columns, rows, contents = self._made_up[int(token.text)]
                if rows is None:
                    tokens += stand_ins.no_rows(columns, self._traits)
                    continue
                few: dict[str, float] = {}
                for key in (key for key in columns if key.lower() in fragment.keys):
                    count = self._values(contents, key, rows)
                    few |= {key: count} if count * _REPEATS < rows else {}
                tokens += stand_ins.made_up(columns, rows, few, self._traits)
            else:
                tokens.append(token)
        sql = tuple(tokens)
        sql = sql if self._traits.nests_recursion else with_recursion_on_top(sql, self._traits)
        return self.session.statement(sql, (*setup, *fragment.preamble), fragment.growth)

    def _values(self, contents: Contents | None, column: str, rows: float) -> float:
        if contents and rows >= _FEW_ROWS:
            return self._distinct(contents, column)
        return rows

    @remembered
    def _distinct(self, contents: Contents, column: str) -> float:
        """How many values a column has, at most. The planner is asked for its groups."""
        listed = compose("DISTINCT {}", quoted(column, self._traits))
        try:
            match contents:
                case FromOtherFile():
                    return self._distinct(contents.contents, column)
                case Created(is_empty=False):
                    fragment = self.expand(contents.query, Purpose.PLAN)
                    if copied := self._distinct_in_sources(fragment, column):
                        return min(copied, self.rows(contents))
                    rows = _ungrouped(fragment.sql, column, self._traits)
                    sql = compose("SELECT {} FROM ( {} ) AS grouped", listed, rows)
                    fragment = replace(fragment, sql=sql, keys=fragment.keys | {column.lower()})
                    statement = self.statement(fragment, contents.query.text.scope.setup)
                    return self.session.plan(statement).rows
                case Changed(added=Query() as added, listed_rows=None) if contents.verb == "INSERT":
                    names = contents.into or list(self.columns(contents.before))
                    quotes = tuple(quoted(each, self._traits) for each in names)
                    text = replace(added.text, sql=with_names(added.text.sql, quotes, self._traits))
                    new = self._distinct(Created(Query(text, added.version)), column)
                    return max(new, self._distinct(contents.before, column))
                case Changed():
                    after = columns_after(contents, self.columns(contents.before))
                    old = next((old for old, new, _ in after if new == column), "")
                    if old and self.rows(contents.before):
                        count = self._distinct(contents.before, old)
                        return count + (contents.listed_rows or 0)
        except CannotPriceError:  # as for a type that has no equality
            pass
        return self.rows(contents)

    def _distinct_in_sources(self, fragment: Fragment, column: str) -> float:
        """The values of a column that is only copied from made-up rows, or else 0.

        The planner knows no more of those than we told it, so it need not be asked.
        """
        names = reachable(
            [column.lower()], lambda name: (s for a, s in fragment.aliases if a == name)
        )
        if "" in names:
            return 0
        counts, unique = [0.0], 0.0
        for token in (token for token in fragment.sql if token.word == _MADE_UP):
            columns, rows, contents = self._made_up[int(token.text)]
            for name in (name for name in columns if name.lower() in names):
                counts.append(self._values(contents, name, rows or 0))
                unique += rows if rows and counts[-1] * _REPEATS >= rows else 0
        # Ids are taken to stay apart in a union, and values that repeat to be the same ones.
        return max(*counts, unique * any(token.word == "UNION" for token in fragment.sql))


def _ungrouped(query: Sql, column: str, traits: Traits) -> Sql:
    """A query with the same values in one column, and no grouping to hide their statistics."""
    start, source = find(query, "SELECT") + 1, find(query, "FROM")
    is_distinct = word_at(query, start) == "DISTINCT"
    is_grouped = is_distinct or find(query, "GROUP BY") < len(query)
    if not is_grouped or find(query, "UNION", "INTERSECT", "EXCEPT") < len(query):
        return query
    rows = query[source : find(query, "GROUP BY", "HAVING", "QUALIFY", "ORDER BY", "LIMIT")]
    for item in items(query[start + is_distinct : source]):
        is_plain = re.fullmatch(r'(AS )?[\w"]*', outline(item[end_of_name(item, 0) :]))
        if outline(item) == "*" or (is_plain and column_name(item[-1], traits) == column):
            return compose("{} {} {}", query[:start], item, rows)
    return query


def columns_after(change: Changed, before: Columns) -> list[tuple[str, str, str]]:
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
