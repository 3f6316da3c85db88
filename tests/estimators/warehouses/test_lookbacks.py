"""Statements that handle only the newest rows, as an incremental model's do."""

import pytest

from kapso_cost.estimators import DuckDB, PostgreSQL

EVENTS = """
    CREATE SCHEMA recent;
    CREATE TABLE recent.events AS SELECT n, current_date - (n % 730)::int AS day,
        (current_date - (n % 730)::int)::timestamp AS seen FROM generate_series(1, 100000) s(n);
    CREATE TABLE recent.kept AS SELECT * FROM recent.events;
    CREATE TABLE recent.ahead AS SELECT n, day + 9000 AS day FROM recent.events WHERE n < 10;
    ANALYZE
"""


@pytest.fixture(scope="module", params=["postgresql", "duckdb"])
def engine(request, tmp_path_factory):
    if request.param == "duckdb":
        path = tmp_path_factory.mktemp("recent") / "shop.duckdb"
        with pytest.importorskip("duckdb").connect(path) as connection:
            connection.execute(EVENTS)
        yield DuckDB(path)
        return
    conninfo = request.getfixturevalue("postgresql")
    with pytest.importorskip("psycopg").connect(conninfo, autocommit=True) as connection:
        connection.execute(EVENTS.replace("ANALYZE", "ANALYZE recent.events, recent.kept"))
        yield PostgreSQL(conninfo)
        connection.execute("DROP SCHEMA recent CASCADE")


def rows(engine, price, condition):
    """The rows that a filter is expected to keep, which a reader's note tells."""
    script = f"CREATE TABLE a AS SELECT n FROM recent.events WHERE {condition}; TABLE a"
    [note] = price(engine, script).metadata["notes"]
    return int(note.split("size, ")[1].split()[0].replace(",", ""))


@pytest.mark.parametrize(
    "condition",
    [
        "day >= current_date - {}",
        "seen >= now() - INTERVAL '{} days'",
        "day > (SELECT max(day) FROM recent.kept) - {}",
        "day > (SELECT max(k.day) - INTERVAL '{} days' AS since FROM recent.kept AS k)",
        "seen > (SELECT coalesce(max(seen), '2000-01-01') FROM recent.kept) - INTERVAL '{} days'",
    ],
)
@pytest.mark.parametrize("days", [7, 30])
def test_a_lookback_keeps_its_days_rows(engine, price, condition, days):
    assert rows(engine, price, condition.format(days)) == pytest.approx(days * 137, rel=0.5)


@pytest.mark.parametrize("table", ["kept", "ahead"])
def test_a_run_is_taken_to_find_new_rows(engine, price, table):
    assert rows(engine, price, f"day > (SELECT max(day) FROM recent.{table})") > 50


def test_a_subquery_that_is_no_watermark_is_planned_as_written(engine, price):
    assert rows(engine, price, "n > (SELECT max(n) - count(*) FROM recent.kept)") > 1000


@pytest.mark.parametrize(
    "write",
    [
        "DELETE FROM recent.kept WHERE n IN (SELECT n FROM new); INSERT INTO recent.kept TABLE new",
        "MERGE INTO recent.kept k USING new ON k.n = new.n WHEN MATCHED THEN UPDATE SET "
        "day = new.day WHEN NOT MATCHED THEN INSERT VALUES (new.n, new.day, new.seen)",
    ],
)
def test_rows_that_replace_others_do_not_grow_a_table(engine, price, write):
    script = f"CREATE TABLE new AS SELECT * FROM recent.events WHERE n > 50000; {write}"
    reading = price(engine, f"{script}; TABLE recent.kept").amount - price(engine, script).amount
    assert reading == pytest.approx(price(engine, "TABLE recent.kept").amount, rel=0.01)


def test_a_week_of_a_years_partitions_costs_about_one_of_them(postgresql, price):
    with pytest.importorskip("psycopg").connect(postgresql, autocommit=True) as connection:
        connection.execute("CREATE TABLE monthly (n int, day date) PARTITION BY RANGE (day)")
        try:
            for n in range(12):
                connection.execute(
                    f"CREATE TABLE month_{n} PARTITION OF monthly FOR VALUES "
                    f"FROM (current_date - {30 * n + 29}) TO (current_date - {30 * n - 1})"
                )
            connection.execute("""
                INSERT INTO monthly
                SELECT n, current_date - n % 360 FROM generate_series(1, 300000) s(n);
                ANALYZE monthly
            """)
            whole, week = (
                price(PostgreSQL(postgresql), f"SELECT * FROM monthly {where}").amount
                for where in ("", "WHERE day >= current_date - 6")
            )
        finally:
            connection.execute("DROP TABLE monthly")
    assert 0.05 < week / whole < 0.15


@pytest.mark.parametrize("keys", ["n", "DISTINCT n"])
def test_an_incremental_run_costs_less_than_a_rebuild_and_less_with_fewer_days(engine, price, keys):
    query = "SELECT n, day, max(seen) AS seen FROM recent.events {} GROUP BY n, day"

    def incremental(days):
        recent = query.format(f"WHERE day >= (SELECT max(day) - {days} FROM recent.kept)")
        script = f"""CREATE TEMP TABLE new AS {recent};
            DELETE FROM recent.kept WHERE n IN (SELECT {keys} FROM new);
            INSERT INTO recent.kept TABLE new"""
        return price(engine, script).amount

    assert incremental(7) < incremental(30) < incremental(300)
    assert incremental(30) < price(engine, f"CREATE TABLE a AS {query.format('')}").amount
