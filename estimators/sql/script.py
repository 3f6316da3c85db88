"""Following a script, statement by statement, to the queries that it would run.

text -> statements -> free, refused, or remembered (settings, variables, definitions)
                   -> a Query, with what was remembered written into it
"""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from kapso_cost.estimators.sql.additions import Additions, added_by
from kapso_cost.estimators.sql.creates import Create, as_create, with_columns, work_of_index
from kapso_cost.estimators.sql.definitions import Definition, inline
from kapso_cost.estimators.sql.kinds import Kind, kind_of
from kapso_cost.estimators.sql.names import Name, end_of_name, name_of, named_in_strings, reads
from kapso_cost.estimators.sql.session import Query, Session, SizingSession
from kapso_cost.estimators.sql.tokens import (
    Sql,
    compose,
    find,
    items,
    outline,
    shown,
    split,
    word_at,
)
from kapso_cost.estimators.sql.variables import Variables
from kapso_cost.estimators.sql.writes import Write, as_write, is_query, work_of


@dataclass
class Script:
    session: Session
    params: Mapping[str, object]
    definitions: dict[Name, Definition] = field(default_factory=dict)
    growth: dict[Name, float] = field(default_factory=dict)
    queries: list[Query] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    statements: int = 0
    _setup: tuple[Sql, ...] = ()
    _variables: Variables = field(default_factory=Variables)
    _added: dict[Name, Additions] = field(default_factory=dict)
    _grown: dict[Name, float] = field(default_factory=dict)  # by those additions
    _changed: set[Name] = field(default_factory=set)  # what a stored view would now see differently

    def fork(self) -> "Script":
        """A new script, which starts with the definitions of this one, and shares its `growth`."""
        return Script(self.session, self.params, dict(self.definitions), self.growth)

    def follow(self, text: str) -> None:
        for line, statement in split(text, self.session.dialect):
            self.statements += 1
            with _on_line(line, statement):
                self._follow(statement)

    def query(self, sql: Sql) -> Query:
        """`sql` as the engine must be asked for it at this point of the script."""
        sql = self._bound(sql)
        sql = self._inlined(sql, ()) if self.definitions or self._changed else sql
        return Query(sql, self.params, self._setup, self.growth | self._grown)

    def run(self, sql: Sql) -> Query:
        self.queries.append(self.query(sql))
        return self.queries[-1]

    def full_name(self, name: Name) -> Name:
        """A temporary table's full name is its last part."""
        if name[0] in self.session.dialect.temporary_schemas or name in self.definitions:
            return name if name in self.definitions else name[-1:]
        if len(name) >= 3:
            return name
        home = self.session.home(self._setup)
        return (*(part.lower() for part in home[: 3 - len(name)]), *name)

    def _definition(self, name: Name) -> Definition | None:
        return self.definitions.get(self.full_name(name)) if name else None

    def _inlined(self, sql: Sql, views: tuple[Name, ...]) -> Sql:
        """`views` are those that `sql` is a part of."""
        for name in named_in_strings(sql):
            if self._read(name, views):
                raise ValueError(f"{'.'.join(name)} has changed, so name it outside a string")
        return inline(sql, functools.cache(lambda name: self._read(name, views)), self.notes)

    def _read(self, name: Name, views: tuple[Name, ...]) -> Definition | None:
        """What takes the place of a name at this point of the script, if anything does."""
        if not name:
            return None
        if (key := self.full_name(name)) in views:
            raise ValueError(f"the view {'.'.join(name)} reads itself")
        if definition := self.definitions.get(key):
            if not definition.is_view:
                return definition
            return replace(definition, query=self._inlined(definition.query, (*views, key)))
        if key in self._added:
            return self._after_additions(name)
        stored = self.session.view_query(key, self._setup) if self._changed else ()
        if (query := self._inlined(stored, (*views, key))) == stored:
            return None
        return Definition(query)

    def _after_additions(self, name: Name) -> Definition | None:
        key, added = self.full_name(name), f"{'.'.join(name)}, which the script adds to,"
        if not isinstance(self.session, SizingSession):
            self.queries += self._added[key].sources
            self.notes.append(f"A read of {added} is charged for the added rows' query too.")
            return None
        stand_in = self._added[key].stand_in(key, self.session)
        self._grown[key] = self.growth.get(key, 1) * stand_in.growth
        self.notes.append(f"{added} is read at its estimated size, {stand_in.rows:,.0f} rows.")
        return Definition(stand_in.query) if stand_in.query else None

    def _follow(self, sql: Sql) -> None:
        match kind_of(sql, self.session.dialect):
            case Kind.FREE:
                pass
            case Kind.RUN_ON:
                raise ValueError("another statement seems to follow it; end it with a semicolon")
            case Kind.SETUP:
                self._set_up(sql)
            case Kind.VARIABLE:
                self._evaluate(self._variables.assign(sql))
            case Kind.SETTING if word_at(sql, 1) == "(":
                raise ValueError("it sets several variables at once; set them one by one")
            case Kind.SETTING:
                self._evaluate(sql[find(sql, "=", "TO") + 1 :])
            case Kind.DROP:
                for name in _named(sql, "DROP( MATERIALIZED)? (TABLE|VIEW)( IF EXISTS)?"):
                    self.definitions.pop(self.full_name(name_of(name)), None)
            case Kind.RENAME:
                self._rename(sql)
            case Kind.REFRESH:
                self._refresh(sql)
            case Kind.ANALYZE:  # it reads a sample, so this is an upper bound
                self.run(compose("SELECT * FROM {}", sql[1:]))
            case Kind.ROLLBACK if self.definitions or self._setup:
                raise ValueError("it may undo an earlier definition or setting")
            case Kind.OTHER_NAMES:
                raise ValueError("it changes what names mean; set that on the connection instead")
            case Kind.BLOCK:
                raise ValueError("no plan shows the work of a block or procedure")
            case Kind.OTHER:
                self._work(sql)

    def _work(self, sql: Sql) -> None:
        if write := as_write(sql):
            self._write(sql, write)
        elif create := as_create(sql):
            self._create(create)
        elif index := work_of_index(sql):
            self.run(index)
        elif is_query(sql) or re.match(r"DECLARE .*\bCURSOR\b", outline(sql)):
            self.run(sql)
        else:
            raise ValueError("this kind of statement has no price, and is not known to be free")

    def _bound(self, sql: Sql) -> Sql:
        """With variables written out, and a value known for every other placeholder."""
        bound = self._variables.written_out(sql)
        if bound != sql:
            self.notes.append("Each use of a variable's name is priced as its expression.")
        for token in bound:
            if token.key and token.key not in self.params:
                which = f"? number {token.key}" if token.text == "?" else token.text
                raise ValueError(f"the placeholder {which} has no value; give it one in `params`")
        return bound

    def _evaluate(self, expression: Sql) -> None:
        if any(token.word in ("SELECT", "FROM") for token in expression):
            self.run(expression if is_query(expression) else compose("SELECT {}", expression))

    def _set_up(self, sql: Sql) -> None:
        names = (read.name for each in self.definitions.values() for read in reads(each.query))
        if sql[0].word != "CREATE" and any(len(name) < 3 for name in names):
            raise ValueError("it changes what the names in an earlier definition mean; move it up")
        self._setup += (self.query(sql).sql,)

    def _create(self, create: Create) -> None:
        name, dialect = name_of(create.name), self.session.dialect
        # A temporary view may read the stored table that it hides.
        is_view = create.is_view and all(read.name != name for read in reads(create.query))
        if is_view:
            query = self._bound(create.query)
        else:
            query = (self.run if create.runs else self.query)(create.query).sql
        is_apart = create.is_temporary and bool(dialect.temporary_schemas)
        key = name[-1:] if is_apart else self.full_name(name)
        if create.if_missing and (
            key in self.definitions
            or (not is_apart and self.session.exists(create.name, self._setup))
        ):
            return
        query = query if create.is_empty else with_columns(query, create.columns, dialect)
        note = f"{'.'.join(name)} is priced through its definition, each time that it is read."
        self._define(key, Definition(query, note, "", create.columns, create.is_empty, is_view))

    def _define(self, key: Name, definition: Definition) -> None:
        self.definitions[key] = definition
        if len(key) > 1:  # no stored view reads a temporary table
            self._changed.add(key)

    def _write(self, sql: Sql, write: Write) -> None:
        name = name_of(write.target)
        if not (before := self._definition(name)):
            return self._write_stored(sql, write)
        before = self._read(name, ()) or before
        rows = self.run(work_of(write)).sql
        if write.verb == "INSERT":
            after = self._with_rows(before, rows, tuple(write.columns))
        elif write.verb == "DELETE":
            after = before
        else:
            after = replace(before, objection=f"an earlier {write.verb} changes it")
        self._define(self.full_name(name), replace(after, is_view=False))

    def _write_stored(self, sql: Sql, write: Write) -> None:
        name = name_of(write.target)
        key = self.full_name(name) if name else ()
        additions = self._added.get(key)
        if additions and write.verb != "INSERT" and self._after_additions(name):
            # Made-up rows cannot be a target. The statement is still planned, for its triggers.
            self.run(work_of(write))
            del self._added[key]
            query, self._added[key] = self.run(sql), additions
        else:
            query = self.run(sql)
        if key and (rows := added_by(query.sql)):
            stored = Query(compose("SELECT * FROM {}", write.target), setup=self._setup)
            self._added.setdefault(key, Additions(stored)).sources.append(replace(query, sql=rows))
            self._changed.add(key)

    def _with_rows(self, table: Definition, rows: Sql, columns: tuple[Sql, ...]) -> Definition:
        dialect = self.session.dialect
        if table.is_empty and (columns or table.columns):
            query = with_columns(rows, columns or table.columns, dialect)
        else:
            query = compose("( {} ) UNION ALL ( {} )", table.query, rows)
        return replace(table, query=query, is_empty=False)

    def _rename(self, sql: Sql) -> None:
        [old] = _named(sql, "ALTER (TABLE|VIEW)( IF EXISTS)?")
        new, key = name_of(sql[find(sql, "RENAME TO") + 2 :]), self.full_name(name_of(old))
        note = f"{'.'.join(new)} is priced as {shown(old)}, which the script renames."
        query = self.query(compose("SELECT * FROM {}", old)).sql
        self.definitions.pop(key, None)
        self.definitions[key[: -len(new)] + new] = Definition(query, note)

    def _refresh(self, sql: Sql) -> None:
        [view] = _named(sql, "REFRESH MATERIALIZED VIEW( CONCURRENTLY)?")
        if self._definition(name_of(view)):
            self.run(compose("SELECT * FROM {}", view))
        else:
            self.follow(self.session.refresh_query(view, self._setup))


def _named(sql: Sql, head: str) -> list[Sql]:
    """The names that are listed after `head`."""
    match = re.match(rf"{head}(?= )", outline(sql))
    listed = items(sql[len(match[0].split()) :]) if match else []
    return [item[: max(end_of_name(item, 0), 1)] for item in listed]


@contextlib.contextmanager
def _on_line(line: int, statement: Sql) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f'at "{statement[0].text}", on line {line}, {error}: {shown(statement)}'
        ) from None
