from pathlib import Path

from kapso_cost.estimators import Dbt, DuckDB

estimate = Dbt(DuckDB(Path(__file__).with_name("shop.duckdb"), rate=1e-6, unit="million rows"))
