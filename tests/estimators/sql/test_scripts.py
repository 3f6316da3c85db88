"""Scripts in the SQL that DuckDB and PostgreSQL share. The conformance suite has the rest."""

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
        "START TRANSACTION; END",
        "begin transaction; rollback",
        "SET statement_timeout = '5min'; SET TIME ZONE 'UTC'",
        "DROP TABLE IF EXISTS t, sink CASCADE",
    ],
)
def test_housekeeping_costs_nothing_and_is_not_run(cost, free):
    assert cost(f"{free}; {QUERY}") == cost(QUERY) > 0


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN\n  DELETE FROM t;\nEND",
        "DO $$ BEGIN PERFORM 1; END $$",
        "CLUSTER",
        "SELECT set_config('search_path', 'small', false) FROM t",
        "TRUNCATE sink\nINSERT INTO sink TABLE t",
    ],
)
def test_what_may_do_work_or_change_names_is_refused_by_line(cost, sql):
    with pytest.raises(ValueError, match="query.sql cannot be priced: .* on line 3"):
        cost(f"SELECT 1;\n-- next\n{sql}")


@pytest.mark.parametrize("setting", ["SET search_path = 'small'", "SET search_path TO small"])
def test_the_search_path_is_honoured_in_its_own_file_only(estimator, price, setting):
    files = {"a.sql": f"{setting}; TABLE t", "b.sql": "TABLE t", "c.sql": "TABLE small.t"}
    a, b, c = price(estimator, files).metadata["breakdown"].values()
    assert a == c < b / 100


@pytest.mark.parametrize(
    "sql",
    [
        f"CREATE TEMP TABLE report (a, b) AS {QUERY} WITH DATA",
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
        "VACUUM FULL ANALYZE t",
        "ALTER TABLE t ALTER n TYPE text",
    ],
)
def test_a_change_costs_at_least_what_it_reads(cost, sql):
    assert cost(sql.format(t="(SELECT * FROM t)")) >= cost("SELECT n FROM t")


@pytest.mark.parametrize(
    "reader",
    [
        'SELECT sum(V.n) FROM "v"',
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


PAIRS = "SELECT sum(p.n + q.n) FROM {0} p, {0} q"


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


def test_a_table_that_is_swapped_in_is_read_as_the_new_one(cost):
    swap = "CREATE TABLE fresh AS TABLE t; DROP TABLE sink; ALTER TABLE fresh RENAME TO sink"
    assert cost(f"{swap}; TABLE sink") == pytest.approx(2 * cost("TABLE t"), rel=0.01)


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


def test_a_join_of_a_new_table_costs_about_what_that_of_a_stored_one_does(cost):
    join, build = (
        "SELECT count(*) FROM {0} a JOIN {0} b USING (kind)",
        "CREATE TEMP TABLE x AS TABLE t",
    )
    assert 0.5 < (cost(f"{build}; {join.format('x')}") - cost(build)) / cost(join.format("t")) < 2


@pytest.mark.parametrize(
    "first",
    [
        "SET work_mem = '1GB'",
        "SHOW work_mem",
        "DESCRIBE t",
        "DROP TABLE x",
        "COMMENT ON TABLE t IS 'a'",
        "GRANT SELECT ON t TO analyst",
        "CREATE TYPE mood AS ENUM ('sad')",
        "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS $$ SELECT 1 $$",
        "CREATE MACRO f(a) AS a + 1",
        "CREATE PROCEDURE p() LANGUAGE sql AS $$ SELECT 1 $$",
        "CREATE TRIGGER g AFTER INSERT OR UPDATE ON z FOR EACH ROW EXECUTE FUNCTION f()",
        "CREATE INDEX i ON small.t (n)",
        "CREATE TABLE z (a int)",
        "CREATE VIEW z AS SELECT 1",
        "ALTER TABLE t ADD COLUMN z int",
        "TRUNCATE small.t",
    ],
)
def test_a_lost_semicolon_hides_no_statement(duckdb_file, price, first):
    seconds = ["UPDATE t SET n = 1", "DELETE FROM t", "TABLE t", "WITH a AS (TABLE t) TABLE a"]
    files = {f"{n}.sql": f"{first}\n{second}" for n, second in enumerate(seconds)}
    with pytest.raises(ValueError, match="^4 of 5 files have no price") as caught:
        price(DuckDB(duckdb_file), files | {"whole.sql": f"{first};\nSELECT 1"})
    assert "whole.sql" not in str(caught.value)
