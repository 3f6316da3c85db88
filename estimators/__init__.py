"""Ready-made estimators. Each is configured in one line, and none runs a candidate's SQL."""

from kapso_cost.estimators._command import Command
from kapso_cost.estimators._dbt.estimator import Dbt
from kapso_cost.estimators._dbt.login import DbtProfile
from kapso_cost.estimators._engines.bigquery import BigQuery
from kapso_cost.estimators._engines.duckdb import DuckDB
from kapso_cost.estimators._engines.postgresql import PostgreSQL
from kapso_cost.estimators._engines.snowflake import Snowflake
from kapso_cost.estimators._plan_file import PlanFile

__all__ = [
    "BigQuery",
    "Command",
    "Dbt",
    "DbtProfile",
    "DuckDB",
    "PlanFile",
    "PostgreSQL",
    "Snowflake",
    "plan_file",
]

plan_file = PlanFile()
