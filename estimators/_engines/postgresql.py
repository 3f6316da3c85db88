"""PostgreSQL's planner, asked through EXPLAIN.

Nothing here trusts the split: a statement goes by the extended protocol, which
refuses a second one, after an options list that leaves no place for ANALYZE,
in a read-only transaction that is rolled back.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip, one_line
from kapso_cost.estimators._sql import estimator as _sql

if TYPE_CHECKING:
    from psycopg import Connection

# If we are killed, the server should not go on planning for ever.
_LIMIT_PLANNING = """
    SELECT set_config('statement_timeout', '60s', true)
    WHERE current_setting('statement_timeout') = '0'
"""


@dataclass(frozen=True)
class PostgreSQL(_sql.SqlEstimator):
    """The planner's total cost of the SQL in `files`, times `rate`.

    It connects as libpq does: by `conninfo`, the PG* variables and ~/.pgpass.
    """

    conninfo: str = field(default="", repr=False)

    def _estimate(self, root: Path) -> CostEstimate:
        _sql.require_extra("postgresql", "pglast", "psycopg")
        texts = _sql.read_files(root, self.files)
        with contextlib.closing(_connect(self.conninfo)) as connection:  # never commits
            connection.read_only = True
            connection.execute(_LIMIT_PLANNING)

            def plan(text: str) -> Iterator[float]:
                return (_explain(connection, statement) for statement in _split(text))

            costs = _sql.add_up(texts, plan, (ValueError,))
        return self._priced(costs, "planner_cost", "PostgreSQL's planner cost")


def _split(text: str) -> Sequence[str]:
    import pglast

    try:
        return [str(statement) for statement in pglast.split(text)]
    except pglast.parser.ParseError as error:
        problem, position = error.args
        line = text[:position].count("\n") + 1
        raise ValueError(f"{problem}, on line {line}") from None


def _connect(conninfo: str) -> "Connection[Any]":
    import psycopg

    # libpq quotes what it cannot parse, and takes the rest of a password for a host.
    try:
        parts = psycopg.conninfo.conninfo_to_dict(conninfo)
    except psycopg.Error:
        parts = None
    places = ("host", "port", "dbname") if conninfo.startswith("postgres") else ()
    if parts is None or any("@" in str(parts.get(place)) for place in places):
        raise ValueError(
            "conninfo is malformed, and is not shown as it may hold a password; "
            "quote special characters, or percent-encode them in a URI"
        )
    try:
        return psycopg.connect(conninfo, client_encoding="UTF8", prepare_threshold=None)
    except psycopg.Error as error:
        raise ConnectionError(f"cannot reach PostgreSQL: {error}") from None


def _explain(connection: "Connection[Any]", statement: str) -> float:
    import psycopg

    shown = clip(one_line(statement), 80)
    try:
        # Binary results are what makes psycopg use the extended protocol.
        query = f"EXPLAIN (FORMAT JSON) {statement}".encode()
        [[plans]] = connection.execute(query, binary=True).fetchall()
    except psycopg.Error as error:
        # It parsed alone, so if it does not after EXPLAIN, it is of a kind with no plan.
        is_syntax = isinstance(error, psycopg.errors.SyntaxError)
        if is_syntax and error.diag.source_function == "scanner_yyerror":
            raise ValueError(f"PostgreSQL has no plan for: {shown}") from None
        raise ValueError(f"{error.diag.message_primary or error}, in: {shown}") from None
    if not plans or not all(isinstance(plan, dict) for plan in plans):
        raise ValueError(f"PostgreSQL has no plan for: {shown}")
    return _sql.total(plan["Plan"]["Total Cost"] for plan in plans)
