"""What a reader is planned on, in the place of a table that the candidate would build."""

import functools
import re
from collections.abc import Mapping

from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.tokens import Sql, compose, render, verbatim

STAND_IN = "stand_in"  # the alias of made-up rows
OPENED = "opened_definition"  # that of a definition which is planned for the spread of its values

_NESTED = re.compile(r"(?i)(array|map|row)\(")  # types that text cannot always be cast to

Columns = Mapping[str, str]  # their types, by name


def no_rows(columns: Columns, traits: Traits) -> Sql:
    return compose("SELECT {} LIMIT 0", _select_list(columns, {}, "NULL", traits))


def one_row(columns: Columns, traits: Traits) -> Sql:
    return compose("SELECT {}", _select_list(columns, {}, "NULL", traits))


def made_up(columns: Columns, rows: float, distinct: Mapping[str, float], traits: Traits) -> Sql:
    """Rows that cost nothing to make. `distinct` says how few values some columns have."""
    series = verbatim(traits.series.format(rows=min(max(round(rows), 1), 2**62)))
    repeating = {
        name: _converted(_as_text(f"n % {max(round(count), 1)}"), name, columns[name], traits)
        for name, count in distinct.items()
    }
    listed = _select_list(columns, repeating, _as_text("n"), traits)
    return compose(f"SELECT {{}} FROM {{}} AS {STAND_IN} ( n )", listed, series)


def from_stored(table: Sql, stored: Columns, columns: Columns, traits: Traits) -> Sql:
    """A stored table with new columns. It keeps its statistics, so plans stay comparable."""
    kept = {n: render(quoted(n, traits)) for n in columns if _is_like(n, stored, columns)}
    listed = _select_list(columns, kept, _as_text(traits.row_id), traits)
    return compose("SELECT {} FROM {}", listed, table)


def has_same_columns(stored: Columns, columns: Columns) -> bool:
    return list(stored) == list(columns) and all(_is_like(n, stored, columns) for n in columns)


def expected_rows(stored: float, old: float, new: float) -> float:
    """How many rows a table will have once it is built by a new query.

    `old` and `new` are the planner's guesses for the two queries, and `old` gave `stored` rows.
    The size moves the way that the guess does, and stays if the guess does.
    """
    return new if not old or old < stored < new else stored * new / old


def _is_like(name: str, stored: Columns, columns: Columns) -> bool:
    """Whether a column keeps its type, apart from a length or a precision."""
    kinds = (each.get(name, "").partition("(")[0].upper() for each in (stored, columns))
    return len(set(kinds)) == 1


def _select_list(columns: Columns, given: Mapping[str, str], source: str, traits: Traits) -> Sql:
    each = (given.get(name) or _converted(source, name, columns[name], traits) for name in columns)
    return verbatim(" , ".join(each))


def _as_text(source: str) -> str:
    # Not a constant, with which the planner could prove a reader's filter false.
    return f"CAST ( {source} AS VARCHAR )"


@functools.lru_cache(maxsize=2**16)
def _converted(source: str, name: str, kind: str, traits: Traits) -> str:
    source = "NULL" if _NESTED.match(kind) else source
    return f"CAST ( {source} AS {kind} ) AS {render(quoted(name, traits))}"
