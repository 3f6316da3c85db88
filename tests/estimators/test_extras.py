import sys

import pytest

from kapso_cost.estimators import BigQuery, Dbt, DuckDB, PostgreSQL, Snowflake, Trino
from support import output, python


def test_no_client_is_imported_until_it_is_used():
    code = "import sys, kapso_cost.estimators; print(*sys.modules)"
    clients = {"dbt", "duckdb", "google.auth", "psycopg", "snowflake.connector", "sqlglot", "trino"}
    assert not clients & set(output(python(code)).split())


@pytest.mark.parametrize(
    ("estimator", "module", "advice"),
    [
        (BigQuery(), "google.cloud.bigquery", "bigquery extra, which needs Python 3.11"),
        (Snowflake(rate=1), "snowflake.connector", "snowflake extra, which needs Python 3.11"),
        (PostgreSQL(), "psycopg", "postgresql extra"),
        (DuckDB("a"), "duckdb", "duckdb extra"),
        (Trino("a"), "trino", "trino extra"),
        (Dbt(DuckDB("a")), "dbt.cli", "dbt extra"),
    ],
)
@pytest.mark.usefixtures("no_cloud")
def test_a_missing_client_names_its_extra(price, monkeypatch, estimator, module, advice):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"install kapso-cost with its {advice}"):
        price(estimator, "SELECT 1")
