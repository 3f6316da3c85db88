"""Answering the queries that a macro sends, from the warehouse with the overlay laid over it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.dbt import catalog
from kapso_cost.estimators.interface import Rows, Statement, UnsafeCall
from kapso_cost.estimators.sql.overlay.entries import Query
from kapso_cost.estimators.sql.planning.items import amount_of, figure_of, total
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.sql.planning.running import Allowance, OverLimit
from kapso_cost.estimators.sql.planning.tables import Purpose
from kapso_cost.estimators.sql.reading.tokens import Sql, bare, find, lex, outline, shown

Answer = tuple[Sequence[str], Sequence[Sequence[Any]]]  # the names of columns, and rows

MOST_ROWS = 100_000
_NO_ROWS = re.compile(r"(LIMIT 0|WHERE (FALSE|1 = [02]|0 = 1))$")


@dataclass(frozen=True)
class Answered:
    answer: Answer
    key: str = ""  # of a query over data, which is charged once however often it is sent
    figure: float = 0
    notes: tuple[str, ...] = ()


@dataclass
class Queries:
    """`limit` is in the estimate's unit. With None, no query over data is run."""

    rewriter: Rewriter
    limit: float | None
    refused: float = 0  # the price of the last query that did not fit `limit`
    _answers: dict[str, Answered] = field(default_factory=dict)

    def __post_init__(self) -> None:
        session = self.rewriter.session
        self._allowance = Allowance(session, figure_of(session, self.limit or 0))

    @property
    def spent(self) -> float:
        return amount_of(self.rewriter.session, self._allowance.spent)

    def columns(self, query: Query) -> Sequence[tuple[str, str]]:
        return self.rewriter.session.columns(self.rewriter.rewrite(query, Purpose.COLUMNS)[0])

    def answer(self, query: Query) -> Answered:
        session, sql = self.rewriter.session, query.text.sql
        if _gives_no_rows(sql):
            return Answered(([name for name, _ in self.columns(query)], []))
        text = replace(query.text, sql=catalog.with_changes(sql, query.version, self.rewriter))
        statement, fragment = self.rewriter.rewrite(Query(text, query.version), Purpose.RUN)
        tokens = lex(statement.sql, session.traits)
        key = repr(([token.text for token in tokens], statement.setup, statement.params))
        if key not in self._answers:
            is_free = not catalog.reads_stored_rows(tokens, session)
            notes = [
                f"A macro's query may get other rows in a real run: {d}." for d in fragment.caveats
            ]
            before = self._allowance.spent
            answer = self._run(replace(statement, most_rows=MOST_ROWS + 1), is_free, sql)
            figure = total([self._allowance.spent, -before])
            self._answers[key] = Answered(answer, "" if is_free else key, figure, tuple(notes))
        return self._answers[key]

    def _run(self, statement: Statement, is_free: bool, sql: Sql) -> Answer:
        found = self._fetch(statement, is_free, sql)
        if len(found.rows) > MOST_ROWS:
            raise CannotPriceError(f"a macro's query gives over {MOST_ROWS:,} rows: {shown(sql)}")
        rows = [tuple(row) for row in found.rows]
        if find(sql, "ORDER BY") == len(sql):  # any order is right, and one keeps the price steady
            rows.sort(key=repr)
        return [name for name, _ in found.columns], rows

    def _fetch(self, statement: Statement, is_free: bool, sql: Sql) -> Rows:
        figure = self._allowance.price(statement)  # whose errors quote no row
        try:
            if self.limit is None and not is_free:
                raise OverLimit(figure)
            return self._allowance.run(statement, is_free)
        except OverLimit as over:
            self.refused = amount_of(self.rewriter.session, figure)
            raise CannotPriceError(self._over_the_limit(over.args[0], sql)) from None
        except CannotPriceError as error:
            if is_free or isinstance(error, UnsafeCall):
                raise
            raise CannotPriceError(
                "a macro's query failed on the data, and the engine's message is withheld "
                f"since it can quote a row: {shown(sql)}"
            ) from None

    def _over_the_limit(self, figure: float, sql: Sql) -> str:
        unit = self.rewriter.session.warehouse.unit
        price = f"{amount_of(self.rewriter.session, figure):,.10g} {unit}"
        why = "query_limit is None, so none is run; set it to allow that"
        if self.limit is not None:
            why = f"query_limit is {self.limit:,.10g} {unit}, of which {self.spent:,.10g} are spent"
        return f"a macro sends a query over data, priced at {price}, and {why}: {shown(sql)}"


def _gives_no_rows(sql: Sql) -> bool:
    """`WHERE false` does not stop an aggregate, or the other side of a UNION, from giving a row."""
    if not (end := _NO_ROWS.search(outline(sql[-4:]))):
        return False
    listed = sql[find(sql, "SELECT") : find(sql, "FROM")]
    is_plain = find(sql, "UNION", "EXCEPT", "INTERSECT") == len(sql) and "(" not in bare(listed)
    return end[0] == "LIMIT 0" or is_plain
