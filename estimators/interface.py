"""What a `Warehouse` declares, is asked, answers and raises."""

import abc
import contextlib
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


class UnsafeCall(CannotPriceError):
    """Our own refusal to start a query. Any other error of a run can quote a row."""


def refuse_to_run(functions: Sequence[str] | set[str]) -> None:
    if functions:
        raise UnsafeCall(
            f"it calls {' and '.join(sorted(set(functions)))}, and only built-in functions "
            "with no side effect are ever run"
        )


class UnreadableFile(CannotPriceError):
    """Its message is not masked, as it must show the path. A URL loses its login and its query."""

    @classmethod
    def at(cls, path: str, why: str) -> "UnreadableFile":
        shown = re.sub(r"(?<=://).*@|\?.*", "...", path) if "://" in path else path
        return cls(f"it reads the file {shown}, which {why}")


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How one warehouse differs from the next. The page "Add a warehouse" has more on these."""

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

    is_ours: bool = False  # whether we wrote all of it, over scratch tables, so it needs no check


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


@dataclass(frozen=True, kw_only=True)
class Backend(abc.ABC):
    """The settings and methods of a `Warehouse`, which is built on the code that calls these."""

    files: str = "**/*.sql"
    params: Mapping[str, object] | Sequence[object] | None = field(default=None, repr=False)
    rate: float = 1.0
    unit: str = "credits"
    exclude: str | Sequence[str] = ()
    scratch: str | None = None

    @property
    @abc.abstractmethod
    def traits(self) -> Traits: ...

    @abc.abstractmethod
    def open(self) -> contextlib.AbstractContextManager[Any]:
        """Connect. What this yields is the first argument of the other methods."""

    @abc.abstractmethod
    def plan(self, connection: Any, statement: Statement) -> Plan:
        """Say what a statement would cost, without running it."""

    @abc.abstractmethod
    def describe(self, connection: Any, name: Name) -> Relation | None:
        """Look a stored relation up by its full name. None means that there is none."""

    @abc.abstractmethod
    def run(self, connection: Any, statement: Statement) -> Rows:
        """Run one query, read-only, with no result cache, and within the statement's limits.

        First refuse any function that is not built in, or that has a side effect: see `calls`.
        """

    def write(self, connection: Any, statement: Statement) -> Rows:
        """Run one statement that creates, changes or drops a scratch table, within its limits.

        Its target has been checked. Refuse functions as `run` does. Give its `figure`, if known.
        """
        raise NotImplementedError

    def columns(self, connection: Any, statement: Statement) -> Sequence[tuple[str, str]]:
        """The name and type of each column that a query would give."""
        empty = f"SELECT * FROM ({statement.sql}\n) AS described LIMIT 0"
        return self.run(connection, Statement(empty, statement.setup, statement.params)).columns

    def search_path(self, connection: Any, setup: tuple[str, ...]) -> Sequence[tuple[str, str]]:
        """Each database and schema that a bare name is sought in. It is created in the first."""
        found = self.run(connection, Statement("SELECT current_catalog, current_schema", setup))
        return [(database or "", schema or "") for database, schema in found.rows]
