"""A real Trino, which `tox -e trino` asks for by setting KAPSO_COST_TRINO."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from dbt_projects import model, notes_on, profile, project, ref, require_adapter, table, view
from kapso_cost import CannotPriceError, EstimatorRaisedError, estimate_in_worktree
from kapso_cost.estimators import Dbt, Statement, Trino
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.toolkit import UnsafeCall
from kapso_cost.testing import WarehouseSuite
from proofs import measured, verdict, verify
from support import COMMAND, branch, commit, init
from trino_server import running_trino

pytestmark = pytest.mark.skipif(not os.environ.get("KAPSO_COST_TRINO"), reason="run tox -e trino")

UUID = "CAST('00000000-0000-0000-0000-00000000000' || CAST({} AS varchar) AS uuid)"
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
        for sql in ["CREATE SCHEMA shop", "CREATE SCHEMA spare", *WarehouseSuite.SETUP, *OTHERS]:
            connection.cursor().execute(sql).fetchall()
    return Trino("127.0.0.1", scratch="memory.default", **place)


@pytest.fixture
def session(warehouse):
    with contextlib.closing(Session(warehouse)) as session:
        yield session


class TestTrino(WarehouseSuite):
    pass


def test_without_a_scratch_schema_the_error_names_the_setting(warehouse):
    with pytest.raises(ValueError, match=r'no temporary tables.*Trino\(scratch="..."\)'):
        verify(replace(warehouse, scratch=None), "SELECT n FROM big", "SELECT n + 0 AS n FROM big")


def test_the_servers_log_shows_only_scratch_writes_and_none_is_left(warehouse, session):
    def ask(sql):
        return {first for first, *_ in session.run(Statement(sql)).rows}

    log = "SELECT query FROM system.runtime.queries"
    before, script = ask(log), "INSERT INTO sink SELECT n, kind FROM little WHERE n > {}".format
    assert verdict(replace(warehouse, scratch="spare"), script(-1), script(-2)) == "same"
    writes = [sql for sql in ask(log) - before if re.search(r"\b(CREATE|INSERT|DROP)\b", sql)]
    assert writes
    assert all(re.match(r'[A-Z ]+ "hive"."spare"."kapso_cost_', sql) for sql in writes)
    assert not ask("SELECT table_name FROM information_schema.tables WHERE table_schema = 'spare'")


@pytest.mark.parametrize(
    ("value", "other"),
    [
        ("from_unixtime(n, 'UTC') AT TIME ZONE 'America/New_York'", "from_unixtime(n, 'UTC')"),
        ("to_utf8(CAST(n AS varchar))", "to_utf8(CAST(kind AS varchar))"),
        ("CAST(CAST(n AS varchar) AS char(3))", "CAST(CAST(kind AS varchar) AS char(3))"),
        ("n * INTERVAL '1' DAY", "kind * INTERVAL '1' DAY"),
        (UUID.format("n"), UUID.format("kind")),
    ],
)
def test_zones_and_values_with_no_json_are_compared(warehouse, value, other):
    engine, query = warehouse, "SELECT {} AS v FROM {}".format
    assert verdict(engine, query(value, "little"), query(value, "lower_view")) == "same"
    assert verdict(engine, query(value, "little"), query(other, "little")).endswith("see v")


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


def priced_after_init(repo, *kind, **env):
    def run(*arguments):
        done = subprocess.run(
            [COMMAND, *arguments], cwd=repo, env=os.environ | env, stdout=-1, check=True
        )
        return done.stdout

    run("init", *kind)
    return json.loads(run("try", "--json"))


def test_init_needs_only_variables(warehouse, tmp_path):
    repo = init(tmp_path / "shop", {"a.sql": "SELECT n FROM big"})
    place = {"TRINO_HOST": "127.0.0.1", "TRINO_PORT": str(warehouse.port), "TRINO_USER": "tester"}
    priced = priced_after_init(repo, "trino", **place, TRINO_CATALOG="hive", TRINO_SCHEMA="shop")
    assert (priced["amount"], priced["unit"]) == (10_000, "rows")


def test_a_dbt_project_is_priced_on_what_dbt_built(warehouse, session, tmp_path):
    require_adapter("trino")
    login = {"host": "127.0.0.1", "port": warehouse.port, "user": "tester", "threads": 2}
    rows = "select n, kind from hive.shop.big"
    newer = rows + " {% if is_incremental() %} where n > 9000 {% endif %}"
    elsewhere = """
        {% set there = execute and adapter.check_schema_exists('memory', 'default') %}
        select n from {{ 'memory.default.bare' if there else 'hive.shop.little' }}
    """
    files = project() | profile(type="trino", catalog="hive", schema="marts", **login)
    files |= view("staged", f"{rows} where kind = 1") | table("elsewhere", elsewhere)
    files |= table("facts", f"select * from {ref('staged')}")
    files |= table("top", f"select * from {ref('facts')} order by n")
    files |= model("appended", "incremental", newer) | {"seeds/codes.csv": "id,name\n1,a\n2,b\n"}
    files |= {
        "models/a.yml": {
            "models": [{"name": "top", "columns": [{"name": "n", "data_tests": ["unique"]}]}]
        }
    }
    repo = init(tmp_path / "shop", files | {".gitignore": "target\nlogs"})
    build = [Path(sys.executable).with_name("dbt"), "build", "--quiet"]
    subprocess.run(build, cwd=repo, env=os.environ | {"DO_NOT_TRACK": "1"}, check=True)
    (repo / "target/run_results.json").unlink()  # or the prices would be its seconds
    before = priced_after_init(repo)["metadata"]["breakdown"]
    assert before["elsewhere"] == 2 * 10_000
    assert before["appended"] == pytest.approx(10_000 + 1000, rel=0.01)  # it stores a tenth
    commit(repo, {})

    routed = {"client_tags": ["big"], "grants": {"select": ["analyst"]}}
    fresh = table("fresh", f"select name from {ref('codes')}", **routed)
    branch(repo, "wider", view("staged", rows) | fresh)
    estimate = estimate_in_worktree(Dbt(command="build"), repo=repo, ref="wider", timeout=300)
    after = estimate.metadata["breakdown"]
    assert after["top"] > 3 * before["top"]
    assert min(after["unique_top_n"], after["fresh"], after["codes"]) > 0
    assert after["appended"] == before["appended"]
    assert "client_tags is new" in notes_on(estimate, "fresh")
    assert session.describe(("hive", "marts", "fresh")) is None
