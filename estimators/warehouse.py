"""The one thing that a SQL engine implements."""

import abc
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import require_non_negative
from kapso_cost.estimators.base import ReadyMade
from kapso_cost.estimators.sql.calls import calls_in, reads_under
from kapso_cost.estimators.sql.files import patterns
from kapso_cost.estimators.sql.folder import price_folder
from kapso_cost.estimators.values import Name, Plan, Relation, Rows, Statement, Traits


@dataclass(frozen=True, kw_only=True)
class Warehouse(ReadyMade):
    """A SQL engine, and the estimator of the SQL in `files` on it.

    A subclass is a frozen dataclass that declares `traits` and has the four abstract methods.
    None of them may write. Each raises `CannotPriceError` when the SQL is at fault, and any other
    exception for an outage, a login or a lock. To verify, it also needs `write`.

    `scratch` is a schema for the tables of `verify`, where the login has no temporary ones.
    """

    files: str = "**/*.sql"
    params: Mapping[str, object] | Sequence[object] | None = field(default=None, repr=False)
    rate: float = 1.0
    unit: str = "credits"
    exclude: str | Sequence[str] = ()
    scratch: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.files, str):
            raise TypeError(f"files must be one file, folder or glob, as text, not {self.files!r}")
        if not isinstance(self.params, Mapping | list | tuple | None):
            raise TypeError(f"params must be a dict or a list, not a {type(self.params).__name__}")
        if not isinstance(self.scratch, str | None):
            raise TypeError(f"scratch must be the name of a schema, not {self.scratch!r}")
        patterns(self.exclude)
        require_non_negative("rate", self.rate)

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

    def calls(self, connection: Any, statement: Statement) -> set[Name]:
        """The functions that a statement calls, with those in the stored views under it.

        Names are as written, in lower case. Any word before a bracket counts, even `in`.
        """
        queries = reads_under(self, connection, statement).queries
        return {name for sql in queries for name in calls_in(sql, self.traits)}

    def _estimate(self, root: Path) -> CostEstimate:
        return price_folder(self, root)
