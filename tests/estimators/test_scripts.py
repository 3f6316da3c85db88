"""Scripts of many statements, on the two engines that run here."""

from dataclasses import replace

import pytest

from kapso_cost.estimators import DuckDB, PostgreSQL

QUERY = "SELECT n, kind FROM t ORDER BY kind"


@pytest.fixture
def cost(estimator, price):
    return lambda sql, **settings: price(replace(estimator, **settings), sql).amount


@pytest.mark.parametrize(
    "free",
    [
        "BEGIN; COMMIT",
        "START TRANSACTION; END",
        "begin transaction; rollback",
        "SET statement_timeout = '5min'; SET TIME ZONE 'UTC'",
        "GRANT SELECT ON t TO analyst; REVOKE ALL ON t FROM analyst",
        "COMMENT ON TABLE t IS 'SELECT; BEGIN'",
        "DROP TABLE IF EXISTS t, sink CASCADE",
        "DROP TABLE t; TRUNCATE sink",
        "CREATE SCHEMA IF NOT EXISTS reports",
        "CREATE TABLE later (n INT NOT NULL, price DECIMAL(9, 2), PRIMARY KEY (n))",
        "CREATE OR REPLACE VIEW pairs AS SELECT a.n FROM t a, t b",
    ],
)
def test_housekeeping_costs_nothing_and_is_not_run(cost, free):
    assert cost(f"{free}; {QUERY}") == cost(QUERY) > 0


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN SELECT * FROM t; END",
        "BEGIN\n  DELETE FROM t;\nEND",
        "DO $$ BEGIN PERFORM 1; END $$",
        "CALL rebuild()",
        "CLUSTER",
        "SET ROLE analyst",
        "SELECT set_config('search_path', 'small', false)",
        "CREATE VIEW v AS TABLE t; ROLLBACK",
        "DROP TABLE IF EXISTS x\nCREATE TABLE x AS SELECT * FROM t",
        "TRUNCATE sink\nINSERT INTO sink TABLE t",
        "GRANT SELECT, UPDATE ON t TO analyst\nDELETE FROM t",
    ],
)
def test_what_may_do_work_or_change_names_is_refused_by_line(cost, sql):
    with pytest.raises(ValueError, match="query.sql cannot be priced: .* on line 3"):
        cost(f"SELECT 1;\n-- next\n{sql}")


def test_a_setting_that_reads_a_table_is_not_free(cost):
    assert cost("SET x = (SELECT max(n + kind) FROM t)") >= cost("SELECT n FROM t")


@pytest.mark.parametrize("setting", ["SET search_path = 'small'", "SET search_path TO small"])
def test_the_search_path_is_honoured_in_its_own_file_only(estimator, price, setting):
    files = {"a.sql": f"{setting}; TABLE t", "b.sql": "TABLE t", "c.sql": "TABLE small.t"}
    a, b, c = price(estimator, files).metadata["breakdown"].values()
    assert a == c < b / 100


@pytest.mark.parametrize(
    "sql",
    [
        f"CREATE TABLE report AS {QUERY}",
        f"CREATE TABLE IF NOT EXISTS sink AS ({QUERY})",
        f"CREATE TEMP TABLE report (a, b) AS {QUERY} WITH DATA",
        f"INSERT INTO sink {QUERY}",
        f"INSERT INTO sink (n, kind) {QUERY} ON CONFLICT DO NOTHING RETURNING n",
        f"WITH source AS ({QUERY}) INSERT INTO sink SELECT * FROM source",
    ],
)
def test_storing_a_query_costs_that_query(cost, sql):
    assert cost(QUERY) <= cost(sql) <= 1.5 * cost(QUERY)


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE t SET kind = kind + 1",
        "UPDATE small.t AS s SET kind = b.kind FROM {t} b WHERE b.n + b.kind = s.n",
        "UPDATE small.t SET kind = (SELECT sum(b.n) FROM {t} b), n = DEFAULT",
        "UPDATE small.t SET (n, kind) = (1, (SELECT sum(b.n) FROM {t} b))",
        "DELETE FROM t WHERE n % 2 = 0",
        "DELETE FROM small.t s USING {t} b WHERE b.n + b.kind = s.n",
        "MERGE INTO sink USING {t} b ON sink.n = b.n WHEN MATCHED THEN UPDATE SET kind = b.kind "
        "WHEN NOT MATCHED THEN INSERT VALUES (b.n, b.kind)",
        "CREATE UNIQUE INDEX by_n ON t (n DESC)",
        'ANALYZE "t"',
        "VACUUM t",
        "ALTER TABLE t ALTER n TYPE text",
    ],
)
def test_a_change_costs_at_least_what_it_reads(cost, sql):
    assert cost(sql.format(t="(SELECT * FROM t)")) >= cost("SELECT n FROM t")


@pytest.mark.parametrize(
    "reader",
    [
        "SELECT sum(n) FROM v",
        'SELECT sum(V.n) FROM "v"',
        "SELECT sum(x.n) FROM (SELECT 1) one, v AS x",
        "WITH w AS (TABLE v) SELECT sum(n) FROM w",
        "SELECT (SELECT sum(n) FROM v) WHERE 'FROM v' IS DISTINCT FROM 'v'",
    ],
)
def test_a_later_statement_reads_a_view_through_its_definition(estimator, price, cost, reader):
    estimate = price(estimator, f"CREATE VIEW v AS SELECT a.n + b.n AS n FROM t a, t b; {reader}")
    assert estimate.amount >= cost("SELECT a.n + b.n FROM t a, t b") / 2
    assert estimate.metadata["notes"] == []


def test_a_temporary_tables_work_is_charged_once(cost):
    read = cost(f"CREATE TEMP TABLE x AS {QUERY}; TABLE x") - cost(QUERY)
    assert read == pytest.approx(cost("TABLE t"), rel=0.01)


def test_a_table_holds_what_the_script_has_put_into_it(cost):
    fill = "CREATE TEMP TABLE x (a INT, b INT); INSERT INTO x SELECT n, kind FROM t"
    assert cost(f"{fill}; SELECT sum(p.a + q.b) FROM x p, x q") > 1e8


PAIRS = "SELECT sum(p.n + q.n) FROM {0} p, {0} q"


@pytest.mark.parametrize(
    "change",
    [
        "CREATE OR REPLACE VIEW x AS TABLE t",
        "DROP VIEW x; CREATE TABLE x AS TABLE t",
        "DROP VIEW x; CREATE TABLE x (n INT); INSERT INTO x SELECT n FROM t",
    ],
)
def test_a_view_shows_what_is_under_it_when_it_is_read(cost, change):
    views = "CREATE VIEW x AS TABLE small.t; CREATE VIEW y AS SELECT n FROM x"
    assert cost(f"{views}; {change}; {PAIRS.format('y')}") >= cost(PAIRS.format("t"))


@pytest.mark.parametrize(
    "change",
    [
        "CREATE OR REPLACE VIEW small.lower AS TABLE t",
        "DROP TABLE small.t; CREATE TABLE small.t AS TABLE t",
        "INSERT INTO small.t TABLE t",
    ],
)
def test_a_stored_view_shows_what_the_script_has_changed_under_it(cost, change):
    reader = "SELECT n FROM small.upper ORDER BY kind"
    assert cost(f"{change}; {reader}") - cost(change) > 100 * cost(reader)


def test_a_view_that_reads_itself_is_named(cost):
    with pytest.raises(ValueError, match="the view v reads itself"):
        cost("CREATE VIEW v AS TABLE w; CREATE VIEW w AS TABLE v; TABLE v")


def test_a_temporary_view_may_read_the_table_that_it_hides(cost):
    assert cost(f"CREATE TEMP VIEW t AS {QUERY}; TABLE t") == cost(QUERY)


def test_a_changed_table_is_not_read_by_a_string(cost):
    with pytest.raises(ValueError, match="sink has changed, so name it outside a string"):
        cost("CREATE TEMP VIEW sink AS TABLE t; SELECT * FROM query_table('sink')")


def test_the_pairs_of_a_table_that_grows_grow_twice_over(cost):
    grown = cost(f"INSERT INTO small.t TABLE t; {PAIRS.format('small.t')}")
    assert 0.5 < grown / cost(PAIRS.format("t")) < 2


@pytest.mark.parametrize("table", ["small.t", "small.empty"])
@pytest.mark.parametrize(
    "reader", ["SELECT n FROM {} ORDER BY kind", "UPDATE {} SET kind = n", "DELETE FROM {}"]
)
def test_a_stored_table_is_read_with_the_rows_that_were_added(
    estimator, price, cost, table, reader
):
    fill, reader = f"INSERT INTO {table} SELECT n, kind FROM t", reader.format(table)
    estimate = price(estimator, f"{fill}; {reader}")
    assert estimate.amount - cost(fill) > cost("TABLE t") / 2 > 100 * cost(reader)
    assert " at its estimated size, 100," in estimate.metadata["notes"][0]


def test_a_recursive_query_is_noted(estimator, price):
    sql = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT n FROM r"
    assert "how deep a recursive query goes" in price(estimator, sql).metadata["notes"][0]


@pytest.mark.parametrize(
    ("source", "is_noted"),
    [
        ("generate_series(date '2000-01-01', date '2025-01-01', interval '1 second')", True),
        ("t, unnest(ARRAY[n, kind])", True),
        ("generate_series(1, 1000000)", False),
    ],
)
def test_rows_that_no_plan_counts_are_noted(estimator, price, source, is_noted):
    notes = price(estimator, f"SELECT * FROM {source}").metadata["notes"]
    assert any("how long a list or a series is" in note for note in notes) == is_noted


def test_a_definition_hides_a_stored_table_until_it_is_dropped(cost):
    shadow = "CREATE TEMP VIEW t AS SELECT * FROM small.t"
    assert cost(f"{shadow}; TABLE t") == cost("TABLE small.t")
    assert cost(f"{shadow}; DROP VIEW t; TABLE t") == cost("TABLE t")


def test_a_with_query_hides_a_definition(cost):
    reader = "WITH v AS (SELECT 1 AS n) SELECT n FROM v"
    assert cost(f"CREATE VIEW v AS TABLE t; {reader}") == cost(reader)


def test_a_table_that_is_swapped_in_is_read_as_the_new_one(cost):
    swap = "CREATE TABLE fresh AS TABLE t; DROP TABLE sink; ALTER TABLE fresh RENAME TO sink"
    assert cost(f"{swap}; TABLE sink") == pytest.approx(2 * cost("TABLE t"), rel=0.01)


def test_a_definition_reaches_another_file(cost):
    assert cost("TABLE t") == cost({"b.sql": "CREATE VIEW v AS TABLE t", "query.sql": "TABLE v"})


@pytest.mark.parametrize(
    ("kind", "condition", "params"),
    [
        (DuckDB, "n < $most AND n <> $most", {"most": 50, "unused": 1}),
        (DuckDB, "n < ? AND n <> ?", [50, 50]),
        (DuckDB, "n < $2 AND n <> $2", ["unused", 50]),
        (PostgreSQL, "n < %(most)s AND n <> :most", {"most": 50, "unused": 1}),
        (PostgreSQL, "n < $1 AND n <> $2", [50, 50]),
    ],
)
def test_placeholders_are_bound_as_the_engine_spells_them(
    postgresql, duckdb_file, price, kind, condition, params
):
    source = postgresql if kind is PostgreSQL else duckdb_file
    sql = "SELECT n::text, ':a $b ? %(c)s' FROM t WHERE {} ORDER BY kind -- :d $e ?"
    bound = price(kind(source, params=params), sql.format(condition))
    assert bound.amount == price(kind(source), sql.format("n < 50 AND n <> 50")).amount


def test_a_value_stays_a_value(cost):
    sql = "SELECT n FROM t WHERE n::text = $1"
    assert cost(sql, params=["'; DROP TABLE t; --"]) == cost(sql, params=["x"])


def test_a_placeholder_without_a_value_is_named(estimator, cost):
    name = "$day" if isinstance(estimator, DuckDB) else ":day"
    with pytest.raises(ValueError, match="query.sql .* has no value") as caught:
        cost(f"SELECT {name}", params={"month": 1})
    assert f"placeholder {name} " in str(caught.value)


def test_no_string_of_a_refused_statement_is_shown(cost):
    with pytest.raises(ValueError, match="CREATE USER") as caught:
        cost("CREATE USER etl /* s3cret */ PASSWORD 's3cret'")
    assert "s3cret" not in str(caught.value)
