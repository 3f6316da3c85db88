"""Following a script, statement by statement, to the work that it would do.

text -> statements -> free, refused, or remembered (settings, variables, routines, the overlay)
                   -> Work, which is priced later, at the moment of the script that it stands at
"""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.sql.alters import as_alter, work_of_upkeep
from kapso_cost.estimators.sql.creates import (
    Create,
    as_create,
    as_index,
    as_query,
    layout_of,
    sort_of,
    typed,
    with_names,
)
from kapso_cost.estimators.sql.kinds import Kind, kind_of, require_one_statement
from kapso_cost.estimators.sql.names import column_name, name_at, name_of
from kapso_cost.estimators.sql.overlay import (
    Changed,
    Contents,
    Created,
    Dropped,
    Entry,
    Overlay,
    Place,
    Query,
    Stored,
    Table,
    Text,
    View,
)
from kapso_cost.estimators.sql.parsing import parse
from kapso_cost.estimators.sql.routines import Routines, as_function, words_of
from kapso_cost.estimators.sql.splitting import split
from kapso_cost.estimators.sql.tokens import (
    Sql,
    Token,
    compose,
    find,
    items,
    literal,
    outline,
    render,
    shown,
    starting,
)
from kapso_cost.estimators.sql.variables import Variables, has_query
from kapso_cost.estimators.sql.writes import Write, as_write, is_query, work_of
from kapso_cost.estimators.values import Name

_COMPUTED = "A variable is priced as its query wherever it is used, so it prunes nothing."
_ONLY_PRINTS = (
    r"[\\.!](q?echo|warn|print|timing|timer|pset|[xatH]|mode|headers?|bail|(un)?restrict"
    r"|encoding|unset|d[a-zA-Z]{0,2}\+?|conninfo|define)$"
)
_INCLUDES = r"[\\.!](ir?|include(_relative)?|read|source|load)$"
_CHECKS_ITS_OWN_END = (Kind.OTHER, Kind.ROUTINE, Kind.BLOCK, Kind.CLIENT_COMMAND, Kind.UNFOLLOWED)


@dataclass(frozen=True)
class Work:
    query: Query  # or a write
    stores_rows: bool = False
    is_charged: bool = True  # or else it is planned only to see that it is valid
    has_variables: bool = False  # whose values, unknown to us, may be what prunes it


class Script:
    """`is_priced` says whether a file that the script includes is an item of its own."""

    def __init__(
        self,
        overlay: Overlay,
        routines: Routines | None = None,
        is_priced: Callable[[str], bool] = lambda _: False,
        must_parse: bool = True,
    ) -> None:
        self.overlay = overlay
        self.session, self.traits = overlay.session, overlay.session.traits
        self.routines = routines or Routines(self.traits)
        self.work: list[Work] = []
        self.notes: list[str] = []
        self.statements: list[tuple[Kind, Sql]] = []
        self.place = Place()
        self._is_priced = is_priced
        self._must_parse = must_parse
        self._variables = Variables(self.traits, self.session.params)
        self._temporary_functions: list[Sql] = []
        self._own_schemas: set[Name] = set()  # and databases, that it creates

    def follow(self, text: str) -> None:
        self.follow_all(split(text, self.traits))

    def follow_all(self, statements: Iterable[tuple[int, Sql]]) -> None:
        for line, sql in statements:
            try:
                self._follow(sql)
            except CannotPriceError as error:
                first = shown(sql[:1]).split()[0]
                where = f'at "{first}", on line {line}'
                raise CannotPriceError(f"{where}, {error.message}: {shown(sql)}") from None

    def query(self, sql: Sql) -> Query:
        """`sql` at this point of the script, with its variables and functions written out."""
        notes = [_COMPUTED] if self._variables.is_computed(sql) else []
        sql = self.routines.written_out(self._variables.written_out(sql), notes)
        self._require_values(sql)
        return Query(Text(sql, self.place, self._preamble(sql), tuple(notes)), self.overlay.now)

    def resolve(self, name: Sql) -> Name:
        if not name:
            raise CannotPriceError("a table's name is missing")
        return self.overlay.now.resolve(name_of(name, self.traits), self.place)

    def charge(self, sql: Sql, stores_rows: bool = False) -> Query:
        query = self.query(sql)
        self.work.append(Work(query, stores_rows, has_variables=_COMPUTED in query.text.notes))
        return query

    def _require_values(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            if token.key and token.key not in self.session.params:
                which = f"? number {token.key}" if token.text == "?" else token.text
                raise CannotPriceError(
                    f"the placeholder {which} has no value; give it one in `params`"
                )

    def _follow(self, sql: Sql) -> None:
        if sql[0].word not in ("SET", "DECLARE"):
            sql = self._variables.with_names(sql)
        self._require_values(t for t in sql if t.key and re.fullmatch(self.traits.template, t.text))
        kind = kind_of(sql, self.traits)
        self.statements.append((kind, sql))
        if kind not in _CHECKS_ITS_OWN_END and not starting(sql, r"CREATE( \w+)* FUNCTION|DESC\w*"):
            require_one_statement(sql)
        match kind:
            case Kind.FREE if starting(sql, r"USE (SECONDARY )?ROLES?"):
                self.notes.append("Its role is not taken: it is priced with that of our login.")
            case Kind.FREE if starting(sql, r"ALTER WAREHOUSE"):
                self.notes.append("It changes a warehouse, whose size is no part of this price.")
            case Kind.CLIENT_COMMAND:
                self._client_command(sql[0].text)
            case Kind.SETUP:
                self._set_up(sql)
            case Kind.RESET_ALL:
                self.place = Place()
            case Kind.COMMIT:
                lasting = (s for s in self.place.setup if not re.match(r"(?i)SET\s+LOCAL\b", s))
                self.place = replace(self.place, setup=tuple(lasting))
            case Kind.VARIABLE:
                for value in self._variables.assign(sql):
                    self._evaluate(value)
            case Kind.SETTING:
                self._evaluate(sql[find(sql, "=", "TO") + 1 :])
            case Kind.ROUTINE:
                self.routines.define_function(sql)
            case Kind.TYPE:
                self._evaluate(sql[find(sql, "ENUM") + 1 :])
                self.routines.define_type(sql)
            case Kind.TRIGGER:
                self.routines.define_trigger(sql)
            case Kind.SCHEMA:
                self._create_schema(sql)
            case Kind.DROP:
                self._drop(sql)
            case Kind.TRUNCATE:
                for name in self._listed(sql, "TRUNCATE( TABLE)?( IF EXISTS)?( ONLY)?"):
                    self._change(name, lambda old: Changed(old, "TRUNCATE"))
            case Kind.ALTER:
                self._alter(sql)
            case Kind.REFRESH:
                self._refresh(sql)
            case Kind.UPKEEP:
                for work in work_of_upkeep(sql):
                    self.charge(work)
            case Kind.ROLLBACK if self.overlay.log or self.place != Place():
                raise CannotPriceError("it may undo an earlier definition or setting")
            case Kind.UNFOLLOWED:
                raise CannotPriceError(
                    "it changes what names mean, or how queries are planned; "
                    "set that on the connection instead"
                )
            case Kind.BLOCK:
                raise CannotPriceError("no plan shows the work of a block or procedure")
            case Kind.OTHER:
                self._work(sql)

    def _work(self, sql: Sql) -> None:
        if write := as_write(sql):
            self._write(sql, write)
        elif create := as_create(sql):
            self.create(create)
        elif index := as_index(sql):
            self.charge(sort_of(*index))
            self._lay_out(self.resolve(index[0]), {layout_of("INDEX", index[1])})
        elif is_query(sql):
            self.charge(sql)
        elif cursor := starting(sql, r"DECLARE .*?\bCURSOR\b.*? FOR"):
            self.charge(sql[cursor:])
        elif starting(sql, "ASSERT"):
            self._evaluate(sql[1 : find(sql, "AS")])
        else:
            raise CannotPriceError(
                "this kind of statement has no price, and is not known to be free"
            )

    def _evaluate(self, expression: Sql) -> None:
        if has_query(expression):
            self.charge(expression if is_query(expression) else compose("SELECT {}", expression))

    def _client_command(self, line: str) -> None:
        command, *_ = line.split()
        if re.match(r"[\\!]set$", command) and "`" not in line:
            name, *values = _arguments(line) or [""]
            self._variables.set_text(name, "".join(values))
        elif re.match(_INCLUDES, command) and self._is_priced(file := " ".join(_arguments(line))):
            self.notes.append(f"It includes {file}, which is priced once, as an item of its own.")
        elif not re.match(_ONLY_PRINTS, command) or re.search(r"`|\\\\", line):
            raise CannotPriceError("no plan shows the work of this command of a client")

    def _set_up(self, sql: Sql) -> None:
        if function := as_function(sql, self.traits):
            written = self.routines.written_out(sql, [])
            body = as_function(written, self.traits) or function
            parsed = parse(compose("SELECT {}", body.body), self.traits) if body.body else None
            if parsed and any(
                len(table.name) > 1 or self.overlay.now.get(table.name) for table in parsed.tables
            ):
                self.routines.define_function(sql)  # so that what it reads is seen
            else:
                self._temporary_functions.append(written)
        elif not self._enters_own_schema(sql):
            self.place = replace(self.place, setup=(*self.place.setup, self._as_text(sql)))

    def _as_text(self, sql: Sql) -> str:
        bound = self.query(sql).text.sql
        return render(
            (bound[0]._replace(before=""), *bound[1:]),
            lambda token: literal(self.session.params[token.key], self.traits),
        )

    def _preamble(self, sql: Sql) -> tuple[str, ...]:
        needed = [sql]
        for function in reversed(self._temporary_functions):
            name = words_of(function[find(function, "(") - 1 :][:1])[0]
            if any(token.text.strip("`").upper() == name for each in needed for token in each):
                needed.insert(0, self._variables.written_out(function))
        return tuple(render(function) for function in needed[:-1])

    def _create_schema(self, sql: Sql) -> None:
        """Where a database has a default schema, as on Snowflake, creating either one enters it."""
        if self.traits.default_schema:
            start = starting(sql, r"CREATE( \w+)*? (SCHEMA|DATABASE)( IF NOT EXISTS)?")
            entered = self._schema_named(name_at(sql, start), "DATABASE" in outline(sql[:start]))
            self._own_schemas |= {entered}
            before = self._path() if "EXISTS" in outline(sql[:start]) else ()
            self.place = replace(self.place, path=tuple(dict.fromkeys([entered, *before])))

    def _enters_own_schema(self, sql: Sql) -> bool:
        """No engine can use a schema that does not exist yet, so we keep the path ourselves."""
        start = starting(sql, "USE( DATABASE| SCHEMA)?(?= )")
        if not start or not (self._own_schemas and (name := name_at(sql, start))):
            return False
        is_database = sql[1].word != "SCHEMA" and len(name) == 1
        self.place = replace(self.place, path=(self._schema_named(name, is_database),))
        return True

    def _schema_named(self, name: Sql, is_database: bool) -> tuple[str, str]:
        if not (parts := name_of(name, self.traits)):
            raise CannotPriceError("a schema's name is missing")
        if is_database:
            return parts[-1], self.traits.default_schema
        return parts[0] if len(parts) > 1 else self._path()[0][0], parts[-1]

    def _path(self) -> tuple[tuple[str, str], ...]:
        return self.place.path or self.session.search_path(self.place.setup)

    def create(self, create: Create, must_parse: bool = True) -> None:
        if not create.name or create.name[0].word == "IDENTIFIER":
            raise CannotPriceError("the name of what it creates is not known")
        written = name_of(create.name, self.traits)
        is_apart = create.is_temporary and bool(self.traits.temporary_schemas)
        name = written[-1:] if is_apart else self.overlay.now.candidates(written, self.place)[0]
        name = self.resolve(create.name) if len(written) == 2 and not is_apart else name
        query = self.query(as_query(create.query, self.traits))
        parsed = parse(query.text.sql, self.traits)
        if not parsed and must_parse and self._must_parse and not create.declared:
            raise CannotPriceError("sqlglot cannot parse its query")
        if create.runs or not (parsed or create.declared):
            self.work.append(Work(query, create.runs, create.runs, _COMPUTED in query.text.notes))
        if create.kind == "dynamic table":
            self.notes.append("A dynamic table is priced as one refresh, however often it has one.")
        if create.if_missing and self.overlay.now.exists(name):
            return
        text = replace(query.text, sql=with_names(query.text.sql, create.names, self.traits))
        is_temporary = create.is_temporary or len(name) == 1
        entry: Entry
        if create.kind == "view":  # a temporary one may read the stored table that it hides
            hides = parsed and any(table.name == written for table in parsed.tables)
            entry = View(text, is_temporary, query.moment if hides else None)
        else:
            columns = tuple(self._with_known_type(column) for column in create.declared)
            declared = typed(columns, self.traits) or None
            contents = Created(Query(text, query.moment), create.is_empty, declared)
            entry = Table(contents, create.layout, is_temporary, create.kind)
        self.overlay.put(name, entry)

    def _with_known_type(self, column: Sql) -> Sql:
        name = name_at(column, 1)
        known = self.routines.types.get(words_of(name)[-1])
        return column[:1] + known + column[1 + len(name) :] if known else column

    def _write(self, sql: Sql, write: Write) -> None:
        name = self.resolve(write.target)
        if name[-1].upper() in self.routines.triggers:
            raise CannotPriceError(
                f"no plan shows the work of the candidate's trigger on {name[-1]}"
            )
        require_one_statement(write.unplanned)
        self.charge(sql, stores_rows=write.verb == "INSERT")
        added = self.query(as_query(work_of(write), self.traits)) if write.adds_rows else None
        into = tuple(column_name(column[0], self.traits) for column in write.columns)
        into = into if write.verb == "INSERT" else ()
        is_exact, listed = write.is_plain_insert, write.listed_rows
        self._change(
            name, lambda old: Changed(old, write.verb, added, listed, into, is_exact=is_exact)
        )

    def _change(self, name: Name, change: Callable[[Contents], Contents]) -> None:
        """A write through a view is taken for one to a table that holds the view's rows."""
        table = self._as_entry(name)
        if isinstance(table, View):
            contents = Created(Query(table.text, table.moment or self.overlay.now))
            table = Table(contents, is_temporary=table.is_temporary, kind="view")
        self.overlay.put(name, replace(table, contents=change(table.contents)))

    def _lay_out(self, name: Name, layout: set[str]) -> None:
        if layout and isinstance(table := self.overlay.now.get(name), Table):
            self.overlay.put(name, replace(table, layout=table.layout | layout))

    def _drop(self, sql: Sql) -> None:
        for name in self._listed(sql, r"DROP( \w+)? (TABLE|VIEW)( IF EXISTS)?"):
            entry = self.overlay.now.get(name)
            is_temporary = isinstance(entry, Table | View) and entry.is_temporary
            self.overlay.put(name, None if is_temporary else Dropped())

    def _alter(self, sql: Sql) -> None:
        alter = as_alter(sql, self.traits)
        name = self.resolve(alter.table)
        for work in () if alter.layout else alter.work:  # a key may be on a new column
            self.charge(work)
        if alter.new_columns or alter.old_columns:
            added, dropped = alter.new_columns, alter.old_columns
            self._change(
                name, lambda old: Changed(old, "ALTER", new_columns=added, old_columns=dropped)
            )
        self._lay_out(name, alter.layout)
        for work in alter.work if alter.layout else ():
            self.charge(work)
        if alter.swaps_with:
            other = self.resolve(alter.swaps_with)
            ours, theirs = self._as_entry(name), self._as_entry(other)
            self.overlay.put(name, theirs)
            self.overlay.put(other, ours)
        elif new := name_of(alter.new_name, self.traits):
            self.rename(name, name[: -len(new)] + new)
        elif schema := name_of(alter.new_schema, self.traits):
            self.rename(name, (name[0], schema[-1], name[-1]))

    def rename(self, old: Name, new: Name) -> None:
        entry = self._as_entry(old)
        self.overlay.put(old, Dropped())
        self.overlay.put(new, entry)

    def _as_entry(self, name: Name) -> Table | View:
        entry = self.overlay.now.get(name)
        return entry if isinstance(entry, Table | View) else Table(Stored(name))

    def _refresh(self, sql: Sql) -> None:
        for name in self._listed(sql, "REFRESH MATERIALIZED VIEW( CONCURRENTLY)?"):
            entry = self.overlay.now.get(name)
            contents = entry.contents if isinstance(entry, Table) else None
            contents = getattr(contents, "contents", contents)
            if isinstance(contents, Created):
                query = Query(contents.query.text, self.overlay.now)
                self.work.append(Work(query, stores_rows=True))
                self.overlay.put(name, Table(Created(query), kind="materialized view"))
            elif (stored := self.session.describe(name)) and stored.query:
                self.charge(next(split(stored.query, self.traits))[1], stores_rows=True)
            else:
                raise CannotPriceError(f"{name[-1]} is not a materialized view")

    def _listed(self, sql: Sql, head: str) -> list[Name]:
        """The full names of the relations that are listed after `head`."""
        listed = items(sql[start:]) if (start := starting(sql, head)) else []
        return [self.resolve(name_at(item, 0)) for item in listed]


def _arguments(line: str) -> list[str]:
    try:
        return shlex.split(line.replace("''", "'\"'\"'") if "'''" in line else line)[1:]
    except ValueError:
        raise CannotPriceError("a quote is not closed") from None
