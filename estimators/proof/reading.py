"""Putting a trial's tables, views and clock in the place of those that a statement names."""

import datetime
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Name, Traits
from kapso_cost.estimators.proof.scratch import Scratch
from kapso_cost.estimators.sql.overlay import entries
from kapso_cost.estimators.sql.overlay.entries import Absent, Stored, Table, Text, Version, View
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning.fragments import spliced
from kapso_cost.estimators.sql.reading.names import is_part
from kapso_cost.estimators.sql.reading.parsing import TableRef, parse
from kapso_cost.estimators.sql.reading.tokens import (
    STRING,
    Sql,
    Token,
    bracketed,
    compose,
    outline,
    render,
    verbatim,
    word_at,
)

CLOCK = re.compile(
    r"NOW|TODAY|GETDATE|SYS(DATE|TIMESTAMP)|TIMEOFDAY|LOCALTIME(STAMP)?"
    r"|(GET_)?CURRENT_(DATE|DATETIME|(LOCAL)?TIME(STAMP)?)|(CLOCK|STATEMENT|TRANSACTION)_TIMESTAMP"
)
_NEEDS_NO_BRACKETS = re.compile(r"CURRENT_\w+|LOCALTIME\w*")
_READS_FILES = re.compile(r"READ_\w+|\w+_SCAN")
_AFTER_A_TABLE = re.compile(
    r"WHERE|GROUP|HAVING|ORDER|LIMIT|UNION|INTERSECT|EXCEPT|ON|USING|JOIN|INNER|LEFT|RIGHT|FULL"
    r"|CROSS|NATURAL|QUALIFY|WINDOW|SEMI|ANTI|ASOF|POSITIONAL"
)
_TABLE = "<table>"
MOST_VIEWS = 40  # in one text. A view over more is stored, or diamonds would double it each time.


@dataclass
class Stage:
    """What all the builds of one trial share.

    `thinned` takes the text and the name of an input, and gives the table to read in its place.
    """

    scratch: Scratch
    now: datetime.datetime
    thinned: Callable[[Sql, Name], Name] | None = None
    is_another_target: bool = False  # whether dbt is to render as for another target
    reorders_ours: bool = False  # whether `thinned` also takes the tables of earlier items
    stored_views: dict[str, Name] = field(default_factory=dict)  # by their text


@dataclass
class Reader:
    """Rewrites the statements that stand at one point of a build."""

    stage: Stage
    version: Version
    setup: tuple[str, ...]
    is_changing: Callable[[str], bool]  # whether a text reads a table that this build may write to
    _views: dict[Name, tuple[Sql, int]] = field(default_factory=dict)
    _opening: set[Name] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._scratch, self._traits = self.stage.scratch, self.stage.scratch.traits

    def rewritten(self, text: Text) -> Sql:
        try:
            return self._rewritten(text)[0]
        except RecursionError:
            raise CannotPriceError("its views are nested too deeply") from None

    def table(self, name: Name) -> Name:
        """The table that holds the rows of a table's name."""
        entry = self.version.get(name)
        if isinstance(entry, Absent):
            raise CannotPriceError(f"it reads {name[-1]}, which this run has not built")
        if isinstance(entry, Table) and isinstance(entry.contents, Stored):
            name = entry.contents.name
        is_ours = self._scratch.holds(name)
        is_input = (
            self.stage.reorders_ours and not self.is_changing(name[-1])
            if is_ours
            else not _is_catalog(name)
        )
        if self.stage.thinned and is_input:
            return self.stage.thinned(self._scratch.named(name), name)
        return name

    def _rewritten(self, text: Text) -> tuple[Sql, int]:
        """The SQL, and how many views have been written into it."""
        if not (parsed := parse(text.sql, self._traits)):
            raise CannotPriceError("sqlglot cannot parse it, so its tables are not known")
        sources, views = list(self._files(text.sql)), 0
        for table in parsed.tables:
            name = self.version.resolve(table.name, text.scope)
            if view := self._view_named(name):
                sql, count = self._view(name, view)
                sources.append((table, sql))
                views += count
            elif self.version.get(name) or self._scratch.session.describe(name):
                self._scratch.analyze(held := self.table(name))
                sources.append((table, self._marked(held, table.is_target)))
            elif self.stage.thinned and text.sql[table.start].word == STRING:  # a file
                file = self.stage.thinned(text.sql[table.start : table.end], ())
                sources.append((table, self._marked(file)))
        sql = _unmarked(spliced(text.sql, sources, [], self._traits))
        return self.with_clock(sql), views

    def _view_named(self, name: Name) -> View | None:
        entry = self.version.get(name)
        return entry if isinstance(entry, View) else None if entry else self._stored_view(name)

    def _stored_view(self, name: Name) -> View | None:
        text = stored_view(self._scratch.session, name)
        return View(text) if text else None

    def _view(self, name: Name, view: View) -> tuple[Sql, int]:
        if name in self._opening:
            raise CannotPriceError(f"the view {name[-1]} reads itself")
        if name not in self._views:
            self._opening.add(name)
            sql, count = self._rewritten(view.text)
            self._opening.remove(name)
            is_top_only = "WITH RECURSIVE" in outline(sql) and not self._traits.nests_recursion
            if count >= MOST_VIEWS or is_top_only:
                sql, count = self._marked(self._stored(sql)), 0
            self._views[name] = sql, count + 1
        return self._views[name]

    def _stored(self, query: Sql) -> Name:
        known, key = self.stage.stored_views, repr((render(query), self.setup))
        if key not in known or self.is_changing(key):
            known[key] = self._scratch.store(query, self.setup)
        self._scratch.analyze(known[key])
        return known[key]

    def _files(self, sql: Sql) -> Iterator[tuple[TableRef, Sql]]:
        """Each call such as `read_parquet(...)`, with the thinned table that takes its place."""
        for at, token in enumerate(sql):
            is_source = (
                word_at(sql, at - 1) in ("FROM", "JOIN", ",") and word_at(sql, at + 1) == "("
            )
            if is_source and _READS_FILES.fullmatch(token.word) and self.stage.thinned:
                end = at + len(bracketed(sql, at + 1)) + 3
                has_alias = is_part(after := word_at(sql, end)) and not _AFTER_A_TABLE.match(after)
                mention = TableRef(at, end, (token.text.lower(),), has_alias, False)
                yield mention, self._marked(self.stage.thinned(sql[at:end], ()))

    def _marked(self, table: Name, is_target: bool = False) -> Sql:
        """A table's name as one token, to be spliced in as if it were a subquery."""
        return (Token(render(self._scratch.named(table)), _TABLE + "!" * is_target),)

    def with_clock(self, sql: Sql) -> Sql:
        """Both refs get one time of day, though their statements run one after the other."""
        for start, end in reversed(list(clocks_in(sql))):
            call = compose("SELECT {} AS t", sql[start:end])
            [(_, kind)] = self._scratch.session.columns(self._scratch.session.statement(call))
            with_zone = type_named("TIMESTAMPTZ", self._traits)
            now = f"CAST('{self.stage.now.isoformat(' ')}' AS {with_zone})"
            value = compose("CAST ( {} AS {} )", verbatim(now), verbatim(kind))
            sql = sql[:start] + value + sql[end:]
        return sql


def clocks_in(sql: Sql) -> Iterator[tuple[int, int]]:
    """Where each reading of the clock starts and ends."""
    for at, token in enumerate(sql):
        if token.text.lower() == "'now'" and word_at(sql, at + 1) == "::":
            yield at, at + 1
        if not CLOCK.fullmatch(token.word) or word_at(sql, at - 1) == "AS":
            continue
        start = at - 2 * (word_at(sql, at - 2) == "PG_CATALOG")
        if word_at(sql, start - 1) == ".":
            continue
        if word_at(sql, at + 1) != "(":
            yield from [(start, at + 1)] * bool(_NEEDS_NO_BRACKETS.fullmatch(token.word))
        elif re.fullmatch(r"\d?", outline(inner := bracketed(sql, at + 1))):
            yield start, at + len(inner) + 3


def stored_view(session: Session, name: Name) -> Text | None:
    """The query of a view in the warehouse. One that hides it counts as a table."""
    return None if _is_catalog(name) else entries.stored_view(session, name)


def type_named(kind: str, traits: Traits) -> str:
    """The engine's name for one of sqlglot's types."""
    from sqlglot import exp

    return exp.DataType.build(kind).sql(traits.dialect)


def _is_catalog(name: Name) -> bool:
    return len(name) > 1 and name[-2].lower() in ("information_schema", "pg_catalog")


def _unmarked(sql: Sql) -> Sql:
    """Take the brackets off each table. A target keeps its alias only if something uses it."""
    tokens = list(sql)
    for at in reversed([at for at, token in enumerate(sql) if token.word.startswith(_TABLE)]):
        end = at + 2
        if sql[at].word.endswith("!") and word_at(sql, end) == "AS":
            alias = sql[end + 1].text.strip('"`').lower()
            uses = (t for t, dot in itertools.pairwise(sql) if dot.word == ".")
            end += 2 * all(token.text.strip('"`').lower() != alias for token in uses)
        tokens[at - 1 : end] = [sql[at]._replace(word='"')]
    return tuple(tokens)
