"""DuckDB's planner, asked through EXPLAIN on a connection that can change nothing."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip, one_line
from kapso_cost.estimators._engines.duckdb_plan import rows_handled
from kapso_cost.estimators._sql import estimator as _sql

# A read-only database alone would still allow COPY ... TO, and downloading extensions.
_LOCKED: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "lock_configuration": True,
}
_TABLE_SIZES = """
    SELECT concat_ws('.', database_name, schema_name, table_name), estimated_size
    FROM duckdb_tables()
"""


@dataclass(frozen=True)
class DuckDB(_sql.SqlEstimator):
    """The rows that the operators of the queries in `files` are expected to handle, times `rate`.

    `database` is the caller's file, not one in the candidate, and is opened read-only.
    """

    database: str | os.PathLike[str]

    def _estimate(self, root: Path) -> CostEstimate:
        _sql.require_extra("duckdb", "duckdb")
        import duckdb

        texts = _sql.read_files(root, self.files)
        with duckdb.connect(os.fspath(self.database), read_only=True, config=_LOCKED) as connection:
            sizes = dict(connection.execute(_TABLE_SIZES).fetchall())

            def plan(text: str) -> Iterator[float]:
                for statement in connection.extract_statements(text):
                    if statement.type != duckdb.StatementType.SELECT:
                        shown = clip(one_line(statement.query), 80)
                        raise ValueError(f"only a SELECT has a price, not: {shown}")
                    [query] = connection.extract_statements(
                        f"EXPLAIN (FORMAT JSON) {statement.query}"
                    )
                    [[_, operators]] = connection.execute(query).fetchall()
                    yield rows_handled(json.loads(operators), sizes)

            rows = _sql.add_up(texts, plan, (ValueError, duckdb.Error))
        return self._priced(rows, "rows", "DuckDB's estimated rows")
