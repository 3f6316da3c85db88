"""Running one query, which only `Allowance` does."""

import contextlib
import datetime
import re
import tempfile

import pytest

from clouds import GIB, MIB
from kapso_cost import CannotPriceError
from kapso_cost.estimators import BigQuery, DuckDB, PostgreSQL, Snowflake, Statement
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.sql.overlay.entries import Overlay
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.overlay.state import State
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.sql.planning.running import Allowance, OverLimit
from kapso_cost.estimators.sql.reading.tokens import lex
from proofs import measured


@pytest.fixture(params=["bigquery", "snowflake"])
def cloud(request):
    server = request.getfixturevalue(request.param)
    is_bigquery = request.param == "bigquery"
    engine = (
        BigQuery(client=server.client) if is_bigquery else Snowflake(connect=server.connect, rate=1)
    )
    with contextlib.closing(Session(engine)) as session:
        yield server, session


def test_a_cloud_gives_rows_as_python_values(cloud):
    _, session = cloud
    sql = "SELECT id, day, 'a' AS s, id > 1 AS b, NULL AS z FROM events WHERE id = 2"
    assert list(session.run(Statement(sql)).rows) == [
        (2, datetime.date(2026, 1, 2), "a", True, None)
    ]


def test_a_cloud_measures_the_bytes_that_a_run_read(cloud):
    server, session = cloud
    server.execute("CREATE TABLE visits CLUSTER BY (day) AS SELECT * FROM events", size=4 * GIB)
    sql = "WITH v AS (SELECT * FROM visits) SELECT id FROM v WHERE day = '2026-01-01'"
    assert measured(session.warehouse, sql) == GIB


def test_bigquery_is_given_the_ceiling(bigquery):
    with contextlib.closing(Session(BigQuery(client=bigquery.client))) as session:
        assert session.run(Statement("SELECT id FROM users", ceiling=GIB)).figure == GIB
        with pytest.raises(CannotPriceError, match="exceeded limit for bytes billed"):
            session.run(Statement("SELECT id FROM users", ceiling=GIB - MIB))


def run(warehouse, sql, **limits):
    with contextlib.closing(Session(warehouse)) as session:
        return session.run(Statement(sql, **limits))


def refused(function):
    return pytest.raises(CannotPriceError, match=f"(?i)calls .*{function}.* no side effect")


@pytest.fixture(scope="module")
def with_effects(postgresql):
    with pytest.importorskip("psycopg").connect(postgresql) as connection:
        connection.execute("""
            CREATE SCHEMA effects;
            SET search_path = effects;
            CREATE FUNCTION own(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                AS $$ BEGIN RAISE 'ran'; END $$;
            CREATE OPERATOR ### (rightarg = int, function = own);
            CREATE VIEW locking AS VALUES (pg_try_advisory_lock(1)), (false);
            CREATE VIEW above AS TABLE locking;
            CREATE VIEW folded AS SELECT own(1)
        """)
    return PostgreSQL(f"{postgresql} options=-csearch_path=effects,public")


@pytest.mark.parametrize(
    ("sql", "function"),
    [
        ("SELECT pg_terminate_backend(pg_backend_pid())", "pg_terminate_backend"),
        ("SELECT pg_catalog.PG_SLEEP (0)", "pg_sleep"),
        ("SELECT (0).pg_sleep", "pg_sleep"),
        ("SELECT \"set_config\"('work_mem', '1GB', false)", "set_config"),
        ("SELECT 1 LIMIT pg_try_advisory_lock(1)::int", "pg_try_advisory_lock"),
        ("SELECT table_to_xml('above', true, true, '')", "table_to_xml"),
        ("SELECT own(1)", "own"),
        ("SELECT ### 1", "own"),
        ("TABLE above", "pg_try_advisory_lock"),
        ("TABLE folded", "own"),
    ],
)
def test_postgresql_runs_no_function_with_an_effect(with_effects, sql, function):
    for most_rows in (0, 1):
        with refused(function):
            run(with_effects, sql, most_rows=most_rows)


@pytest.fixture(scope="module")
def with_macros(tmp_path_factory):
    path = tmp_path_factory.mktemp("macros") / "shop.duckdb"
    with pytest.importorskip("duckdb").connect(path) as connection:
        connection.execute("""
            CREATE MACRO own(n) AS n;
            CREATE VIEW seeding AS SELECT setseed(0.5);
            CREATE VIEW above AS FROM seeding
        """)
    return DuckDB(path)


@pytest.mark.parametrize(
    ("sql", "function"),
    [
        ("FROM checkpoint()", "checkpoint"),
        ("FROM enable_logging()", "enable_logging"),
        ("FROM query('FROM above')", "query"),
        ("SELECT pg_sleep(0)", "pg_sleep"),
        ("SELECT (1).own()", "own"),
        ("FROM above", "setseed"),
        ("FROM 'above'", "setseed"),
    ],
)
def test_duckdb_runs_no_function_with_an_effect(with_macros, sql, function):
    with refused(function):
        run(with_macros, sql)


def test_a_cloud_runs_no_stored_function(cloud):
    server, session = cloud
    server.execute("""
        CREATE FUNCTION sales.own(n INT) AS (n);
        CREATE VIEW calling AS SELECT sales.own(id) AS id FROM users;
        CREATE VIEW above AS SELECT id FROM calling
    """)
    for sql in ("SELECT sales.own(1)", "SELECT id FROM above"):
        with refused("own"):
            session.run(Statement(sql))
    assert server.ran() == []


@pytest.mark.parametrize(
    ("sql", "function"),
    [
        ("SELECT SYSTEM$WAIT(1)", "wait"),
        ("SELECT own(1)", "own"),
        ("SELECT numbers.nextval", "nextval"),
        ("SELECT IDENTIFIER('own')(1)", "identifier"),
    ],
)
def test_snowflake_runs_no_function_with_an_effect(snowflake, sql, function):
    snowflake.execute("CREATE FUNCTION own(n INT) AS (n)")
    with refused(function):
        run(Snowflake(connect=snowflake.connect, rate=1), sql)
    assert snowflake.ran() == []


def test_bigquery_runs_a_temporary_function_only_if_it_is_sql(bigquery):
    warehouse, head = BigQuery(client=bigquery.client), "CREATE TEMP FUNCTION f(n INT64)"
    with refused("f"):
        run(warehouse, "SELECT f(1)", setup=(f"{head} RETURNS INT64 LANGUAGE js AS 'return n'",))
    with refused("external_query"):
        run(warehouse, "SELECT * FROM EXTERNAL_QUERY('a', 'SELECT 1')")
    assert bigquery.ran() == []
    assert run(warehouse, "SELECT f(1)", setup=(f"{head} AS (n + 1)",)).rows == [(2,)]


def test_chance_and_the_clock_are_harmless(estimator):
    sql = "SELECT random() < 2, now() IS NULL, gen_random_uuid() IS NULL, lower('pg_sleep(1)')"
    assert run(estimator, sql).rows == [(True, False, False, "pg_sleep(1)")]


@pytest.mark.parametrize(
    "sql",
    ["SELECT sum(n) FROM t", "SELECT kind, count(*) FROM t a JOIN t b USING (n, kind) GROUP BY 1"],
)
def test_a_measure_is_in_the_figure_of_a_plan(estimator, price, sql):
    assert 0.5 < measured(estimator, sql) / price(estimator, sql).amount < 2


def test_a_measured_query_is_run_to_its_end(estimator):
    with pytest.raises(CannotPriceError, match="(?i)convert|invalid input"):
        measured(estimator, "SELECT (CASE n WHEN 100000 THEN 'x' ELSE '1' END)::int FROM t")


def test_a_run_ends_in_time_and_that_is_not_the_fault_of_the_sql(estimator):
    with pytest.raises(OSError, match="did not answer"):
        run(estimator, "SELECT sum(a.n % b.n) FROM t a, t b", seconds=0.1)


def test_duckdb_spills_into_the_temporary_folder(duckdb_file):
    [[folder]] = run(DuckDB(duckdb_file), "SELECT current_setting('temp_directory')").rows
    assert folder.startswith(tempfile.gettempdir())


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM t",
        "WITH gone AS (DELETE FROM t RETURNING n) SELECT * FROM gone",
        "SELECT * INTO copied FROM t",
        "SELECT * FROM t FOR UPDATE",
        "SELECT 1; SELECT 2",
    ],
)
def test_only_one_query_that_reads_is_run(duckdb_file, sql):
    with pytest.raises(CannotPriceError, match="only one query"):
        Allowance(Session(DuckDB(duckdb_file)), 1e9).run(Statement(sql))


def test_queries_run_while_their_sum_is_within_the_limit(duckdb_file):
    with contextlib.closing(Session(DuckDB(duckdb_file))) as session:
        allowance = Allowance(session, 150_000)
        assert allowance.run(Statement("FROM t", most_rows=1)).rows == [(1, 1)]
        with pytest.raises(OverLimit):
            allowance.run(Statement("FROM t"))
    assert allowance.spent == 100_000


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("CAST(chr(88) || n AS INT)", "failed on the data"),
        ("typo", "(?i)column.*typo"),
        ("setseed(0.5)", "it calls setseed"),
    ],
)
def test_a_macros_failed_query_quotes_no_row(estimator, value, said):
    with contextlib.closing(Session(estimator)) as session:
        query = State(Overlay(session)).query(lex(f"SELECT {value} FROM small.t", session.traits))
        with pytest.raises(CannotPriceError, match=said) as caught:
            Queries(Rewriter(session), 1e12).answer(query)
    assert not re.search(r"X\d", caught.value.message)
