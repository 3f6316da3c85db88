"""The public suite, on every engine but Trino, which test_trino.py has."""

import ast

import pytest

import kapso_cost
from clouds import BigQueryServer, SnowflakeServer, serving
from kapso_cost import estimators
from kapso_cost.estimators import BigQuery, DuckDB, PostgreSQL, Snowflake, toolkit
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


def test_a_warehouse_needs_only_public_names():
    public = {module.__name__: module.__all__ for module in (kapso_cost, estimators, toolkit)}
    built_in = (ROOT / "estimators/warehouses").rglob("*.py")
    for path in [*built_in, ROOT / "tests/estimators/stranger.py"]:
        for line in ast.walk(ast.parse(path.read_text())):
            if isinstance(line, ast.Import):
                assert not any(each.name.startswith("kapso_cost") for each in line.names), path
            elif isinstance(line, ast.ImportFrom) and "kapso_cost" in line.module:
                names, is_own = {each.name for each in line.names}, ".warehouses" in line.module
                assert is_own or names <= set(public.get(line.module, ())), path
