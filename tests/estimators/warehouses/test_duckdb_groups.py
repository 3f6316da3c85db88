"""Joins of grouped rows, which DuckDB's planner takes for far more than they are."""

import pytest

from kapso_cost.estimators import DuckDB
from proofs import measured

TABLES = """
    CREATE TABLE t AS SELECT n AS id, n % 3 AS s, n % 10000 AS c FROM range(150000) r(n);
    CREATE TABLE calendar AS SELECT n AS day, 1900 + n // 365 AS year FROM range(70000) r(n);
    CREATE TABLE customers AS SELECT n AS c, 'c' || n AS code, md5(code) AS name
        FROM range(2000) r(n);
    CREATE TABLE sales AS SELECT (hash(n) % 2000)::INT AS c, (hash(n, 1) % 50)::INT AS shop,
        36000 + (hash(n, 2) % 2000)::INT AS day, n % 97 AS v FROM range(200000) r(n)
"""
YEARLY = """WITH y AS (SELECT code, name, year, sum(v) AS t
    FROM sales JOIN customers USING (c) JOIN calendar USING (day) GROUP BY ALL)"""
COUNTS = "sum(id), count(DISTINCT id), count(DISTINCT c) FROM t GROUP BY 1"
QUERIES = {
    "distinct counts": f"SELECT s, {COUNTS}",
    "by a choice": f"SELECT CASE WHEN c < 9 THEN 'low' ELSE 'high' END AS band, {COUNTS}",
    "joined on": f"WITH k AS (SELECT s, {COUNTS}) FROM k a LEFT JOIN k b USING (s) "
    "JOIN customers ON c = a.s",
    "part of the key": f"{YEARLY} SELECT code FROM y JOIN y b USING (code) JOIN y c USING (code)",
    "the next year": f"{YEARLY} FROM y JOIN y b ON y.code = b.code AND b.year = y.year + 1 "
    "JOIN y c ON y.code = c.code AND c.year = y.year + 2",
    "above the average": "WITH y AS (SELECT c, shop, sum(v) AS t FROM sales GROUP BY ALL) "
    "SELECT c FROM y a WHERE t > (SELECT avg(t) FROM y b WHERE a.shop = b.shop)",
    "single totals": "FROM (SELECT sum(v) FROM sales), (SELECT avg(c) FROM t) ORDER BY 1 LIMIT 5",
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("groups") / "shop.duckdb"
    with pytest.importorskip("duckdb").connect(path) as connection:
        connection.execute(TABLES)
    return DuckDB(path)


@pytest.mark.parametrize("name", QUERIES)
def test_a_price_is_near_the_rows_that_a_run_handles(shop, price, name):
    handled = measured(shop, QUERIES[name])
    assert 1 / 3 < price(shop, QUERIES[name]).amount / handled < 3


def test_groups_that_really_multiply_are_dear(shop, price):
    pairs = "WITH y AS (SELECT DISTINCT id, s FROM t) FROM y a JOIN y b USING (s)"
    assert price(shop, pairs).amount > 1e9
