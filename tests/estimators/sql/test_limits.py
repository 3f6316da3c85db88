"""Long scripts, and literals that an engine's message quotes."""

import re
from dataclasses import replace

import pytest

from kapso_cost import CannotPriceError
from kapso_cost.estimators import DuckDB, PostgreSQL


def chained_views(count):
    views = (f"CREATE VIEW v{n + 1} AS SELECT n, kind FROM v{n};" for n in range(count))
    return f"CREATE VIEW v0 AS TABLE t; {''.join(views)} TABLE v{count}"


def guarded_inserts(count):
    insert = "INSERT INTO small.t SELECT {0}, 1 WHERE NOT EXISTS (FROM small.t WHERE n = {0});"
    return "".join(insert.format(n) for n in range(count))


def test_a_chain_of_views_deeper_than_pythons_stack_is_priced(estimator, price):
    estimate = price(estimator, chained_views(400))
    assert 1 <= estimate.amount / price(estimator, "TABLE t").amount < 30
    assert "nest so deep" in estimate.metadata["notes"][0]


@pytest.mark.parametrize("script", [chained_views, guarded_inserts])
def test_what_the_engine_is_sent_grows_as_the_script_does(duckdb_file, price, script):
    sent = []

    class Counting(DuckDB):
        def plan(self, connection, statement):
            sent.append(len(statement.sql))
            return super().plan(connection, statement)

    price(Counting(duckdb_file), script(40))
    short = sum(sent)
    price(Counting(duckdb_file), script(120))
    assert sum(sent) - short < 5 * short


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM generate_series(1, CAST('s3cret' AS INT))",
        "SELECT * FROM generate_series(1, CAST('it''s s3cret' AS INT))",
        "SELECT * FROM generate_series(1, CAST($$my s3cret$$ AS INT))",
        r"SELECT * FROM generate_series(1, CAST(E's3cret\n' AS INT))",
        "SELECT * FROM generate_series(1, CAST($1 AS INT))",
        "SELECT 1 AS a 'password=s3cret'",
        "SET search_path = 's3cret' 's3cret'; SELECT 1",
    ],
)
def test_an_engines_message_does_not_quote_a_literal(estimator, price, sql):
    with pytest.raises(CannotPriceError) as caught:
        price(replace(estimator, params=["s3cret"]), sql)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "rows",
    [
        "SELECT 1, 1 WHERE NOT EXISTS (SELECT 1 FROM small.t WHERE n = 0)",
        "SELECT * FROM (VALUES (1, 1), (2, 2)) a(n, kind) WHERE n NOT IN (SELECT n FROM small.t)",
        "SELECT * FROM (VALUES (1, 1), (2, 2)) a(n, kind) "
        "WHERE NOT EXISTS (SELECT 1 FROM small.t b WHERE b.n = a.n)",
    ],
)
def test_a_guarded_insert_does_not_grow_with_its_table(estimator, price, rows):
    sql = f"INSERT INTO small.t TABLE t; INSERT INTO small.t {rows}; TABLE small.t"
    assert re.search(
        "estimated size, 100,10[0-2] rows", price(estimator, sql).metadata["notes"][-1]
    )


@pytest.mark.parametrize("before", ["", "SELECT 1; ", "SELECT 1\n"])
@pytest.mark.parametrize(
    ("command", "name"),
    [
        (r"\connect postgresql://u:s3cret@/x", r"\connect"),
        (r"\! PGPASSWORD=s3cret psql", r"\!"),
        (r"\!PGPASSWORD=s3cret psql", r"\!"),
    ],
)
def test_only_the_name_of_a_clients_command_is_shown(postgresql, price, before, command, name):
    with pytest.raises(CannotPriceError) as caught:
        price(PostgreSQL(postgresql), before + command)
    assert name in str(caught.value)
    assert "s3cret" not in str(caught.value)


def test_a_chain_of_wide_views_that_each_read_the_last_often_keeps_its_size(duckdb_file, price):
    columns = ", ".join(f"n AS c{number}" for number in range(220))
    joins = " ".join(f"JOIN {{0}} AS {alias} USING (n)" for alias in "bcd")
    script = f"CREATE TABLE v0 AS SELECT n, {columns} FROM t;" + "".join(
        f"CREATE VIEW v{n + 1} AS SELECT a.* FROM v{n} a {joins.format(f'v{n}')};"
        for n in range(14)
    )
    notes = price(DuckDB(duckdb_file), f"{script} CREATE TABLE z AS FROM v14; FROM z").metadata[
        "notes"
    ]
    assert "z at its estimated size, 100,000 rows" in notes[-1]
