"""What the platforms' own docs say that they refuse, limit or hide."""

import contextlib
import json

import pytest

from clouds import GIB
from kapso_cost import CannotPriceError
from kapso_cost.estimators import BigQuery, Snowflake, Statement, Trino
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.sql.overlay.entries import Overlay
from kapso_cost.estimators.sql.overlay.script import Script
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.toolkit import UnsafeCall, lex
from proofs import verdict

pytestmark = pytest.mark.heavy

TABLES = "SELECT table_name FROM information_schema.tables"
COUNTING = """WITH RECURSIVE start AS (SELECT id FROM sales.users),
    up AS (SELECT id FROM start UNION ALL SELECT up.id + 2 FROM up WHERE id < 3)
    SELECT u.id FROM up AS u"""


@pytest.fixture
def on_snowflake(snowflake):
    """At one credit for each GiB, as is `on_bigquery`."""
    return Snowflake(connect=snowflake.connect, rate=1024)


@pytest.fixture
def on_bigquery(bigquery):
    return BigQuery(client=bigquery.client, rate=1024)


def ask(engine, query, script="", limit=None):
    """The rows that a macro gets for its query, after a script."""
    with contextlib.closing(Session(engine)) as session:
        (state := Script(Overlay(session))).follow(script)
        asked = state.query(lex(query, engine.traits))
        return Queries(Rewriter(session), limit).answer(asked).answer[1]


def test_snowflake_answers_a_look_up_that_it_cannot_explain(on_snowflake):
    assert ask(on_snowflake, TABLES) == [("EVENTS",), ("USERS",)]
    assert ("NEW",) in ask(on_snowflake, TABLES, "CREATE TABLE new AS SELECT 1 AS id")


@pytest.mark.parametrize(
    ("sql", "amount"),
    [
        (TABLES, 0),
        (f"{TABLES}, events", 1024),
        ("SELECT * FROM listing JOIN users ON true", 1),
        ("DELETE FROM users WHERE id < (SELECT count(*) FROM listing)", 1),
    ],
)
def test_snowflake_prices_the_tables_beside_its_catalog(
    snowflake, on_snowflake, price, sql, amount
):
    snowflake.execute(f"CREATE VIEW listing AS {TABLES}")
    estimate = price(on_snowflake, sql)
    assert (estimate.amount, len(estimate.metadata["notes"])) == (amount, bool(amount))
    assert snowflake.ran() == []


def test_a_typo_in_a_look_up_is_still_an_error(on_snowflake, price):
    with pytest.raises(CannotPriceError, match="TYPO"):
        price(on_snowflake, TABLES.replace("table_name", "typo"))


def test_snowflake_itself_ends_a_slow_query(snowflake, on_snowflake):
    snowflake.is_slow = True
    with pytest.raises(ConnectionError, match="timeout of 30 second"):
        ask(on_snowflake, "SELECT id FROM users", limit=1)
    assert snowflake.left_running == []
    assert all("STATEMENT_TIMEOUT_IN_SECONDS" in each for each in snowflake.parameters)


def test_a_proof_needs_no_right_to_monitor_the_warehouse(snowflake, on_snowflake):
    snowflake.may_monitor = False
    assert verdict(on_snowflake, "SELECT id FROM users", "SELECT id + 0 AS id FROM users") == "same"
    assert any("GET_QUERY_OPERATOR_STATS" in sql for sql in snowflake.statements)


def test_a_function_elsewhere_in_the_account_hides_no_built_in(snowflake, on_snowflake):
    snowflake.store.functions.add(("SHOP", "OTHER", "MIN"))
    assert ask(on_snowflake, "SELECT min(id), max(id) FROM users", limit=1) == [(1, 2)]


@pytest.mark.parametrize(
    ("schema", "path", "query"),
    [
        ("public", "$current, $public", "SELECT own(1)"),
        ("other", "$current, shop.other", "SELECT own(1)"),
        ("other", "$current, $public", "SELECT n FROM other.calling"),
    ],
)
def test_a_function_that_a_bare_name_reaches_is_refused(
    snowflake, on_snowflake, schema, path, query
):
    snowflake.search_path = path
    snowflake.store.functions |= {("A", "A", f"F{n}") for n in range(10_000)}
    snowflake.execute(f"CREATE FUNCTION {schema}.own(n INT) AS (n)")
    snowflake.execute("CREATE VIEW other.calling AS SELECT own(1) AS n")
    with pytest.raises(UnsafeCall, match="it calls own"):
        ask(on_snowflake, query, limit=1)


def test_nothing_is_run_once_snowflake_cuts_its_list_of_functions(snowflake, on_snowflake):
    snowflake.store.functions |= {("SHOP", "SALES", f"F{n}") for n in range(10_001)}
    with pytest.raises(UnsafeCall, match="SALES has too many functions"):
        ask(on_snowflake, "SELECT 1")


@pytest.mark.parametrize("platform", ["bigquery", "snowflake"])
@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO visits SELECT * FROM events",
        "DELETE FROM visits WHERE day = '2026-01-01'",
        "UPDATE shop.sales.visits v SET id = u.id FROM users u WHERE v.id = u.id",
        "MERGE INTO visits v USING (SELECT id FROM users) u ON v.id = u.id "
        "WHEN MATCHED THEN UPDATE SET id = 1 WHEN NOT MATCHED THEN INSERT (id) VALUES (u.id)",
        "CREATE TABLE few AS SELECT id FROM users; DELETE FROM visits WHERE id IN (FROM few)",
    ],
)
def test_a_login_that_only_reads_prices_a_write(request, price, platform, write):
    server, engine = map(request.getfixturevalue, (platform, f"on_{platform}"))
    server.execute("CREATE TABLE visits CLUSTER BY (day) AS SELECT * FROM events", size=4 * GIB)
    whole = price(engine, write).amount
    server.store.is_read_only = True
    assert price(engine, write).amount == whole


@pytest.mark.parametrize(
    ("table", "read"), [("`shop.sales.events`", "`events`"), ("events e", "e")]
)
def test_bigquery_is_asked_for_every_column_that_a_delete_bills(
    bigquery, on_bigquery, price, table, read
):
    bigquery.store.is_read_only = True
    [note] = price(on_bigquery, f"DELETE {table} WHERE id = 1").metadata["notes"]
    assert "may not plan this write" in note
    assert bigquery.statements[-1].startswith(f"SELECT {read} . * FROM")


def test_a_login_that_only_reads_prices_just_the_partitions_that_are_replaced(
    bigquery, on_bigquery, price
):
    layout = "PARTITION BY day OPTIONS (require_partition_filter = true)"
    bigquery.execute(f"CREATE TABLE visits {layout} AS SELECT * FROM events", size=4 * GIB)
    bigquery.store.is_read_only = True
    merge = """MERGE INTO visits AS old USING (SELECT id FROM users) AS fresh ON FALSE
        WHEN NOT MATCHED BY SOURCE AND old.day = '2026-01-01' THEN DELETE
        WHEN NOT MATCHED THEN INSERT (id) VALUES (id)"""
    assert price(on_bigquery, merge).amount == 1 + 1


@pytest.fixture
def authorized(bigquery):
    bigquery.execute("CREATE TABLE private.pay AS SELECT 1 AS id", size=2 * GIB)
    bigquery.execute("""
        CREATE VIEW private.inner_view AS SELECT id FROM shop.private.pay;
        CREATE VIEW shared AS SELECT id FROM shop.private.pay JOIN shop.sales.users USING (id);
        CREATE VIEW deeper AS SELECT id FROM shop.private.inner_view
    """)
    bigquery.store.private_schemas = {"private"}


@pytest.mark.usefixtures("authorized")
def test_an_authorized_view_is_read_as_it_is_stored(on_bigquery, price):
    estimate = price(on_bigquery, "CREATE VIEW v AS SELECT id FROM sales.shared; SELECT id FROM v")
    assert (estimate.amount, estimate.metadata["notes"]) == (2 + 1, [])
    changed = "CREATE OR REPLACE TABLE users AS SELECT 1 AS id; SELECT id FROM shared"
    assert "users has changed" in price(on_bigquery, changed).metadata["notes"][0]
    with pytest.raises(CannotPriceError, match="Access Denied"):
        price(on_bigquery, "SELECT id FROM private.pay")


@pytest.mark.usefixtures("authorized")
def test_an_authorized_view_is_run_unless_it_hides_another_view(on_bigquery):
    assert ask(on_bigquery, "SELECT id FROM shared", limit=3) == [(1,)]
    with pytest.raises(UnsafeCall, match="inner_view hides its query"):
        ask(on_bigquery, "SELECT id FROM deeper", limit=3)


@pytest.mark.parametrize(
    "script",
    [
        f"CREATE VIEW v AS {COUNTING}; SELECT a.id FROM v a JOIN v b USING (id)",
        f"CREATE VIEW v (n) AS {COUNTING}; WITH up AS (SELECT n FROM v) SELECT n FROM up",
        f"CREATE VIEW v AS {COUNTING}; INSERT INTO events (id) SELECT id FROM v",
        f"CREATE VIEW v AS {COUNTING}; DELETE FROM users WHERE id IN (SELECT id FROM v)",
        f"CREATE VIEW v AS {COUNTING}; {COUNTING.replace('sales.users', 'v')}",
        f"CREATE TABLE v AS ({COUNTING})",
    ],
)
def test_bigquery_prices_a_reader_of_a_recursive_query(on_bigquery, price, script):
    assert price(on_bigquery, script).amount == 1


def test_a_macro_gets_the_rows_of_recursive_definitions(on_bigquery):
    again = COUNTING.replace("sales.users", "first").replace("< 3", "< 4")
    script = f"CREATE TABLE first AS {COUNTING}; CREATE VIEW second AS {again}"
    query = "WITH up AS (SELECT id FROM second) SELECT DISTINCT id FROM up ORDER BY id DESC"
    assert ask(on_bigquery, query, script, limit=1) == [(5,), (4,), (3,), (2,), (1,)]


class Trino479:
    """A connection that gives a plan in fragments, whatever type of plan is asked for."""

    def step(name, rows=None, *children, **about):
        estimates = [{"outputRowCount": rows}] if rows else []
        return {"name": name, "descriptor": about, "estimates": estimates, "children": children}

    plan = json.dumps(
        {
            "0": step("Output", 50, step("RemoteSource", sourceFragmentIds="[1]")),
            "1": step("Filter", 50, step("RemoteSource", sourceFragmentIds="[2, 3]")),
            "2": step("TableScan", 1000, table="hive:shop:a"),
            "3": step("TableScan", 200, table="hive:shop:b"),
        }
    )

    def cursor(self):
        return contextlib.nullcontext(self)

    def execute(self, *_):
        return self

    def fetchmany(self, _):
        return [[self.plan]]

    def close(self):
        pass


def test_trino_reads_a_plan_in_fragments():
    pytest.importorskip("trino")
    engine = Trino(connect=Trino479)
    with engine.open() as connection:
        plan = engine.plan(connection, Statement("TABLE a UNION ALL TABLE b"))
    assert (plan.figure, plan.rows) == (1000 + 200 + 50, 50)
