"""Ready-made estimators. Each is configured in one line, and none runs the candidate."""

from kapso_cost.estimators._engines.duckdb import DuckDB
from kapso_cost.estimators._engines.postgresql import PostgreSQL
from kapso_cost.estimators._plan_file import PlanFile

__all__ = ["DuckDB", "PlanFile", "PostgreSQL", "plan_file"]

plan_file = PlanFile()
