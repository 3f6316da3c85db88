"""Ready-made estimators. Each is configured in one line, and none runs a candidate's SQL."""

from kapso_cost.estimators.command import Command
from kapso_cost.estimators.dbt.estimator import Dbt
from kapso_cost.estimators.dbt.login import DbtProfile
from kapso_cost.estimators.plan_files import PlanFile
from kapso_cost.estimators.values import Plan, Relation, Rows, Statement, Traits
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.estimators.warehouses.bigquery import BigQuery
from kapso_cost.estimators.warehouses.duckdb import DuckDB
from kapso_cost.estimators.warehouses.postgresql import PostgreSQL
from kapso_cost.estimators.warehouses.snowflake import Snowflake
from kapso_cost.estimators.warehouses.trino import Trino

__all__ = [
    "BigQuery",
    "Command",
    "Dbt",
    "DbtProfile",
    "DuckDB",
    "Plan",
    "PlanFile",
    "PostgreSQL",
    "Relation",
    "Rows",
    "Snowflake",
    "Statement",
    "Traits",
    "Trino",
    "Warehouse",
    "plan_file",
]

plan_file = PlanFile()
