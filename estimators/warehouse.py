"""The one thing that a SQL engine implements."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import require_non_negative
from kapso_cost.estimators.base import ReadyMade
from kapso_cost.estimators.interface import Backend, Name, Statement
from kapso_cost.estimators.sql.overlay.folder import patterns
from kapso_cost.estimators.sql.planning.items import price_folder
from kapso_cost.estimators.sql.reading.calls import calls_in, reads_under


@dataclass(frozen=True, kw_only=True)
class Warehouse(Backend, ReadyMade):
    """A SQL engine, and the estimator of the SQL in `files` on it.

    A subclass is a frozen dataclass that declares `traits`, `open`, `plan`, `describe` and `run`.
    None of them may write. Each raises `CannotPriceError` when the SQL is at fault, and any other
    exception for an outage, a login or a lock. To verify, it also needs `write`.

    `scratch` is a schema for the tables of `verify`, where the login has no temporary ones.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.files, str):
            raise TypeError(f"files must be one file, folder or glob, as text, not {self.files!r}")
        if not isinstance(self.params, Mapping | list | tuple | None):
            raise TypeError(f"params must be a dict or a list, not a {type(self.params).__name__}")
        if not isinstance(self.scratch, str | None):
            raise TypeError(f"scratch must be the name of a schema, not {self.scratch!r}")
        patterns(self.exclude)
        require_non_negative("rate", self.rate)

    def calls(self, connection: Any, statement: Statement) -> set[Name]:
        """The functions that a statement calls, with those in the stored views under it.

        Names are as written, in lower case. Any word before a bracket counts, even `in`.
        """
        queries = reads_under(self, connection, statement).queries
        return {name for sql in queries for name in calls_in(sql, self.traits)}

    def _estimate(self, root: Path) -> CostEstimate:
        return price_folder(self, root)
