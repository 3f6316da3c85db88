"""Sending an item's own statements to scratch tables, with only the names replaced.

A build never changes a table that it has not made. Its first write to any other goes to a copy. So
a real table is never a target, and what one build leaves can be shared by both refs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Name, Rows, Statement
from kapso_cost.estimators.proof import statements
from kapso_cost.estimators.proof.reading import Reader, Stage
from kapso_cost.estimators.proof.scratch import Columns, Cost, all_of
from kapso_cost.estimators.sql.overlay import changes
from kapso_cost.estimators.sql.overlay.entries import (
    Entry,
    Overlay,
    Stored,
    Table,
    Text,
    View,
    reads_of,
)
from kapso_cost.estimators.sql.overlay.script import Script
from kapso_cost.estimators.sql.overlay.state import COMPUTED
from kapso_cost.estimators.sql.reading.alters import as_alter
from kapso_cost.estimators.sql.reading.creates import (
    Create,
    as_create,
    as_index,
    as_query,
    query_in,
    with_names,
    without_references,
)
from kapso_cost.estimators.sql.reading.kinds import Kind
from kapso_cost.estimators.sql.reading.names import end_of_name
from kapso_cost.estimators.sql.reading.routines import Routines
from kapso_cost.estimators.sql.reading.tokens import Sql, compose, find, joined, render, word_at
from kapso_cost.estimators.sql.reading.writes import Write, as_write, is_query, writes_inside

Step = Callable[["Build"], object]


@dataclass(frozen=True)
class Result:
    """Rows in a scratch table. A bare query's columns have other names there, and its sort keys."""

    table: Name
    columns: Columns
    stored_as: Sequence[str]
    order: tuple[str, ...] = ()  # the direction of each sort key
    keys: Columns = ()  # each one's name in the table, and its type


class Build(Script):
    """A script that really runs. `before` has what earlier items have left."""

    def __init__(
        self, stage: Stage, before: Mapping[Name, Entry], routines: Routines | None = None
    ) -> None:
        session = stage.scratch.session
        super().__init__(Overlay(session, before), routines, lambda _: True, must_parse=False)
        self.stage, self.scratch = stage, stage.scratch
        self.cost = Cost()  # of the item's own statements, and not of our copies
        self.queries: list[Result] = []
        self.own: set[Name] = set()
        self.steps: list[Step] = []  # which do all of it again on another build
        self._settings: list[str] = []

    def follow_one(self, sql: Sql) -> None:
        self.steps.append(lambda build: build.follow_one(sql))
        super().follow_one(sql)

    def ask(self, statement: Statement) -> Rows:
        """Answer a macro's query."""
        rows, cost = self.scratch.read(statement)
        self.cost += cost
        return rows

    def written(self) -> dict[Name, Entry]:
        """What the build leaves for later items."""
        entries = ((name, self.overlay.now.get(name)) for name in self.overlay.log)
        return {
            name: entry
            for name, entry in entries
            if entry and not getattr(entry, "is_temporary", False) and len(name) > 1
        }

    def result(self, name: Name) -> Result:
        """A relation's rows. Those of a view, or of a real table, are stored for this."""
        entry = self.overlay.now.get(name)
        table = entry.contents if isinstance(entry, Table) else None
        if isinstance(table, Stored) and self.scratch.holds(table.name):
            held = table.name
        else:
            held = self._store(self.statement_of(self._all_of(name)), ())
        columns = self.scratch.columns_of(held)
        return Result(held, columns, [column for column, _ in columns])

    def statement_of(self, text: Text) -> tuple[Sql, tuple[str, ...]]:
        """A text as it is sent, and the settings to send before it."""
        has_type = any(token.text.strip('"').upper() in self.routines.types for token in text.sql)
        if has_type or set(text.notes) - {COMPUTED}:
            raise CannotPriceError("it uses a function or a type that only its own script creates")
        return self._reader().rewritten(text), (*self._setup, *text.preamble)

    def _apply(self, kind: Kind, sql: Sql) -> None:
        if statements.is_setting(kind, sql):
            if not statements.is_harmless(sql) and not statements.is_sent(sql, self.traits):
                raise CannotPriceError("this setting may change its rows, and is never sent")
            if kind is not Kind.SETUP and statements.is_sent(sql, self.traits):
                self._settings.append(render(sql))
        match kind:
            case Kind.OTHER:
                self._run(sql)
            case Kind.ALTER:
                self._alter(sql)
            case Kind.TRUNCATE:
                for name in changes.listed_after(
                    self, sql, "TRUNCATE( TABLE)?( IF EXISTS)?( ONLY)?"
                ):
                    self._writable(name, is_emptied=True)
            case Kind.VARIABLE:
                self.variables.assign(sql)
                self.variables.settle(self._value_of)
            case Kind.RESET_ALL:
                self._settings.clear()
                super()._apply(kind, sql)
            case Kind.REFRESH:
                self._refresh(sql)
            case Kind.CLIENT_COMMAND if statements.includes_a_file(sql):
                raise CannotPriceError("a file that it includes may change its rows")
            case _:
                super()._apply(kind, sql)

    @property
    def _setup(self) -> tuple[str, ...]:
        """Every name is written in full, so a `USE` is not sent."""
        kept = (each for each in self.scope.setup if not statements.LEADS_NAMES.match(each))
        return (*kept, *self._settings)

    def _reader(self) -> Reader:
        def is_changing(text: str) -> bool:
            return any(name[-1] in text for name in self.own)

        return Reader(self.stage, self.overlay.now, self._setup, is_changing)

    def _run(self, sql: Sql) -> None:
        if write := as_write(sql):
            self._write(sql, write)
        elif create := as_create(sql):
            self._create(create, sql)
        elif index := as_index(sql):
            self._index(sql, index[0])
        elif is_query(sql) and not any(writes_inside(sql)):
            self._query(sql)
        else:
            raise CannotPriceError("this kind of statement is not built")

    def _query(self, sql: Sql) -> None:
        sent, setup = self.statement_of(self.query(sql).text)
        columns = self.scratch.columns(sent, setup)
        order = statements.sort_keys(sent, [name for name, _ in columns], self.traits)
        count = len(columns) + len(order.added)
        names = tuple(compose(f"c{number}") for number in range(count))
        query = with_names(as_query(order.query, self.traits), names, self.traits)
        stored = self.scratch.columns_of(table := self._store((query, setup), ()))
        keys = [stored[position] for position in order.positions]
        stored_as = [name for name, _ in stored[: len(columns)]]
        self.queries.append(Result(table, columns, stored_as, order.directions, keys))

    def _create(self, create: Create, sql: Sql) -> None:
        name = changes.name_for(self, create)
        if create.if_missing and self.overlay.now.exists(name):
            return
        if create.parent or any(writes_inside(create.query)):
            raise CannotPriceError("a partition, or a write inside a query, is not built")
        is_temporary = create.is_temporary or len(name) == 1
        head = statements.head_of(create, sql)
        text = self.query(as_query(create.query, self.traits)).text
        text = replace(text, sql=with_names(text.sql, create.names, self.traits))
        if create.kind == "view":
            self._require_no_temporary(text, is_temporary)
            self.overlay.put(name, View(text, is_temporary))
            return
        if head.columns:
            table = self._declare(head)
            if create.runs:
                rows, setup = self.statement_of(text)
                self._send(compose("INSERT INTO {} {}", self.scratch.named(table), rows), setup)
        elif head.like:
            table = self._copy(self.resolve(head.like), is_emptied=create.is_empty)
        else:
            rows, setup = self.statement_of(text)
            rows = compose("SELECT * FROM ( {} ) AS t LIMIT 0", rows) if create.is_empty else rows
            table = self._store((rows, setup), head.layout)
        self.overlay.put(name, Table(Stored(table), is_temporary=is_temporary, kind=create.kind))

    def _declare(self, head: statements.Head) -> Name:
        if any(token.text.strip('"').upper() in self.routines.types for token in head.columns):
            raise CannotPriceError("it uses a type that only its own script creates")
        self.own.add(table := self.scratch.new())
        columns = self._reader().with_clock(without_references(head.columns))
        self._send(self.scratch.creation(table, compose("( {} ) {}", columns, head.layout)), ())
        return table

    def _require_no_temporary(self, view: Text, is_temporary: bool) -> None:
        """A view gives its rows later, when the session's temporary tables have gone."""
        for name in () if is_temporary else reads_of(view, self.overlay.now):
            if getattr(self.overlay.now.get(name), "is_temporary", False):
                raise CannotPriceError(f"a view reads {name[-1]}, which is temporary")

    def _write(self, sql: Sql, write: Write) -> None:
        for each in [*writes_inside(sql), write]:
            is_emptied = find(sql[:2], "OVERWRITE") == 1
            self._writable(self.resolve(each.target), is_emptied)
        plain = tuple(token for at, token in enumerate(sql) if (at, token.word) != (1, "OVERWRITE"))
        self._send(*self.statement_of(self.query(plain[: find(plain, "RETURNING")]).text))

    def _index(self, sql: Sql, table: Sql) -> None:
        on = find(sql, "ON") + 1
        keys = sql[end_of_name(sql, on + (word_at(sql, on) == "ONLY")) :]
        target = self._writable(self.resolve(table))
        self._send(self.scratch.indexing(target, keys, is_unique=sql[1].word == "UNIQUE"))

    def _alter(self, sql: Sql) -> None:
        alter = as_alter(sql, self.traits)
        if alter.attaches:
            raise CannotPriceError("a partition is not built")
        if alter.new_name or alter.new_schema or alter.swaps_with:
            changes.follow_alter(self, sql)
        elif actions := statements.built_actions(sql):
            target = self.scratch.named(self._writable(self.resolve(alter.table)))
            change = self._reader().with_clock(self.query(joined(",", actions)).text.sql)
            self._send(compose("ALTER TABLE {} {}", target, change), self._setup)

    def _refresh(self, sql: Sql) -> None:
        for name in changes.listed_after(self, sql, "REFRESH MATERIALIZED VIEW( CONCURRENTLY)?"):
            stored = self.session.describe(name)
            if self.overlay.now.get(name) or not (stored and stored.query):
                raise CannotPriceError(f"the query of {name[-1]} is not known")
            query = query_in(stored.query, self.traits)
            table = self._store(self.statement_of(self.query(query).text), ())
            self.overlay.put(name, Table(Stored(table), kind=stored.kind))

    def _value_of(self, expression: Sql) -> Sql:
        """A variable keeps the value that its query gives now."""
        row = self.query(compose("SELECT {} AS value", expression)).text
        table = self._store(self.statement_of(row), ())
        self.overlay.put(table[-1:], Table(Stored(table), is_temporary=True))
        return compose("( SELECT value FROM {} )", self.scratch.named(table[-1:]))

    def _writable(self, name: Name, is_emptied: bool = False) -> Name:
        entry = self.overlay.now.get(name)
        stored = None if entry else self.session.describe(name)
        if isinstance(entry, View) or (stored and stored.kind == "view"):
            raise CannotPriceError(f"it writes to {name[-1]}, which is a view")
        if is_emptied or (table := self._reader().table(name)) not in self.own:
            contents = Stored(table := self._copy(name, is_emptied))
            kept = replace(entry, contents=contents) if isinstance(entry, Table) else None
            self.overlay.put(name, kept or Table(contents))
        return table

    def _copy(self, name: Name, is_emptied: bool) -> Name:
        entry = self.overlay.now.get(name)
        if not (entry or self.session.describe(name)):
            raise CannotPriceError(f"{name[-1]} does not exist")
        contents = entry.contents if isinstance(entry, Table) else None
        source = contents.name if isinstance(contents, Stored) else name
        rows = () if is_emptied else all_of(self.session, self._reader().table(name))
        self.own.add(table := self.scratch.copy(source, rows))
        return table

    def _all_of(self, name: Name) -> Text:
        return Text(compose("SELECT * FROM {}", self.scratch.named(name)))

    def _store(self, query: tuple[Sql, tuple[str, ...]], layout: Sql) -> Name:
        self.own.add(table := self.scratch.new())
        self._send(self.scratch.creation(table, compose("{} AS {}", layout, query[0])), query[1])
        return table

    def _send(self, sql: Sql, setup: tuple[str, ...] = ()) -> None:
        self.cost += self.scratch.write(sql, setup)
