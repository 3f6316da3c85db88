from pathlib import Path

from kapso_cost.estimators import DuckDB

estimate = DuckDB(Path(__file__).with_name("shop.duckdb"), rate=1e-6, unit="million rows")
