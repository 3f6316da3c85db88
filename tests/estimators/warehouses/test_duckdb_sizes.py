"""Plans whose own figures are far from the rows that a run handles."""

import pytest

from kapso_cost.estimators import DuckDB
from proofs import measured

duckdb = pytest.importorskip("duckdb")

RANGE_JOIN = "SELECT a.n FROM t a JOIN t b ON a.n < b.n"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake")
    with duckdb.connect(folder / "lake.duckdb") as connection:
        for name, rows in {
            "a.parquet": 3,
            "b.parquet": 50_000,
            "c.csv": 50_000,
            "d.json": 50_000,
        }.items():
            query = f"SELECT 100000 + i AS i, i % 7 AS j FROM range({rows}) s(i)"
            connection.execute(f"COPY ({query}) TO '{folder / name}'")
    return folder


@pytest.mark.parametrize(
    "source",
    [
        "read_csv('{}/c.csv', columns = {{i: 'INT', j: 'INT'}}, auto_detect = 0, header = 1)",
        "read_csv('{}/c.csv', columns = {{i: 'INT', j: 'INT'}})",
        "read_json('{}/d.json', columns = {{i: 'INT', j: 'INT'}})",
        "'{}/d.json'",
        "'{}/*.parquet'",
        "read_parquet(['{0}/a.parquet', '{0}/b.parquet'])",
    ],
)
def test_files_are_priced_at_their_real_size(lake, price, source):
    estimator = DuckDB(lake / "lake.duckdb", allowed_directories=[lake])
    assert 40_000 < price(estimator, f"FROM {source.format(lake)}").amount < 125_000


@pytest.mark.parametrize(
    "sql",
    [
        f"FROM ({RANGE_JOIN}) USING SAMPLE 10",
        f"FROM ({RANGE_JOIN}) USING SAMPLE 1%",
        f"WITH c0 AS ({RANGE_JOIN}), "
        + ", ".join(f"c{n + 1} AS (FROM c{n})" for n in range(63))
        + " FROM c63",
        "FROM (" * 130 + RANGE_JOIN + ")" * 130,
        "FROM (FROM t a JOIN t b USING (kind)) USING SAMPLE 10",
    ],
    ids=["rows", "share", "ctes", "subqueries", "equality"],
)
def test_a_huge_join_is_dear_wherever_it_stands(duckdb_file, price, sql):
    assert price(DuckDB(duckdb_file), sql).amount > 8e8


@pytest.mark.parametrize(
    "sql",
    [
        "WITH k AS (SELECT kind, sum(n) AS n FROM t GROUP BY 1) "
        "SELECT kind, (SELECT sum(b.n) FROM k b WHERE b.kind <= a.kind) FROM k a",
        "WITH k AS (SELECT n % 30 AS day, sum(n) AS n FROM t GROUP BY 1) "
        "SELECT day, (SELECT sum(b.n) FROM k b WHERE b.day <= a.day) FROM k a",
        "SELECT n, (SELECT sum(b.n) FROM t b WHERE b.kind <= a.kind) FROM t a",
        "SELECT n, (SELECT sum(b.n) FROM t b WHERE b.kind = a.kind) FROM t a",
        "SELECT id, (SELECT sum(n) FROM t WHERE kind <= id) FROM kinds",
        "SELECT n, (SELECT sum(b.n) FROM small.t b WHERE b.n <= a.n) FROM small.t a",
        *(
            f"WITH k AS (SELECT {period} AS day, sum(n) AS n FROM sales GROUP BY 1) "
            "SELECT day, (SELECT sum(b.n) FROM k b WHERE b.day <= a.day) FROM k a"
            for period in ("date_trunc('month', sold_at)", "sold_at::date", "CAST(sold_at AS DATE)")
        ),
    ],
)
def test_a_running_total_is_priced_near_what_it_handles(duckdb_file, price, sql):
    handled = measured(DuckDB(duckdb_file), sql)
    assert 1 / 5 < price(DuckDB(duckdb_file), sql).amount / handled < 10


def test_pairs_of_an_unknown_number_of_groups_are_noted(duckdb_file, price):
    groups = "WITH k AS (SELECT length(n::text) AS digits, sum(n) AS n FROM t GROUP BY 1)"
    sql = f"{groups} SELECT (SELECT sum(b.n) FROM k b WHERE b.digits <= a.digits) FROM k a"
    assert "may be far too high" in price(DuckDB(duckdb_file), sql).metadata["notes"][0]


def test_a_running_total_over_every_row_is_dear(duckdb_file, price):
    sql = "SELECT n, (SELECT sum(b.n) FROM t b WHERE b.n <= a.n) FROM t a"
    assert price(DuckDB(duckdb_file), sql).amount > 1e9
