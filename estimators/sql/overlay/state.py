"""A script's state between two statements: its names, its settings and its work so far."""

from collections.abc import Iterable
from dataclasses import dataclass

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.sql.overlay.entries import Overlay, Query, Scope, Text
from kapso_cost.estimators.sql.reading.names import name_of
from kapso_cost.estimators.sql.reading.routines import Routines, words_of
from kapso_cost.estimators.sql.reading.tokens import Sql, Token, find, render
from kapso_cost.estimators.sql.reading.variables import Variables

COMPUTED = "A variable is priced as its query wherever it is used, so it prunes nothing."


@dataclass(frozen=True)
class Work:
    """A query or a write that has a price."""

    query: Query
    stores_rows: bool = False
    is_charged: bool = True  # or else it is planned only to see that it is valid


class State:
    """All that a script's statements so far have left for the next one."""

    def __init__(self, overlay: Overlay, routines: Routines | None = None) -> None:
        self.overlay = overlay
        self.session, self.traits = overlay.session, overlay.session.traits
        self.routines = routines or Routines(self.traits)
        self.variables = Variables(self.traits, self.session.params)
        self.temporary_functions: list[Sql] = []
        self.scope = Scope()
        self.dropped_indexes = 0  # less those that were created since
        self.has_own_schema = False  # whether it has created one, which the engine cannot USE
        self.filled: set[Name] = set()  # the tables that it adds rows to
        self.work: list[Work] = []
        self.notes: list[str] = []

    def query(self, sql: Sql) -> Query:
        """A query as it stands at this point, with its variables and functions written out."""
        notes = [COMPUTED] if self.variables.is_computed(sql) else []
        sql = self.routines.written_out(self.variables.written_out(sql), notes)
        self.require_values(sql)
        return Query(Text(sql, self.scope, self._preamble(sql), tuple(notes)), self.overlay.now)

    def resolve(self, name: Sql) -> Name:
        if not name:
            raise CannotPriceError("a table's name is missing")
        return self.overlay.now.resolve(name_of(name, self.traits), self.scope)

    def charge(self, sql: Sql, stores_rows: bool = False) -> Query:
        query = self.query(sql)
        self.work.append(Work(query, stores_rows))
        return query

    def require_values(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            if token.key and token.key not in self.session.params:
                which = f"? number {token.key}" if token.text == "?" else token.text
                raise CannotPriceError(
                    f"the placeholder {which} has no value; give it one in `params`"
                )

    def _preamble(self, sql: Sql) -> tuple[str, ...]:
        needed = [sql]
        for function in reversed(self.temporary_functions):
            name = words_of(function[find(function, "(") - 1 :][:1])[0]
            if any(token.text.strip("`").upper() == name for each in needed for token in each):
                needed.insert(0, self.variables.written_out(function))
        return tuple(render(function) for function in needed[:-1])
