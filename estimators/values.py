"""What a `Warehouse` declares, is asked, and answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kapso_cost.contract.errors import CannotPriceError

Name = tuple[str, ...]
"""A relation's database, schema and name, without quotes, in the case that the engine stores."""

# A scratch table's name says when it may be swept, and which machine and process have made it.
SCRATCH_TABLE = re.compile(r"(?i)kapso_cost_(\d+)_([0-9a-f]{8})_(\d+)_\d+")

_NOTHING = "(?!)"


class AccessDenied(CannotPriceError):
    """The login lacks a right. A write is then priced by its query, and a view as it is stored."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How one warehouse differs from the next. The page "Add a warehouse" explains each field."""

    dialect: str  # sqlglot's name for it
    figure: str  # the key of its own figures in an estimate's metadata
    basis: str
    per: int = 1  # how much of the figure `rate` is for

    # What it can do.
    workers: int = 1
    is_exclusive: bool = False  # whether a connection locks other processes out
    plans_writes: bool = False
    estimates_rows: bool = False
    checks_constraints: bool = True
    row_written: float = 0
    value_written: float = 0

    # SQL for it to plan in the place of a table.
    series: str = "generate_series(1, {rows})"
    row_id: str = ""
    unpruned: str = "LIMIT 9223372036854775807"

    # How `verify` makes scratch tables, and holds them to its cap.
    has_temporary_tables: bool = True
    scratch: Name = ()  # a schema that ends with the connection, to use in their place
    like: str = "AS SELECT * FROM {} LIMIT 0"  # what follows CREATE TABLE, for an empty copy
    analyze: str = ""  # the statement that gathers a table's statistics
    has_indexes: bool = False  # whether a stored table's `layout` is its indexes
    nests_recursion: bool = True  # whether a subquery may start with WITH RECURSIVE
    catalog_depth: int = 1  # how many parts of a schema's name stand before INFORMATION_SCHEMA
    is_the_bill: bool = False  # whether the figure is what is billed, and time is not
    pace: float = 0  # the figure that a slow second gets through. With 0, only the deadline holds
    least_seconds: float = 10  # that any statement may take

    # SQL by which `verify` compares rows. It needs none of these where a cast to text is exact.
    exact_text: str = ""  # any value as text with no collation, the same only for the same value
    exact_by_type: tuple[tuple[str, str], ...] = ()  # the same, for types that match a pattern
    row_hash: str = ""  # a list of values as 64 bits, whose SUM does not overflow. For speed only
    text_hash: str = "{}"  # a text, as it enters `row_hash`

    # Where its names lead.
    temporary_schemas: tuple[str, ...] = ()
    default_schema: str = ""

    # How its scripts are written. The last five match a statement's words, in upper case.
    placeholder: str = r"(\?)"
    marker: str = ""
    template: str = _NOTHING  # what its client replaces with a value's text, even in a string
    client_command: str = _NOTHING
    setup: str = _NOTHING
    session_setting: str = _NOTHING  # one that changes values and no plan, such as a time zone
    variable: str = _NOTHING
    free: str = _NOTHING
    refused: str = _NOTHING


@dataclass(frozen=True)
class Statement:
    """One statement, to be planned or run after those in `setup`, such as a `USE`."""

    sql: str
    setup: tuple[str, ...] = ()
    params: tuple[tuple[str, object], ...] = ()  # each marker in `sql`, with its value
    growth: Mapping[Name, float] = field(default_factory=dict)  # of stored tables, as a factor

    # The limits of a run.
    seconds: float = 30
    ceiling: float | None = None  # of its figure
    most_rows: int = 100_000  # to fetch
    memory: int | None = None  # the bytes that an engine inside our process may hold


@dataclass(frozen=True)
class Plan:
    """What a statement is expected to cost, in the warehouse's own figure, and to give."""

    figure: float
    rows: float = 0
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Relation:
    """A stored table or view."""

    columns: Mapping[str, str]  # their types, by name
    query: str = ""  # a view's, or the statement that created it
    kind: str = "table"  # or "view", or another of the engine's words, in lower case
    layout: frozenset[str] = frozenset()  # the columns by which a reader can skip rows
    required_filter: str = ""  # one that keeps every row, where a reader must have one


@dataclass(frozen=True)
class Rows:
    """What a statement gave, and what it cost if the engine measured that."""

    columns: Sequence[tuple[str, str]] = ()  # a name and a type each
    rows: Sequence[Sequence[Any]] = ()
    figure: float | None = None
    seconds: float | None = None  # without the checks before it
