"""Rows that reach a table by another way than a plain `INSERT` into it."""

import gzip

import pytest

from kapso_cost.estimators import DuckDB, PostgreSQL

PARTS = """
    CREATE TABLE a (n int, kind int) PARTITION BY RANGE (n);
    CREATE TABLE a1 PARTITION OF a FOR VALUES FROM (0) TO (999999)
"""
FILL = "INSERT INTO small.empty TABLE t"


@pytest.mark.parametrize(
    ("script", "table"),
    [
        (f"WITH x AS ({FILL} RETURNING 1) SELECT count(*) FROM x", "small.empty"),
        (f"WITH x AS ({FILL}) DELETE FROM sink", "small.empty"),
        ("WITH d AS (DELETE FROM t RETURNING *), i AS (INSERT INTO sink TABLE d) SELECT 1", "sink"),
        (f"CREATE TABLE c AS WITH x AS ({FILL} RETURNING n) TABLE x", "small.empty"),
        (f"CREATE TABLE c AS (WITH x AS ({FILL}) SELECT 1 AS n)", "small.empty"),
        (f"WITH x AS ({FILL}) SELECT 1 AS n INTO c", "small.empty"),
        ("INSERT INTO small.upper TABLE t", "small.t"),
        ("CREATE VIEW w AS SELECT n AS m FROM sink; INSERT INTO w (m) SELECT n FROM t", "sink"),
        (f"{PARTS}; INSERT INTO a TABLE t", "a1"),
        (f"{PARTS}; INSERT INTO a1 TABLE t", "a"),
        (f"{PARTS}; ALTER TABLE a ATTACH PARTITION t DEFAULT", "a"),
    ],
)
def test_a_reader_is_charged_for_them(postgresql, price, script, table):
    def cost(sql):
        return price(PostgreSQL(postgresql), sql).amount

    reading = cost(f"{script}; TABLE {table}") - cost(script)
    assert 0.7 < reading / cost("TABLE t") < 2


def test_a_reader_is_told_that_another_file_fills_its_table(estimator, price):
    files = {
        "declare.sql": "CREATE TABLE a (n INT, kind INT)",
        "fill.sql": "INSERT INTO a TABLE t; TABLE a",
        "read.sql": "TABLE a",
    }
    [note] = [each for each in price(estimator, files).metadata["notes"] if "fills" in each]
    assert note.startswith("read.sql: Another file fills a")
    assert note.endswith("may cost far more.")


def test_a_reader_is_told_that_another_file_refreshes_its_view(postgresql, price):
    files = {
        "declare.sql": "CREATE MATERIALIZED VIEW m AS TABLE t WITH NO DATA",
        "fill.sql": "REFRESH MATERIALIZED VIEW m",
        "read.sql": "TABLE m",
    }
    notes = price(PostgreSQL(postgresql), files).metadata["notes"]
    assert notes[-1].startswith("read.sql: Another file fills m")


def test_a_new_schema_stays_on_a_path_that_has_the_users_own(postgresql, price):
    script = """CREATE SCHEMA s2; CREATE TABLE s2.t AS SELECT 1 AS n FROM t, small.t u;
        SET search_path = s2, "$user", public"""
    short, full = (price(PostgreSQL(postgresql), f"{script}; TABLE {t}") for t in ("t", "s2.t"))
    assert short.amount == full.amount


def test_a_string_can_name_a_new_view(duckdb_file, price):
    script = "USE small; CREATE OR REPLACE VIEW lower AS FROM main.t"
    named = price(DuckDB(duckdb_file), f"{script}; FROM 'lower'")
    assert named.amount == price(DuckDB(duckdb_file), "FROM t").amount


def test_a_compressed_files_size_is_said_to_be_a_guess(duckdb_file, price, tmp_path):
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"n\n" + b"1\n" * 2000))
    duckdb = DuckDB(duckdb_file, allowed_directories=[tmp_path])
    [note] = price(duckdb, f"FROM '{tmp_path}/rows.csv.gz'").metadata["notes"]
    assert "compressed file is a guess" in note
