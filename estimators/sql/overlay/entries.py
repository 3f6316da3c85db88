"""What earlier statements would have created, changed or dropped.

A script's temporary table, another file's view and a dbt model are all the same here. Nothing in
this module asks the warehouse for a plan: an entry is only a record, for `rewriting` to use.
"""

import bisect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.reading.creates import query_in
from kapso_cost.estimators.sql.reading.parsing import parse
from kapso_cost.estimators.sql.reading.tokens import Sql

LOST_INDEX = "<dropped>"  # in the layout of a stored table that may have lost any of its indexes


@dataclass(frozen=True)
class Scope:
    """The settings and the search path under which a statement's names are resolved."""

    setup: tuple[str, ...] = ()
    path: tuple[tuple[str, str], ...] = ()  # empty for the engine's own search path


@dataclass(frozen=True, eq=False)
class Text:
    sql: Sql
    scope: Scope = Scope()
    preamble: tuple[str, ...] = ()  # the temporary functions that must be sent with it
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Query:
    """A text, with the version of the overlay that it reads."""

    text: Text
    version: "Version"


@dataclass(frozen=True)
class Stored:
    """The rows that the warehouse holds."""

    name: Name


@dataclass(frozen=True, eq=False)
class Created:
    query: Query  # which gives no rows if `is_empty`
    is_empty: bool = False
    declared: Mapping[str, str] | None = None  # its columns, where the statement lists them


@dataclass(frozen=True, eq=False)
class Changed:
    """A table after one write or `ALTER`."""

    before: "Contents"
    verb: str
    added: Query | None = None  # gives as many rows as it may add
    listed_rows: int | None = None  # their number, if the statement spells them out
    into: tuple[str, ...] = ()  # the columns that they fill
    new_columns: Mapping[str, str] = field(default_factory=dict)
    old_columns: Mapping[str, str] = field(default_factory=dict)  # the new name, or none
    is_exact: bool = False  # whether `added` is the only change to its rows
    replaces: bool = False  # whether the added rows take the place of those with the same key

    # Copied from `before`, so that a reader need not walk back through every write.
    start: "Stored | Created | FromOtherFile" = field(init=False, repr=False)
    altered: tuple["Changed", ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        before = self.before
        start, altered = (before.start, before.altered) if type(before) is Changed else (before, ())
        object.__setattr__(self, "start", start)
        object.__setattr__(self, "altered", (*altered, self) if self.verb == "ALTER" else altered)


@dataclass(eq=False)
class FromOtherFile:
    """What another file creates, which is known only once that file has been followed."""

    contents: "Contents"
    filled_by: list[str] = field(default_factory=list)  # the other files that add rows to it


Contents = Stored | Created | Changed | FromOtherFile


@dataclass(frozen=True, eq=False)
class Table:
    contents: Contents
    layout: frozenset[str] = frozenset()  # its indexes, partitions and clusters, in words
    is_temporary: bool = False
    kind: str = "table"
    was: "Table | None" = None  # the definition that built the stored table, if it is known
    parent: Name = ()  # the table that the script has attached it to
    partitions: tuple[Name, ...] = ()  # that the script has attached to it


@dataclass(frozen=True, eq=False)
class View:
    text: Text
    is_temporary: bool = False
    version: "Version | None" = None  # set if later changes must not affect what it reads

    def query_at(self, version: "Version") -> Query:
        return Query(self.text, self.version or version)


@dataclass(frozen=True, eq=False)
class Ambiguous:
    """A name that files define differently or in a cycle. The stored relation is read."""

    why: str


@dataclass(frozen=True)
class Absent:
    pass


Entry = Table | View | Ambiguous | Absent


class Overlay:
    """Entries by name, with all their history, so that any statement can be priced later."""

    def __init__(self, session: Session, outside: Mapping[Name, Entry] | None = None) -> None:
        self.session = session
        self.outside = outside or {}
        self.log: list[Name] = []
        self._history: dict[Name, list[tuple[int, Entry | None]]] = {}

    @property
    def now(self) -> "Version":
        return Version(self, len(self.log))

    def put(self, name: Name, entry: Entry | None) -> None:
        """Give a name a new meaning. With None, it means the stored relation again."""
        self._history.setdefault(name, []).append((len(self.log), entry))
        self.log.append(name)

    def return_to(self, version: "Version") -> None:
        for name in set(self.log[version.number :]):
            self.put(name, version.get(name))

    def entry(self, name: Name, number: int) -> Entry | None:
        entries = self._history.get(name, [])
        earlier = bisect.bisect_left(entries, number, key=lambda each: each[0])
        return entries[earlier - 1][1] if earlier else self.outside.get(name)


@dataclass(frozen=True)
class Version:
    """The overlay as it was after its first `number` changes."""

    overlay: Overlay
    number: int

    def get(self, name: Name) -> Entry | None:
        return self.overlay.entry(name, self.number)

    def entries(self) -> Iterator[tuple[Name, Entry]]:
        for name in dict.fromkeys([*self.overlay.outside, *self.overlay.log[: self.number]]):
            if entry := self.get(name):
                yield name, entry

    def is_blank(self) -> bool:
        return not self.number and not self.overlay.outside

    def exists(self, name: Name) -> bool:
        if isinstance(entry := self.get(name), Table | View | Absent):
            return not isinstance(entry, Absent)
        return self.overlay.session.describe(name) is not None

    def resolve(self, name: Name, scope: Scope) -> Name:
        """The full name of a relation. A temporary table's name has only one part."""
        if len(name) == 1 and isinstance(self.get(name), Table | View):
            return name
        first, *others = self.candidates(name, scope)
        return next(filter(self.exists, [first, *others]), first) if others else first

    def candidates(self, name: Name, scope: Scope) -> list[Name]:
        session = self.overlay.session
        if len(name) > 1 and name[0].lower() in session.traits.temporary_schemas:
            return [name[-1:]]
        if len(name) > 2:
            return [name]
        path = scope.path or session.search_path(scope.setup)
        if len(name) == 1:
            return [(*each, *name) for each in path]
        database, schema = path[0]
        return [(database, *name), *[(database, schema, name[1])] * (name[0] == database)]


def first_state(contents: Contents) -> Stored | Created:
    while isinstance(contents, Changed | FromOtherFile):
        contents = contents.start if isinstance(contents, Changed) else contents.contents
    return contents


def alterations(contents: Contents) -> tuple[Changed, ...]:
    """The changes to a table's columns that this script has made."""
    return contents.altered if isinstance(contents, Changed) else ()


def history(contents: Contents) -> Iterator[Stored | Created | Changed]:
    """A table's states, from the last back to the one that it began with."""
    while True:
        if isinstance(contents, FromOtherFile):
            contents = contents.contents
            continue
        yield contents
        if not isinstance(contents, Changed):
            return
        contents = contents.before


def queries_of(states: Iterable[Stored | Created | Changed]) -> Iterator[Query]:
    """The queries that gave a table its rows."""
    for state in states:
        if isinstance(state, Created):
            yield state.query
        elif isinstance(state, Changed) and state.added:
            yield state.added


def reads_of(text: Text, version: Version) -> Iterator[Name]:
    """The full names of the relations that a text reads."""
    if parsed := parse(text.sql, version.overlay.session.traits):
        yield from (version.resolve(table.name, text.scope) for table in parsed.tables)


def stored_view(session: Session, name: Name) -> Text | None:
    """The query of a stored view, whose bare names are first sought in its own schema."""
    stored = session.describe(name)
    if not (stored and stored.kind == "view" and stored.query):
        return None
    path = dict.fromkeys([(name[0], name[1]), *session.search_path(())])
    return Text(query_in(stored.query, session.traits), Scope(path=tuple(path)))
