"""Migrations, psql's commands, partitions and settings."""

import pytest

from kapso_cost import CannotPriceError
from kapso_cost.estimators import PostgreSQL

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def cost(postgresql, price):
    return lambda sql: price(PostgreSQL(postgresql), sql).amount


def planned(conninfo, sql, setting="SELECT"):
    with psycopg.connect(conninfo) as connection:
        connection.execute(setting)
        return connection.execute(f"EXPLAIN (FORMAT JSON) {sql}").fetchone()[0][0]["Plan"][
            "Total Cost"
        ]


@pytest.mark.parametrize(
    "free",
    [
        "CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN 1; END $$;",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END;",
        "CREATE TYPE mood AS ENUM ('sad', 'fine');",
        "CREATE TYPE pair AS (a int, b int);",
        "ALTER TABLE t ADD COLUMN note text DEFAULT 'none', ADD seen timestamp DEFAULT now();",
        "ALTER DEFAULT PRIVILEGES IN SCHEMA small GRANT SELECT, UPDATE ON TABLES TO analyst;",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY;",
        "ALTER TABLE t ADD COLUMN z numeric DEFAULT 0::numeric(10,2);",
        "ALTER TABLE t ADD z text DEFAULT CAST('' AS character varying(9));",
        "CREATE USER bob PASSWORD 'x'; ALTER SCHEMA small OWNER TO bob;",
        "ALTER FUNCTION f(int, int) OWNER TO bob;",
        "SELECT pg_catalog.set_config('search_path', '', false);",
        "CREATE POLICY own ON t FOR SELECT USING (kind = 1);",
        "\\set ON_ERROR_STOP on\n\\echo it's done",
    ],
)
def test_housekeeping_that_reads_no_rows_costs_nothing(cost, free):
    assert cost(f"{free}\nTABLE small.t") == cost("TABLE small.t")


@pytest.mark.parametrize(
    ("sql", "work"),
    [
        ("ALTER TABLE t ADD PRIMARY KEY (n)", "SELECT n FROM t ORDER BY n"),
        ("ALTER TABLE t ADD COLUMN id uuid DEFAULT gen_random_uuid()", "TABLE t"),
        ("ALTER TABLE t ADD CHECK (n > 0)", "TABLE t"),
        ("SELECT set_config('search_path', 'nowhere, small', false); TABLE t", "TABLE small.t"),
        (
            "CREATE SEQUENCE ids; SELECT nextval('public.ids'::regclass) FROM small.t",
            "SELECT n + n + n FROM small.t",
        ),
        (
            "CREATE SEQUENCE ids; SELECT setval('ids', (SELECT max(n) FROM t))",
            "SELECT max(n) FROM t",
        ),
        ("SET datestyle = 'ISO, DMY'; SELECT DATE '25/01/2026' FROM t", "TABLE t"),
        ("VACUUM (FULL, ANALYZE) t", "TABLE t"),
        ("CLUSTER t USING by_n", "TABLE t ORDER BY 1"),
        ("\\set source t\nTABLE :source", "TABLE t"),
        ("\\set place small\nSET search_path TO :place; TABLE t", "TABLE small.t"),
        ("\\set most 5\nSELECT * FROM t WHERE n < :most", "SELECT * FROM t WHERE n < 5"),
    ],
)
def test_upkeep_costs_the_scan_or_sort_that_it_is(cost, sql, work):
    assert cost(sql) == pytest.approx(cost(work), rel=0.25)


def test_a_scripts_function_is_priced_through_its_body(cost):
    head = "CREATE FUNCTION below(most bigint) RETURNS bigint"
    body = "SELECT count(*) FROM t WHERE n < most"
    calls = "SELECT below(n) FROM small.t"
    assert cost(f"{head} LANGUAGE sql AS $$ {body} $$; {calls}") > 100 * cost("TABLE t")
    with pytest.raises(CannotPriceError, match="function below, which is not plain SQL"):
        cost(f"{head} LANGUAGE plpgsql AS $$ BEGIN RETURN ({body}); END $$; {calls}")


def test_a_filter_by_the_date_prunes_partitions(postgresql, cost):
    with psycopg.connect(postgresql) as connection:
        connection.execute("CREATE TABLE days (day date, n int) PARTITION BY RANGE (day)")
        for n in range(12):
            bounds = f"FROM (current_date - {30 * n + 28}) TO (current_date - {30 * n - 2})"
            connection.execute(f"CREATE TABLE days_{n} PARTITION OF days FOR VALUES {bounds}")
        connection.execute("INSERT INTO days SELECT current_date - n % 350, n FROM t; ANALYZE days")
        [[day]] = connection.execute("SELECT current_date - 6")
    recent = "SELECT sum(n) FROM days WHERE day >= "
    assert cost(f"{recent} current_date - 6") == pytest.approx(cost(f"{recent} '{day}'"), rel=0.4)
    assert cost("SELECT sum(n) FROM days") > 6 * cost(f"{recent} current_date - 6")


def test_a_foreign_table_needs_statistics(postgresql, cost):
    login = psycopg.conninfo.conninfo_to_dict(postgresql)
    with psycopg.connect(postgresql, autocommit=True) as connection:
        connection.execute(f"""
            CREATE EXTENSION postgres_fdw;
            CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{login["host"]}', port '{login["port"]}', dbname 'postgres');
            CREATE USER MAPPING FOR tester SERVER itself
                OPTIONS (user 'tester', password '{login["password"]}');
            CREATE FOREIGN TABLE far (n int, kind int) SERVER itself OPTIONS (table_name 't')
        """)
        with pytest.raises(CannotPriceError, match="the foreign table far has no statistics"):
            cost("SELECT count(*) FROM far")
        connection.execute("ANALYZE far")
    assert cost("TABLE far") > cost("TABLE t")


@pytest.mark.parametrize(
    "setting",
    [
        "SET enable_hashjoin = off",
        "SET SESSION enable_hashjoin TO 'off'; SET enable_mergejoin = 0",
        "BEGIN; SET LOCAL enable_hashjoin = off",
        "SET work_mem = '64kB'",
        "SET cpu_tuple_cost = 0.5",
    ],
)
def test_a_planners_setting_is_honoured(postgresql, cost, setting):
    join = "SELECT * FROM t a JOIN t b USING (n)"
    assert cost(f"{setting}; {join}") == planned(postgresql, join, setting) > cost(join)
    assert cost(f"{setting}; RESET ALL; {join}") == cost(join)


def test_a_script_cannot_lower_the_planners_own_prices(cost):
    assert cost("SET cpu_tuple_cost = 0; SET seq_page_cost = 0; TABLE t") == cost("TABLE t")


def test_the_catalog_is_not_asked_again_for_each_statement(cost, monkeypatch):
    sent, execute = [], psycopg.Cursor.execute

    def recording(cursor, query, *values, **options):
        sent.append(query)
        return execute(cursor, query, *values, **options)

    def questions(inserts):
        sent.clear()
        cost("".join(f"INSERT INTO sink VALUES ({n}, 1);" for n in range(inserts)))
        return sum("pg_trigger" in query for query in sent)

    monkeypatch.setattr(psycopg.Cursor, "execute", recording)
    assert questions(1) == questions(4) == 1
