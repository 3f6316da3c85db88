"""The public suite, on every engine but Trino, which test_trino.py has."""

import ast

import pytest

from clouds import BigQueryServer, SnowflakeServer, serving
from kapso_cost import estimators
from kapso_cost.estimators import BigQuery, DuckDB, PostgreSQL, Snowflake
from kapso_cost.testing import WarehouseSuite
from support import ROOT

SETUP = ";".join(WarehouseSuite.SETUP)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("conformance") / "shop.duckdb"
    with pytest.importorskip("duckdb").connect(path) as connection:
        connection.execute(SETUP)
    return str(path)


@pytest.fixture(scope="module")
def conninfo(postgresql):
    with pytest.importorskip("psycopg").connect(postgresql) as connection:
        connection.execute(f"CREATE SCHEMA suite; SET search_path = suite; {SETUP}")
        connection.execute("ANALYZE big, little, sink")
    return f"{postgresql} options=-csearch_path=suite"


@pytest.fixture(scope="class")
def server(request):
    pytest.importorskip("duckdb")
    with serving(request.cls.Server()) as server:
        server.execute(SETUP)
        yield server


class TestDuckDB(WarehouseSuite):
    @pytest.fixture
    def warehouse(self, database):
        return DuckDB(database)


class TestPostgreSQL(WarehouseSuite):
    @pytest.fixture
    def warehouse(self, conninfo):
        return PostgreSQL(conninfo)


class TestBigQuery(WarehouseSuite):
    Server = BigQueryServer

    @pytest.fixture
    def warehouse(self, no_cloud, server):
        pytest.importorskip("google.cloud.bigquery")
        return BigQuery(client=server.client)


class TestSnowflake(WarehouseSuite):
    Server = SnowflakeServer

    @pytest.fixture
    def warehouse(self, no_cloud, server):
        pytest.importorskip("snowflake.connector")
        return Snowflake(connect=server.connect, rate=1)


class TestAStrangers(WarehouseSuite):
    @pytest.fixture
    def warehouse(self, database):
        from stranger import Metered

        return Metered(database)


@pytest.mark.parametrize("path", ["estimators/warehouses/trino.py", "tests/estimators/stranger.py"])
def test_a_warehouse_needs_only_public_names(path):
    import kapso_cost

    public = {"kapso_cost": kapso_cost.__all__, "kapso_cost.estimators": estimators.__all__}
    for line in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(line, ast.Import):
            assert not any(each.name.startswith("kapso_cost") for each in line.names)
        elif isinstance(line, ast.ImportFrom) and (line.level or "kapso_cost" in line.module):
            assert {each.name for each in line.names} <= set(public.get(line.module, ()))
