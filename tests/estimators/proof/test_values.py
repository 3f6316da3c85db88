"""Which results are the same, on real engines."""

import random
import re
from collections import Counter

import pytest

from kapso_cost.estimators import DuckDB, PostgreSQL, Statement
from proofs import statuses, verdict, verify


def listed(values, kind):
    return f"SELECT CAST(v AS {kind}) AS v FROM (VALUES ({'), ('.join(values.split())})) AS s(v)"


def floats(values):
    return listed(" ".join(f"'{each}'" for each in values.split()), "DOUBLE PRECISION")


def status(estimator, base, ours):
    [item] = verify(estimator, base, ours).items
    return item.status


SAME = {
    "order": (listed("1 2 2", "INT"), listed("2 1 2", "INT")),
    "wider integer": (listed("10 0 -200", "INT"), listed("10 0 -200", "DECIMAL(38,0)")),
    "other scale": (listed("1.5 0.5 10", "DECIMAL(9,1)"), listed("1.5 0.5 10", "DECIMAL(30,9)")),
    "a boundary": (floats("0.5 1 1000.5"), floats("0.49999999999999994 0.9999999999999999 1000.5")),
    "a sum that cancels": (floats("0 100"), floats("1e-14 100")),
    "no numbers": (floats("NaN Infinity 0 0.3"), floats("NaN Infinity -0 0.30000000000000004")),
    "small floats": (listed("'0.3'", "REAL"), listed("'0.30000003'", "REAL")),
    "noise in the first of two": tuple(
        f"SELECT 0.3::FLOAT8 a, {x}::FLOAT8 b UNION ALL SELECT 0.1::FLOAT8 * 3, {y}"
        for x, y in ((1, 2), (2, 1))
    ),
    "one name twice": ("SELECT n, n FROM small.t", "SELECT n, n + 0 AS n FROM small.t"),
    "json": ("SELECT '[1]'::JSON AS j, 0.3::FLOAT8 x", "SELECT '[1]'::JSON j, 0.1::FLOAT8 * 3 x"),
    "clocks": (
        "SELECT now() a, current_date b, localtimestamp c, current_time d FROM small.t",
        "SELECT current_timestamp a, now()::DATE b, localtimestamp c, current_time d FROM small.t",
    ),
    "a limit in order": ("FROM small.upper ORDER BY n LIMIT 3", "FROM small.t ORDER BY n LIMIT 3"),
    "a limit on existence": ("FROM small.t", "FROM small.t WHERE EXISTS (TABLE t LIMIT 1)"),
}  # fmt: skip
DIFFERENT = {
    "a pair that XOR cancels": (listed("1 1 3", "INT"), listed("2 2 3", "INT")),
    "the same sum": (listed("1 4", "INT"), listed("2 3", "INT")),
    "a repeat": (listed("1 1 2", "INT"), listed("1 2 2", "INT")),
    "null and zero": (listed("1 NULL", "INT"), listed("1 0", "INT")),
    "null and its name": (listed("NULL", "TEXT"), listed("'NULL'", "TEXT")),
    "a null float": (listed("1 NULL", "FLOAT8"), listed("1 0", "FLOAT8")),
    "halves that fold": (listed("0", "BIGINT"), listed("4294967297", "BIGINT")),
    "wide halves that fold": (listed("0", "DECIMAL(38,0)"), listed("-1", "DECIMAL(38,0)")),
    "a last digit": (listed("'1.0'", "DECIMAL(38,1)"), listed("'1.00000000001'", "DECIMAL(18,11)")),
    "a lost zero": (listed("10", "INT"), listed("1", "DECIMAL(9,0)")),
    "a moved boundary": ("SELECT 'ab' a, 'c' b", "SELECT 'a' a, 'bc' b"),
    "a blank": ("SELECT 'a' AS a", "SELECT 'a ' AS a"),
    "across rows": ("SELECT 1 a, 1 b UNION SELECT 2, 2", "SELECT 1 a, 2 b UNION SELECT 2, 1"),
    "a list": ("SELECT ARRAY['a, b'] AS l", "SELECT ARRAY['a', 'b'] AS l"),
    "a null in a list": ("SELECT ARRAY['a', NULL] AS l", "SELECT ARRAY['a', 'NULL'] AS l"),
    "an interval": ("SELECT INTERVAL '1 month' AS i", "SELECT INTERVAL '30 days' AS i"),
    "an infinity": (floats("Infinity"), floats("1e300")),
    "two infinities": (floats("Infinity"), floats("-Infinity")),
    "a NaN": (floats("NaN 1"), floats("2 1")),
    "tiny floats": (floats("1e-20"), floats("2e-20")),
    "beside a huge float": (floats("1e18 0.001"), floats("1e18 0.002")),
    "beside an infinity": (floats("-Infinity 1e-20"), floats("-Infinity 2e-20")),
    "beside a NaN": (floats("NaN 1e-20"), floats("NaN 2e-20")),
    "a second of the epoch": (floats("1800000000"), floats("1800000001")),
    "a name": ("SELECT 1 AS a", "SELECT 1 AS b"),
    "the order of columns": ("SELECT 1 AS a, 1 AS b", "SELECT 1 AS b, 1 AS a"),
    "one more column": ("SELECT 1 AS a", "SELECT 1 AS a, 1 AS a"),
    "text for a number": (listed("1", "INT"), listed("1", "TEXT")),
    "a float for a number": (listed("1", "INT"), listed("1", "FLOAT8")),
    "a time for a date": (listed("'2026-01-01'", "DATE"), listed("'2026-01-01'", "TIMESTAMP")),
    "no rows": ("SELECT n FROM small.t", "SELECT n FROM small.empty"),
}  # fmt: skip


@pytest.mark.parametrize("expected", ["same", "differs"])
def test_values_are_compared_exactly_and_floats_nearly(estimator, expected):
    cases = {
        f"{name}.sql": both for name, both in (SAME if expected == "same" else DIFFERENT).items()
    }
    base, ours = (
        {name: re.sub("^FROM", "SELECT * FROM", both[side]) for name, both in cases.items()}
        for side in (0, 1)
    )
    assert statuses(verify(estimator, base, ours, show_rows=False)) == dict.fromkeys(
        cases, expected
    )


def test_texts_that_duckdb_gives_one_hash_differ(duckdb_file):
    import duckdb

    [[(first, second, *_)]] = duckdb.sql("""
        SELECT list(text) FROM (
            SELECT 'aaaaaaa' || chr(a::INT) || 'bbbbbbb' || chr(b::INT) || 'tail' AS text
            FROM range(65, 90) x(a), range(65, 90) y(b))
        GROUP BY hash(text) ORDER BY count(*) DESC LIMIT 1""").fetchall()
    assert status(DuckDB(duckdb_file), f"SELECT '{first}' a", f"SELECT '{second}' a") == "differs"


def test_a_collation_hides_no_difference_on_duckdb(duckdb_file):
    text = "SELECT '{}' COLLATE NOCASE AS a".format
    assert status(DuckDB(duckdb_file), text("a"), text("A")) == "differs"


@pytest.mark.parametrize("value", ["{}", "[{}]"])
def test_the_tag_of_a_union_counts(duckdb_file, value):
    union = f"SELECT {value.format('union_value({} := {})::UNION(a INT, b INT)')} AS u".format
    assert status(DuckDB(duckdb_file), union("a", 1), union("b", 1)) == "differs"
    assert status(DuckDB(duckdb_file), union("a", 1), union("a", "2 - 1")) == "same"


def test_on_postgresql_collations_and_running_clocks_and_shapes_are_compared(postgresql):
    import psycopg

    with psycopg.connect(postgresql) as connection:
        connection.execute("""
            CREATE SCHEMA odd;
            CREATE COLLATION odd.any_case
                (provider=icu, locale='und-u-ks-level2', deterministic=false);
            CREATE VIEW odd.stamped AS SELECT n, now() AS at FROM small.t;
            CREATE VIEW odd.ticking AS SELECT n, clock_timestamp() AS at FROM small.t""")
    engine, text = PostgreSQL(postgresql), "SELECT '{}' COLLATE odd.any_case AS a".format
    assert status(engine, text("a"), text("A")) == "differs"
    assert status(engine, "SELECT point(1, 2) p", "SELECT point(2, 1) p") == "differs"
    clocks = "SELECT n, clock_timestamp() a, timeofday() b, 'now'::timestamp c FROM {}".format
    assert status(engine, clocks("small.t"), clocks("small.upper")) == "same"
    assert status(engine, "TABLE odd.stamped", "SELECT n, at FROM odd.stamped") == "same"
    assert status(engine, "TABLE odd.ticking", "SELECT n, at FROM odd.ticking") == "same"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n FROM small.t WHERE random() < 2",
        'SELECT n FROM small.t WHERE "random"() < 2',
        "SELECT n FROM small.t LIMIT 1_000",
        "SELECT n FROM small.t WHERE n > (SELECT approx_count_distinct(kind) * 0 FROM small.t)",
        "SELECT n FROM small.t FETCH FIRST 1000 ROWS ONLY",
        "SELECT n FROM (SELECT n, rank() OVER (ORDER BY n) FROM small.t LIMIT 1000) s",
        "SELECT n FROM small.t TABLESAMPLE BERNOULLI (100 PERCENT)",
    ],
)
def test_rows_that_are_left_to_chance_are_never_the_same(duckdb_file, sql):
    plain = "SELECT n FROM small.t"
    for pair in ((sql, plain), (plain, sql)):
        assert re.match("unverifiable: .*(to chance|a limit)", verdict(DuckDB(duckdb_file), *pair))


def test_two_empty_results_are_the_same_with_a_note(estimator):
    proof = verify(estimator, "SELECT n FROM small.empty", "SELECT n FROM t WHERE n < 0")
    assert proof.same_results
    assert "Neither ref gives a row" in proof.notes[0]


def test_an_error_that_quotes_a_row_is_shown_only_as_rows_are(estimator):
    base, ours = "SELECT n FROM small.t", "SELECT CAST('secret' || n AS BIGINT) AS n FROM small.t"
    hidden = verify(estimator, base, ours, show_rows=False)
    assert not hidden.same_results
    assert hidden.items[0].reason == "it fails as it runs"
    assert not hidden.items[0].sample
    assert verify(estimator, base, ours).items[0].sample


# Each slot has the right SQL, then equal rewrites, then after None those that may be wrong.
SLOTS = {
    "distinct": ["DISTINCT", None, ""],
    "value": ["a.kind", "a.kind + 0", None, "a.kind % 9"],
    "join": ["LEFT JOIN", "LEFT OUTER JOIN", None, "JOIN", "FULL JOIN"],
    "on": ["a.n = b.n", "b.n = a.n", None, "a.kind = b.kind", "a.n = b.n + 1"],
    "filter": ["a.kind <> 3", "NOT a.kind = 3", "(a.kind < 3 OR a.kind > 3)", None, "true"],
    "bound": ["a.n <= {0}", "a.n < {0} + 1", None, "a.n < {0}", "a.n <= {0} + 1"],
    "sum": ["sum(v * 0.1::FLOAT8)", "sum(v)::FLOAT8 / 10", None, "sum(DISTINCT v * 0.1::FLOAT8)"],
}
ROWS = """SELECT {distinct} {value} AS v, b.kind AS k FROM small.t a
    {join} (SELECT * FROM small.t WHERE n < 8) b ON {on}
    WHERE {filter} AND {bound}"""
SHAPES = [ROWS, f"SELECT k, count(*) AS c, {{sum}} AS s FROM ({ROWS}) r GROUP BY k"]


def test_no_wrong_rewrite_passes_and_no_equal_one_fails(estimator):
    """The oracle fetches both results, and counts their rows in Python."""

    def rows(connection, sql):
        found = estimator.run(connection, Statement(sql)).rows
        return Counter(tuple(round(v, 6) if isinstance(v, float) else v for v in r) for r in found)

    chance, base, ours, expected = random.Random(19), {}, {}, {}
    right = {slot: choices[0] for slot, choices in SLOTS.items()}
    changes = [(slot, each) for slot in SLOTS for each in SLOTS[slot][1:] if each is not None]
    with estimator.open() as connection:
        for number, (slot, change) in enumerate(changes):
            equal = {name: chance.choice(each[: each.index(None)]) for name, each in SLOTS.items()}
            shape = chance.choice([each for each in SHAPES if f"{{{slot}}}" in each])
            name = f"{number}.sql"
            for bound in chance.sample([5, 30], 2):  # until the data shows the change, if it can
                base[name] = shape.format(**right).format(bound)
                ours[name] = shape.format(**equal | {slot: change}).format(bound)
                is_same = rows(connection, base[name]) == rows(connection, ours[name])
                expected[name] = "same" if is_same else "differs"
                if not is_same:
                    break
    assert statuses(verify(estimator, base, ours)) == expected
    assert Counter(expected.values()) == {"same": 9, "differs": 8}
