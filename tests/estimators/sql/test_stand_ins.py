"""A reader of a table that the script builds costs about what it would on the real rows."""

import pytest

from kapso_cost.estimators import DuckDB, PostgreSQL

PAIRS = "SELECT count(*) FROM {0} x JOIN {0} y USING (kind)"


@pytest.fixture
def reading(estimator, price):
    def cost(script, reader):
        return price(estimator, f"{script}; {reader}").amount - price(estimator, script).amount

    return cost


@pytest.mark.parametrize(
    ("script", "table"),
    [
        ("CREATE TABLE a AS TABLE t; DELETE FROM a WHERE n = 1", "a"),
        ("CREATE TABLE a AS SELECT kind AS k FROM t; ALTER TABLE a RENAME k TO kind", "a"),
        ("CREATE TABLE a AS TABLE t" + "; UPDATE a SET n = 1" * 8, "a"),
        ("DROP TABLE small.t CASCADE; CREATE TABLE small.t AS TABLE t", "small.t"),
        ("CREATE TABLE a AS SELECT n, kind FROM t GROUP BY n, kind", "a"),
        ("INSERT INTO small.t TABLE t", "small.t"),
        ("CREATE TABLE a AS SELECT DISTINCT * FROM t", "a"),
    ],
)
def test_a_key_keeps_its_few_values(reading, script, table):
    real = reading("SELECT 1", PAIRS.format("t"))
    assert real / 3 < reading(script, PAIRS.format(table)) < real * 3


@pytest.mark.parametrize("test", ["state = 'ok'", "gap IS NULL", "state IN ('ok', 'new')"])
def test_a_filter_that_keeps_every_row_saves_nothing(reading, test):
    script = "CREATE TABLE a AS SELECT n, 'ok' AS state, CAST(NULL AS INT) AS gap FROM t"
    real = reading("SELECT 1", "SELECT * FROM t, small.t u")
    assert reading(script, f"SELECT * FROM a, small.t u WHERE {test}") == pytest.approx(real, 0.3)


@pytest.mark.parametrize("setting", ["SELECT 1", "SET cpu_tuple_cost = 0.1"])
def test_a_join_is_not_charged_for_building_its_table_again(reading, setting):
    script = f"{setting}; CREATE TABLE a (n) AS {PAIRS.format('t')}"
    assert reading(script, "SELECT * FROM a JOIN small.t USING (n)") < 1000


def test_a_table_is_not_built_again_for_each_row_of_a_lateral_join(reading):
    script = f"CREATE TABLE a (n) AS {PAIRS.format('t')} GROUP BY kind"
    each = "SELECT * FROM small.t u, LATERAL (SELECT n FROM a WHERE a.n > u.n LIMIT 1) z"
    assert reading(script, each) < 100_000


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE a (n NUMERIC); INSERT INTO a SELECT n FROM t",
        "CREATE TABLE a AS SELECT md5(CAST(n AS TEXT)) AS n FROM t",
    ],
)
def test_a_unique_key_stays_unique_when_it_is_computed(reading, script):
    join = "SELECT n FROM {0} x JOIN {0} y USING (n)"
    assert reading(script, join.format("a")) < 5 * reading(script, join.format("t"))


@pytest.mark.parametrize("table", ["t", "a"])
@pytest.mark.parametrize("change", ["(n, kind) = (SELECT 1, 2)", "n = 1 RETURNING (SELECT 1)"])
def test_an_update_with_a_subquery_costs_about_a_scan(reading, table, change):
    script = "CREATE TABLE a AS TABLE t"
    assert 0.9 < reading(script, f"UPDATE {table} SET {change}") / reading(script, "TABLE t") < 8


@pytest.mark.parametrize(
    "reader",
    [
        "SELECT (SELECT max(n) FROM t WHERE t.kind = x.n) FROM {} x",
        "SELECT * FROM {} x WHERE kind < (SELECT max(n) FROM t WHERE t.kind = x.n)",
        "SELECT * FROM {} WHERE n NOT IN (SELECT n FROM t)",
    ],
)
def test_a_subquery_over_made_up_rows_is_charged(reading, reader):
    new, stored = (
        reading("CREATE TABLE a AS TABLE small.t", reader.format(name)) for name in ("a", "small.t")
    )
    assert stored / 3 < new < stored * 3


def test_a_subquery_that_a_write_returns_is_charged_or_noted(estimator, price, reading):
    script, counted = "CREATE TABLE a AS TABLE small.t", "RETURNING (SELECT sum(n) FROM t)"
    assert reading(script, f"DELETE FROM a {counted}") > reading(script, "TABLE t")
    notes = price(estimator, f"{script}; INSERT INTO a SELECT 1, 1 {counted}").metadata["notes"]
    assert "leaves out a subquery" in notes[0]


@pytest.mark.parametrize("reader", ["FROM {} TABLESAMPLE 10%", "SUMMARIZE {}"])
def test_duckdb_samples_and_summarizes_a_new_table(duckdb_file, price, reader):
    new, stored = (
        price(DuckDB(duckdb_file), f"CREATE TABLE a AS FROM t; {reader.format(name)}").amount
        for name in "at"
    )
    assert stored <= new < 2 * stored


def last_size(estimate):
    return int(estimate.metadata["notes"][-1].split("size, ")[1].split()[0].replace(",", ""))


STEPS = [
    "SELECT a.n, b.kind FROM {0} a LEFT JOIN {0} b ON a.n = b.n LEFT JOIN {0} c ON b.n = c.n",
    "SELECT a.n, a.kind FROM {0} a JOIN (SELECT kind, max(n) FROM {0} GROUP BY 1) b USING (kind)",
    "SELECT CAST(a.n AS BIGINT) AS n, a.kind FROM {0} a JOIN {0} b USING (n, kind)",
    "SELECT DISTINCT n, kind FROM {0}",
]


@pytest.mark.parametrize(("source", "rows"), [("t", 100_000), ("small.t", 100)])
def test_a_deep_chain_of_new_tables_keeps_its_size(estimator, price, source, rows):
    names = [source, *(f"step_{n}" for n in range(40))]
    script = "".join(
        f"CREATE TABLE {name} AS {STEPS[n % 4].format(names[n])};"
        for n, name in enumerate(names[1:])
    )
    assert rows / 3 < last_size(price(estimator, f"{script} TABLE {names[-1]}")) < rows * 3


def test_a_key_keeps_its_few_values_down_a_chain_of_copies(reading):
    script = "CREATE TABLE a0 AS SELECT n, kind AS k0 FROM t" + "".join(
        f"; CREATE TABLE a{n + 1} AS SELECT n, CAST(k{n} AS INT) AS k{n + 1} FROM a{n}"
        for n in range(15)
    )
    real = reading("SELECT 1", PAIRS.format("t"))
    assert real / 3 < reading(script, PAIRS.format("a15").replace("kind", "k15")) < real * 3


@pytest.mark.parametrize("keys", ["n", "DISTINCT n"])
def test_a_list_of_made_up_keys_keeps_as_many_rows(postgresql, price, keys):
    script = f"""CREATE TABLE a AS SELECT n FROM t WHERE n <= 5000;
        CREATE TABLE b AS SELECT * FROM t WHERE n IN (SELECT {keys} FROM a); TABLE b"""
    assert last_size(price(PostgreSQL(postgresql), script)) == pytest.approx(5000, rel=0.3)


def test_a_column_that_only_a_nested_with_query_reads_is_made_up_too(reading):
    reader = "SELECT (WITH z AS (SELECT a.kind AS k) SELECT k FROM z) FROM a WHERE n > 0"
    assert reading("CREATE TABLE a AS TABLE small.t", reader) > 0


def test_a_new_table_is_found_among_listed_rows(reading):
    rows = "(1, 'a'), (2, NULL), (-3, 'c'), ((SELECT count(*) FROM {}), 'd'), (5, 'e'), (6, 'f')"
    reader = f"SELECT * FROM (VALUES {rows}) v, {{}} AS b"
    new, stored = (reading("CREATE TABLE a AS TABLE t", reader.format(n, n)) for n in "at")
    assert stored / 3 < new < stored * 3
