"""A reader of a table that the script builds costs about what it would on the real rows."""

import pytest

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


def test_a_join_is_not_charged_for_building_its_table_again(reading):
    script = f"CREATE TABLE a (n) AS {PAIRS.format('t')}"
    assert reading(script, "SELECT * FROM a JOIN small.t USING (n)") < 1000
