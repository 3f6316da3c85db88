"""What a dbt node finds in the place of a warehouse. Writes are followed, and reads answered."""

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.dbt import catalog
from kapso_cost.estimators.dbt.adapters import adapter_named
from kapso_cost.estimators.dbt.queries import Answer, Answered, Queries
from kapso_cost.estimators.interface import Name, Traits
from kapso_cost.estimators.sql.overlay.entries import (
    LOST_INDEX,
    Changed,
    Overlay,
    Stored,
    Table,
    View,
    history,
)
from kapso_cost.estimators.sql.overlay.script import Script
from kapso_cost.estimators.sql.reading.creates import as_create, as_query
from kapso_cost.estimators.sql.reading.kinds import Kind
from kapso_cost.estimators.sql.reading.names import end_of_name, name_of
from kapso_cost.estimators.sql.reading.routines import Routines
from kapso_cost.estimators.sql.reading.splitting import split
from kapso_cost.estimators.sql.reading.tokens import (
    QUOTED,
    STRING,
    Sql,
    Token,
    bracketed,
    compose,
    find,
    joined,
    lex,
    literal,
    starting,
    word_at,
)
from kapso_cost.estimators.sql.reading.writes import as_write, is_query

# dbt's names for what it builds or sets aside on the way. Some end in the time of day.
TEMPORARY = re.compile(r"(?i)__dbt_(tmp|backup|int)\w*")
_SHAPING = (Kind.OTHER, Kind.ALTER, Kind.ROUTINE, Kind.VARIABLE, Kind.SETUP)
_DESCRIPTION = ("column_name", "column_type", "name", "type")


class NodeRun:
    def __init__(
        self, overlay: Overlay, routines: Routines, queries: Queries, relation: str
    ) -> None:
        self.script = Script(overlay, routines, must_parse=False)
        self.problem = ""
        self.code = ""  # the node's compiled query
        self.figure = 0.0  # of loading a seed
        self.answered: list[Answered] = []
        self._start, self._queries, self._traits = overlay.now, queries, overlay.session.traits
        self._seed = ""
        self._batches: list[Changed] = []  # what earlier batches did to its stored table
        self.name = self._resolve(relation) if relation else ()

    def answer(self, question: Sequence[Any]) -> tuple[bool, object]:
        """Whether dbt's question is refused, and the answer or the reason.

        A question is a word and its arguments. Each word has an `_on_` method below.
        """
        kind, *arguments = question
        answer: Callable[..., object] = getattr(self, f"_on_{kind}")
        try:
            return False, answer(*arguments)
        except CannotPriceError as error:
            self.problem = self.problem or error.message
            return True, error.message

    def undo(self) -> None:
        self.script.overlay.return_to(self._start)

    def tidy(self) -> None:
        """Leave the overlay as the node would leave the warehouse, once its connection is gone."""
        overlay = self.script.overlay
        for name in self.touched():
            if len(name) == 1 or TEMPORARY.search(name[-1]):
                overlay.put(name, None)
        table = overlay.now.get(self.name) or Table(Stored(self.name))
        if isinstance(table, Table) and (self._batches or self.script.dropped_indexes):
            for change in self._batches:
                table = replace(table, contents=replace(change, before=table.contents))
            lost = {LOST_INDEX} if self.script.dropped_indexes else set()
            overlay.put(self.name, replace(table, layout=table.layout | lost))

    def touched(self) -> set[Name]:
        return set(self.script.overlay.log[self._start.number :])

    def mentions(self, word: str) -> bool:
        texts = (token.text for _, sql in self.script.statements for token in sql)
        return any(text.strip('"`').rpartition(".")[2].upper() == word for text in texts)

    def wording(self) -> list[tuple[str, ...]]:
        """What shapes its relations, without comments, case, or names that differ by the run."""
        statements = (sql for kind, sql in self.script.statements if kind in _SHAPING)
        lasting = (sql for sql in statements if not starting(sql, r"ALTER [^(]* RENAME TO \S+"))
        return [*map(words_of, lasting), (self._seed, str(self.script.dropped_indexes))]

    def _on_execute(self, text: str, fetch: bool) -> Answer | None:
        statements = _statements_in(text, self._traits)
        last = statements[-1][1] if statements and fetch else ()
        is_asked = is_query(last) and not (as_write(last) or as_create(last))
        if find(last, "RETURNING") < len(last):
            raise CannotPriceError("a macro reads what a write returns, and no write is ever sent")
        if not is_asked and not starting(last, "SHOW|DESC|DESCRIBE|PRAGMA"):
            self.script.follow_all(statements)
            return None
        self.script.follow_all(statements[:-1])
        if at := starting(last, "DESC(RIBE)?( TABLE| VIEW)?"):
            return _DESCRIPTION, [column * 2 for column in self._described(last[at:])]
        if not is_asked:
            raise CannotPriceError(
                f"it asks the warehouse by {last[0].word}, which we do not answer"
            )
        self.answered.append(self._queries.answer(self.script.query(self._with_descriptions(last))))
        return self.answered[-1].answer

    def _on_free(self, text: str) -> None:
        charged = len(self.script.work)
        self.script.follow(text)
        del self.script.work[charged:]

    def _on_kind(self, relation: str) -> str | None:
        name = self._resolve(relation)
        entry = self.script.overlay.now.get(name)
        if isinstance(entry, Table | View):
            return "view" if isinstance(entry, View) else entry.kind
        if entry or TEMPORARY.search(name[-1]):  # a leftover would only be dropped
            return None
        stored = self.script.session.describe(name)
        return stored.kind if stored else None

    def _on_columns(self, relation: str) -> list[tuple[str, str]]:
        return self._columns(self._resolve(relation))

    def _on_columns_of(self, text: str) -> list[tuple[str, str]]:
        *header, (_, sql) = split(text, self._traits)
        self.script.follow_all(header)
        return list(self._queries.columns(self.script.query(sql)))

    def _on_schemas(self, database: str) -> list[str]:
        [name] = place = name_of(lex(database, self._traits), self._traits)
        if list_schemas := adapter_named(self._traits.dialect).list_schemas:
            stored = set(list_schemas(self.script.session.connect(), name))
        else:
            asked = catalog.listing("schema_name", "SCHEMATA", place, self._traits)
            stored = {schema for [schema] in self._listed(asked)[1]}
        made = (each for each, _ in self.script.overlay.now.entries() if len(each) == 3)
        return sorted(stored | {each[1] for each in made if each[0] == name})

    def _on_relations(self, schema: str) -> list[tuple[str, str]]:
        place = name_of(lex(schema, self._traits), self._traits)
        _, rows = self._listed(
            catalog.listing("table_name, table_type", "TABLES", place, self._traits)
        )
        return [(name, "view" if kind == "VIEW" else "table") for name, kind in rows]

    def _on_seed(
        self, relation: str, columns: list[str], count: int, rows: list[list[str | None]] | None
    ) -> bool:
        """Returns whether dbt must send the rows of a large seed after all."""
        self.script.follow(f"CREATE OR REPLACE TABLE {relation} ({', '.join(columns)})")
        table = self.script.overlay.now.get(self.name)
        assert isinstance(table, Table)
        listed = (compose("( {} )", joined(",", map(self._literal, row))) for row in rows or ())
        values = as_query(compose("VALUES {}", joined(",", listed)), self._traits) if rows else ()
        added = self.script.query(values) if values else None
        loaded = Changed(table.contents, "INSERT", added, count, is_exact=rows is not None)
        self.script.overlay.put(self.name, replace(table, contents=loaded))
        self.script.statements.clear()  # which differ by whether the table was there
        self.figure += count * self._traits.row_written
        self._seed = hashlib.sha256(repr((columns, count, rows)).encode()).hexdigest()
        return False

    def _on_batch(self) -> None:
        """Each batch replaces about as many rows as it adds, so it finds the stored size."""
        entry = self.script.overlay.now.get(self.name)
        if isinstance(entry, Table) and Stored(self.name) in (states := [*history(entry.contents)]):
            self._batches += [state for state in reversed(states) if isinstance(state, Changed)]
            self.script.overlay.put(self.name, None)

    def _on_unanswered(self, what: str) -> None:
        raise CannotPriceError(f"it calls on the warehouse by {what}, which we do not answer")

    def _listed(self, text: str) -> Answer:
        return self._queries.answer(self.script.query(lex(text, self._traits))).answer

    def _resolve(self, relation: str) -> Name:
        return self.script.resolve(_statements_in(relation, self._traits)[0][1])

    def _columns(self, name: Name) -> list[tuple[str, str]]:
        return list((self._queries.rewriter.columns(name, self.script.overlay.now) or {}).items())

    def _described(self, subject: Sql) -> list[tuple[str, str]]:
        is_a_name = end_of_name(subject, 0) == len(subject)
        query = compose("SELECT * FROM {}", subject) if is_a_name else subject
        return list(self._queries.columns(self.script.query(query)))

    def _with_descriptions(self, sql: Sql) -> Sql:
        """A `DESCRIBE` that stands for a table becomes its rows."""
        for at in reversed(range(len(sql))):
            if sql[at].word == "DESCRIBE" and word_at(sql, at - 1) == "(":
                subject = bracketed(sql, at - 1)[1:]
                template = "SELECT {} AS column_name , {} AS column_type"
                rows = (compose(template, *map(self._literal, c)) for c in self._described(subject))
                sql = (*sql[:at], *joined("UNION ALL", rows), *sql[at + len(subject) + 1 :])
        return sql

    def _literal(self, value: str | None) -> Sql:
        if value is None:
            return compose("NULL")
        is_plain = re.fullmatch(r"[\w .,:+@/-]*", value)  # as most are, and sqlglot is slow
        return (Token(f"'{value}'" if is_plain else literal(value, self._traits), STRING),)


@functools.lru_cache(maxsize=256)  # as a node is rehearsed for `built_from` too
def _statements_in(text: str, traits: Traits) -> list[tuple[int, Sql]]:
    return list(split(text, traits))


def words_of(sql: Sql) -> tuple[str, ...]:
    if starting(sql, "CREATE( UNIQUE)? INDEX"):  # whose name is a hash of the time
        sql = sql[:2] + sql[find(sql, "ON") :]
    texts = (token.text if token.word in (STRING, QUOTED) else token.word for token in sql)
    return tuple(TEMPORARY.sub("__dbt_", text) for text in texts)
