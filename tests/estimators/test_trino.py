"""A real Trino, which `tox -e trino` asks for by setting KAPSO_COST_TRINO."""

import contextlib
import os
import socket
from dataclasses import replace

import psutil
import pytest

from kapso_cost import CannotPriceError, EstimatorRaisedError
from kapso_cost.estimators import Statement, Trino
from kapso_cost.estimators.sql.session import Session
from kapso_cost.estimators.toolkit import UnsafeCall
from kapso_cost.testing import WarehouseSuite
from proofs import measured
from trino_server import running_trino

pytestmark = pytest.mark.skipif(not os.environ.get("KAPSO_COST_TRINO"), reason="run tox -e trino")

OTHERS = [
    "CREATE TABLE unknown AS SELECT * FROM little",
    "CALL system.drop_stats('shop', 'unknown')",
    "CREATE TABLE parted WITH (partitioned_by = ARRAY['kind']) AS SELECT n, kind FROM big",
    "CREATE TABLE memory.default.bare AS SELECT * FROM big",
    "CREATE FUNCTION memory.default.own(n bigint) RETURNS bigint RETURN n",
    "CREATE VIEW calling AS SELECT memory.default.own(n) AS n FROM little",
]


@pytest.fixture(scope="module")
def server():
    with running_trino() as started:
        yield started


@pytest.fixture(scope="module")
def warehouse(server):
    from trino.dbapi import connect

    place = {"port": server[0], "user": "tester", "catalog": "hive", "schema": "shop"}
    with connect("127.0.0.1", **place) as connection:
        for sql in ["CREATE SCHEMA shop", *WarehouseSuite.SETUP, *OTHERS]:
            connection.cursor().execute(sql).fetchall()
    return Trino("127.0.0.1", **place)


@pytest.fixture
def session(warehouse):
    with contextlib.closing(Session(warehouse)) as session:
        yield session


class TestTrino(WarehouseSuite):
    pass


def test_the_server_listens_on_loopback_only(server):
    sockets = psutil.Process(server[1]).net_connections()
    addresses = {
        each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"
    }
    assert addresses == {"127.0.0.1"}


def test_it_keeps_the_contract(warehouse, cost_candidate):
    cost_candidate({"a.sql": "SELECT n FROM big"}).assert_contract(warehouse, unit="credits")


def test_a_table_with_no_statistics_is_named(warehouse, price):
    with pytest.raises(CannotPriceError, match="the table hive.shop.unknown has no statistics"):
        price(warehouse, "SELECT count(*) FROM big JOIN unknown USING (n)")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(a.n + b.n) FROM big a, little b",
        "SELECT sum(a.n + b.n) FROM big a JOIN big b ON a.n % 1000 = b.n % 1000",
        "SELECT sum(a.n + b.n) FROM big a LEFT JOIN little b ON a.kind < b.n",
        "SELECT sum(a.n + b.n) FROM big a JOIN big b ON a.kind = b.kind WHERE a.n % 20 = 0",
        "SELECT sum(n) OVER (ORDER BY n) FROM big UNION ALL SELECT 1",
        "SELECT n FROM big ORDER BY n LIMIT 5",
        "SELECT n FROM parted WHERE kind = 1",
    ],
)
def test_a_price_is_near_the_rows_that_a_run_handles(session, warehouse, sql):
    handled = measured(warehouse, f"SELECT * FROM ({sql}) AS named ({names(session, sql)})")
    assert 1 / 4 < session.plan(Statement(sql)).figure / handled < 3


def names(session, sql):
    return ", ".join(f"c{n}" for n, _ in enumerate(session.columns(Statement(sql))))


def test_a_join_with_no_statistics_for_its_keys_is_noted(warehouse, price):
    sql = "SELECT * FROM memory.default.bare a JOIN memory.default.bare b USING (kind)"
    assert "no statistics for a join's keys" in price(warehouse, sql).metadata["notes"][0]


def test_rows_that_no_plan_counts_are_an_error(warehouse, price):
    with pytest.raises(CannotPriceError, match="how many rows sequence gives"):
        price(warehouse, "SELECT count(*) FROM TABLE(sequence(1, 1000000000)) LIMIT 1")


def test_a_use_and_parameters_are_honoured(warehouse, price):
    sql = "USE memory.default; SET SESSION spill_enabled = false; SELECT :n + n FROM bare"
    assert price(replace(warehouse, params={"n": 5}), sql).amount == 10_000


def test_a_new_table_may_have_nested_columns(warehouse, price):
    sql = "CREATE TABLE x AS SELECT n, ARRAY[n] AS ns FROM big; SELECT n, cardinality(ns) FROM x"
    assert 20_000 <= price(warehouse, sql).amount <= 50_000


def test_a_stored_function_is_not_run(warehouse, session):
    from trino.dbapi import connect

    for sql in ["SELECT memory.default.own(1)", "SELECT n FROM calling"]:
        with pytest.raises(UnsafeCall, match="calls memory.default.own, and only built-in"):
            session.run(Statement(sql))
    login = {
        "port": warehouse.port,
        "user": "a",
        "http_headers": {"X-Trino-Path": "memory.default"},
    }
    with_path = Trino(connect=lambda: connect("127.0.0.1", **login))
    with with_path.open() as connection, pytest.raises(UnsafeCall, match="calls own, and"):
        with_path.run(connection, Statement("SELECT own(1)"))


def test_a_run_ends_in_time(session):
    with pytest.raises(ConnectionError, match="exceeded .*time limit"):
        session.run(Statement("SELECT sum(a.n + b.n + c.n) FROM big a, big b, big c", seconds=1))


def test_a_server_that_is_down_is_not_the_candidates_fault(warehouse, cost_candidate):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = replace(warehouse, port=closed.getsockname()[1])
        with pytest.raises(EstimatorRaisedError, match="Trino did not answer") as caught:
            cost_candidate({"a.sql": "SELECT 1"}).estimate(down)
    assert not isinstance(caught.value, CannotPriceError)
