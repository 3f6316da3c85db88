"""What readers get in the place of a table that the candidate would build differently."""

from dataclasses import dataclass

from kapso_cost.estimators.sql.session import STAND_IN, Shape
from kapso_cost.estimators.sql.tokens import Sql, Token, compose, joined, quoted


@dataclass(frozen=True)
class StandIn:
    query: Sql | None  # None if the stored table has the right columns
    rows: float
    growth: float = 1  # of the stored table, if it is made of that


def made_up(new: Shape) -> StandIn:
    """Rows that cost nothing to make, in the number and with the columns expected."""
    rows = max(round(new.rows), 1)
    columns = joined(",", (_column(name, kind, "n") for name, kind in new.columns.items()))
    series = f"generate_series ( 1 , {rows} ) AS {STAND_IN} ( n )"
    return StandIn(compose(f"SELECT {{}} FROM {series}", columns), rows)


def from_stored(table: Sql, stored: Shape, new: Shape, rows: float, row_id: str) -> StandIn:
    """The stored table keeps its statistics and indexes, so readers' plans stay comparable."""
    growth = max(rows, 1) / stored.rows
    if new.columns == stored.columns:
        return StandIn(None, rows, growth)
    columns = (
        quoted(name) if stored.columns.get(name) == kind else _column(name, kind, row_id)
        for name, kind in new.columns.items()
    )
    return StandIn(compose("SELECT {} FROM {}", joined(",", columns), table), rows, growth)


def expected_rows(stored: float, old: float | None, new: float) -> float:
    """`old` and `new` are the planner's guesses for the two queries. `stored` is what `old` gave.

    So the size moves the way that the guess does, and stays if the guess does.
    """
    if old and new <= old:
        return stored * new / old
    return max(stored, new)


def _column(name: str, kind: str, source: str) -> Sql:
    # Not a constant, with which the planner could prove a reader's filter false.
    template = f"CAST ( CAST ( {source} AS VARCHAR ) AS {{}} ) AS {{}}"
    return compose(template, (Token(kind, kind.upper()),), quoted(name))
