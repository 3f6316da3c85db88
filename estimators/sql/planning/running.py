"""The one way by which a query is ever run: checked, priced, and held to a limit."""

import re
from dataclasses import dataclass, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Rows, Statement
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning.items import total
from kapso_cost.estimators.sql.reading.parsing import parse
from kapso_cost.estimators.sql.reading.tokens import Sql, lex, outline, shown
from kapso_cost.estimators.sql.reading.writes import is_query

_WRITES = re.compile(
    r";|\bSYSTEM\$|\b(NEXTVAL|SETVAL)\b"
    r"|(?<!\. )(?<!AS )\b(INTO|FOR (NO KEY |KEY )?(UPDATE|SHARE))\b"
)
_VERBS = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE)\b")


class OverLimit(Exception):
    """A query was too dear to run. The argument is its figure."""


@dataclass
class Allowance:
    """Runs queries while their sum is within `limit`, in the warehouse's own figure."""

    session: Session
    limit: float
    spent: float = 0

    def price(self, statement: Statement) -> float:
        """The figure of a statement, which must be one query that only reads."""
        require_read_only(lex(statement.sql, self.session.traits), self.session)
        return self.session.plan(statement).figure

    def run(self, statement: Statement, is_free: bool = False) -> Rows:
        """Run a query, or raise `OverLimit`. One that `is_free` is limited only in time."""
        figure = self.price(statement)
        if is_free:
            return self.session.run(statement)
        if total([self.spent, figure]) > self.limit:
            raise OverLimit(figure)
        left, self.spent = self.limit - self.spent, total([self.spent, figure])
        return self.session.run(replace(statement, ceiling=left))


def require_read_only(sql: Sql, session: Session) -> None:
    """Refuse all but one query that only reads. Its functions are for the engine to check."""
    parsed = parse(sql, session.traits)
    words = outline(sql)
    writes = any(table.is_target for table in parsed.tables) if parsed else _VERBS.search(words)
    if not is_query(sql) or writes or _WRITES.search(words):
        raise CannotPriceError(f"only one query that has no side effect is ever run: {shown(sql)}")
