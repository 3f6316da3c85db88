"""Ready-made estimators. Each is configured in one line, and none runs a candidate's SQL.

The names load on first use, because each estimate imports this package anew.
"""

from typing import TYPE_CHECKING

from kapso_cost.contract import lazy as _lazy

if TYPE_CHECKING:
    from kapso_cost.estimators.command import Command
    from kapso_cost.estimators.dbt.estimator import Dbt
    from kapso_cost.estimators.dbt.login import DbtProfile
    from kapso_cost.estimators.interface import Plan, Relation, Rows, Statement, Traits
    from kapso_cost.estimators.plan_files import PlanFile, plan_file
    from kapso_cost.estimators.warehouse import Warehouse
    from kapso_cost.estimators.warehouses.bigquery import BigQuery
    from kapso_cost.estimators.warehouses.duckdb.engine import DuckDB
    from kapso_cost.estimators.warehouses.postgresql.engine import PostgreSQL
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

_HOMES = {
    "BigQuery": "warehouses.bigquery",
    "Command": "command",
    "Dbt": "dbt.estimator",
    "DbtProfile": "dbt.login",
    "DuckDB": "warehouses.duckdb.engine",
    "PlanFile": "plan_files",
    "PostgreSQL": "warehouses.postgresql.engine",
    "Snowflake": "warehouses.snowflake",
    "Trino": "warehouses.trino",
    "Warehouse": "warehouse",
    "plan_file": "plan_files",
}

if not TYPE_CHECKING:  # or type checkers would accept any name at all
    __getattr__ = _lazy.on_first_use(__name__, dict.fromkeys(__all__, "interface") | _HOMES)
    __dir__ = __all__.copy
