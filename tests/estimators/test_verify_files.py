"""Which files a change reaches, and which changes no comparison of rows can vouch for."""

from dataclasses import replace

import pytest

from clouds import GIB, TIB
from kapso_cost.estimators import BigQuery, DuckDB, PostgreSQL, Snowflake
from proofs import statuses, verify

ROWS, SAME, FEWER = (f"SELECT n, kind FROM small.t WHERE n > {n}" for n in (0, -1, 1))
MAKE, READ = "CREATE TABLE made AS {}".format, "SELECT kind, count(*) AS c FROM made GROUP BY kind"


@pytest.fixture
def engine(duckdb_file):
    return DuckDB(duckdb_file)


def test_only_what_the_change_reaches_is_run(engine):
    base = {"make.sql": MAKE(ROWS), "read.sql": READ, "other.sql": "SELECT random()"}
    proof = verify(engine, base, {"make.sql": MAKE(SAME), "other.sql": "SELECT random( ) -- ok"})
    assert statuses(proof) == {"make.sql": "same", "read.sql": "same"}
    proof = verify(engine, base, {"make.sql": MAKE(FEWER)})
    assert statuses(proof) == {"make.sql": "differs", "read.sql": "differs"}
    assert proof.items[1].columns == ("c",)


def test_a_deleted_file_differs_and_a_new_one_is_listed_and_measured(engine):
    base = {"a.sql": ROWS, "b.sql": ROWS}
    added = verify(engine, base, {"c.sql": f"DROP TABLE IF EXISTS made; {MAKE(ROWS)}"})
    assert (statuses(added), added.same_results) == ({"c.sql": "new"}, True)
    assert added.measured > 0 == added.base_measured
    assert statuses(verify(engine, base, {"b.sql": None})) == {"b.sql": "differs"}
    assert not verify(engine, base, {"a.sql": None, "b.sql": None}).same_results


@pytest.mark.parametrize("ours", ["", f"-- {ROWS}", f"{ROWS}; {ROWS}", MAKE(ROWS)])
def test_a_file_that_gives_other_results_differs(engine, ours):
    assert statuses(verify(engine, ROWS, ours)) == {"query.sql": "differs"}


TEMP = "CREATE OR REPLACE TEMP TABLE {} AS {}".format
BOTH = "SELECT x.n AS a, y.n AS b FROM x, y"


@pytest.mark.parametrize(
    ("base", "ours", "status"),
    [
        (ROWS, f"{TEMP('x', SAME)}; FROM x; DROP TABLE x", "same"),
        (ROWS, f"CREATE VIEW helper AS {SAME}; FROM helper", "same"),
        (*(f"{MAKE(q)}; CREATE INDEX i ON made (n)" for q in (ROWS, SAME)), "same"),
        (f"SET threads = 1; {ROWS}", f"SET threads = 1; {SAME}", "same"),
        ("SELECT n INTO made FROM small.t", "SELECT n INTO made FROM small.upper", "same"),
        (
            f"{TEMP('x', 'SELECT 1 n')}; {TEMP('y', 'FROM x')}; {TEMP('x', 'SELECT 2 n')}; {BOTH}",
            f"{TEMP('x', 'SELECT 2 n')}; {TEMP('y', 'FROM x')}; {TEMP('x', 'SELECT 1 n')}; {BOTH}",
            "differs",
        ),
        (f"{ROWS}; {FEWER}", f"{FEWER}; {ROWS}", "differs"),
    ],
)  # fmt: skip
def test_scripts_are_compared_by_what_they_give(engine, base, ours, status):
    assert statuses(verify(engine, base, ours)) == {"query.sql": status}


DELETE = "DELETE FROM small.t WHERE n = 1"
UNVERIFIABLE = {
    "a changed write": (f"{ROWS}; {DELETE}", f"{ROWS}; {DELETE}0"),
    "a new write": (ROWS, f"{ROWS}; {DELETE}"),
    "a lost write": (f"{ROWS}; {DELETE}", ROWS),
    "a write's input": tuple(f"{TEMP('x', q)}; INSERT INTO sink FROM x" for q in (ROWS, FEWER)),
    "an input that is read too": tuple(
        f"{TEMP('x', q)}; INSERT INTO sink FROM x; SELECT max(n) FROM x" for q in (ROWS, FEWER)
    ),
    "the order of statements": (f"{ROWS}; {DELETE}", f"{DELETE}; {ROWS}"),
    "a read after a write": (f"{DELETE}; {ROWS}", f"{DELETE}; {SAME}"),
    "a lost index": (f"{MAKE(ROWS)}; CREATE UNIQUE INDEX i ON made (n)", MAKE(ROWS)),
    "a view for a table": (MAKE(ROWS), f"CREATE VIEW made AS {ROWS}"),
    "a view on a temporary table": (
        f"CREATE VIEW v AS {ROWS}", f"{TEMP('x', ROWS)}; CREATE VIEW v AS FROM x"
    ),
    "a table that stays": tuple(f"CREATE TABLE IF NOT EXISTS t AS {q}" for q in (ROWS, SAME)),
    "a table that nothing reads": (ROWS, f"{TEMP('x', 'SELECT nextval(1)')}; {ROWS}"),
    "a replaced table": (ROWS, f"{ROWS}; CREATE OR REPLACE TABLE sink AS {ROWS}"),
    "a dropped table": (ROWS, f"{ROWS}; DROP TABLE sink"),
    "a dropped schema": (ROWS, f"{ROWS}; DROP SCHEMA small CASCADE"),
    "a function": ("CREATE MACRO f(x) AS x", "CREATE MACRO f(x) AS x + 1"),
    "a default": ("CREATE TABLE d (n INT DEFAULT 1)", "CREATE TABLE d (n INT DEFAULT 2)"),
    "a new setting": (ROWS, f"SET integer_division = true; {ROWS}"),
    "a skipped setting": tuple(f"SET TimeZone = 'Asia/Tokyo'; {q}" for q in (ROWS, SAME)),
    "a type": tuple(f"CREATE TYPE e AS ENUM ('b', 'a'); SELECT {n}::e" for n in ("'a'", "('a')")),
}  # fmt: skip


@pytest.mark.parametrize("name", UNVERIFIABLE)
def test_a_change_whose_effect_is_not_compared_is_unverifiable(engine, name):
    proof = verify(engine, *UNVERIFIABLE[name])
    assert statuses(proof) == {"query.sql": "unverifiable"}
    assert not proof.spent


@pytest.mark.parametrize(
    "others",
    [
        {"make.sql": MAKE(ROWS), "more.sql": "INSERT INTO made VALUES (1, 1)"},
        {"make.sql": f"SET default_null_order = 'nulls_first'; {MAKE(ROWS)}"},
        {"make.sql": f"SET integer_division = true; {MAKE(ROWS)}"},
        {"make.sql": MAKE(f"{ROWS} AND random() < 2")},
    ],
)
def test_a_table_that_may_hold_other_rows_than_its_query_gives_proves_nothing(engine, others):
    proof = verify(engine, {"read.sql": "FROM made", **others}, {"read.sql": ROWS})
    assert statuses(proof) == {"read.sql": "unverifiable"}


REMAKE = "CREATE OR REPLACE TABLE small.t AS {}".format
AGAIN = "DROP TABLE small.t; CREATE TABLE small.t AS {}".format
SOURCE, ITSELF = "SELECT n, kind FROM t WHERE n < 100", "FROM small.t"


@pytest.mark.parametrize(
    ("base", "ours", "status"),
    [
        (REMAKE(SOURCE), REMAKE(ITSELF), "unverifiable"),
        (REMAKE(SOURCE), f"{TEMP('x', ITSELF)}; {REMAKE('FROM x')}", "unverifiable"),
        (AGAIN(SOURCE), AGAIN(ITSELF), "unverifiable"),
        (f"DROP TABLE small.t; {SOURCE}", f"DROP TABLE small.t; {ITSELF}", "unverifiable"),
        (REMAKE(ROWS), REMAKE(SAME), "same"),
    ],
)
def test_a_copy_of_what_the_last_run_left_proves_nothing(engine, base, ours, status):
    assert statuses(verify(engine, base, ours)) == {"query.sql": status}


@pytest.mark.parametrize("sql", [DELETE, "CREATE OR REPLACE TABLE sink AS FROM t", "DROP TABLE t"])
def test_a_new_file_may_not_change_what_exists(engine, sql):
    assert statuses(verify(engine, ROWS, {"new.sql": sql})) == {"new.sql": "unverifiable"}


def test_changes_outside_the_priced_files_are_not_passed_over(engine):
    base = {"a.sql": "SELECT 'data/*.csv' AS path", "old.sql": "CALL p()", "b.sql": ROWS}
    engine = replace(engine, exclude="old.sql")
    assert statuses(verify(engine, base, {"b.sql": SAME})) == {"b.sql": "same"}
    assert statuses(verify(engine, base, {"old.sql": "CALL q()"})) == {"old.sql": "unverifiable"}
    assert not verify(engine, base, {"old.sql": None}).same_results
    assert statuses(verify(engine, base, {"data/1.csv": "1"})) == {"a.sql": "unverifiable"}
    assert "job.py" in verify(engine, base, {"job.py": "pass"}).notes[0]


def test_a_write_inside_a_query_is_never_run(postgresql):
    sneaky = "WITH gone AS (DELETE FROM sink RETURNING n) SELECT n FROM small.t"
    for ours in (sneaky, "SELECT n + 0 * nextval('calls') AS n FROM small.t"):
        proof = verify(PostgreSQL(postgresql), "SELECT n FROM small.t", ours)
        assert statuses(proof) == {"query.sql": "unverifiable"}


def test_a_reader_is_measured_on_the_stored_table_and_compared_on_its_definition(engine):
    make = "CREATE OR REPLACE TABLE small.t AS SELECT n, kind FROM t WHERE n % 500 = 0"
    base = {"make.sql": make, "read.sql": "SELECT sum(n) AS s FROM t WHERE n % 500 = 0"}
    proof = verify(engine, base, {"read.sql": "SELECT sum(n) AS s FROM small.t"})
    assert proof.same_results
    assert proof.measured < 1000 < proof.base_measured


def test_parameters_reach_both_refs(estimator):
    engine = replace(estimator, params=[50, 3])
    base = "SELECT n FROM small.t WHERE n < $1 AND kind = $2"
    [item] = verify(engine, base, "SELECT n FROM t WHERE kind = $2 AND n < $1").items
    assert (item.status, item.rows) == ("same", 5)


def test_the_cap_is_in_the_estimates_unit_and_covers_all_that_may_be_sent(engine):
    engine = replace(engine, rate=0.1)
    price = verify(engine, ROWS, FEWER, cap=0).price
    assert statuses(verify(engine, ROWS, FEWER, cap=price * 0.999)) == {"query.sql": "not run"}
    proof = verify(engine, ROWS, FEWER, cap=price)
    assert statuses(proof) == {"query.sql": "differs"}
    assert proof.measured + proof.base_measured < proof.spent


def test_bigquery_gets_dry_runs_first_and_then_a_ceiling_and_no_cache(bigquery):
    engine, ours = BigQuery(client=bigquery.client, rate=1), "SELECT id + 0 AS id FROM users"
    assert verify(engine, "SELECT id FROM users", ours, cap=0.001).over_cap
    assert not bigquery.ran()
    proof = verify(engine, "SELECT id FROM users", ours, cap=1)
    assert (proof.same_results, proof.measured) == (True, GIB / TIB)
    sent = [job["configuration"] for job in bigquery.jobs]
    first = next(at for at, job in enumerate(sent) if not job.get("dryRun"))
    priced, ran = (
        {job["query"]["query"] for job in sent[:first]},
        [j["query"] for j in sent[first:]],
    )
    assert {job["query"] for job in ran} <= priced
    assert [int(job["maximumBytesBilled"]) for job in ran] == [TIB - n * GIB for n in range(3)]
    assert not any(job["useQueryCache"] for job in ran)


@pytest.mark.parametrize(
    "start", ["ALTER SESSION SET QUERY_TAG = 'a' WEEK_START = 7;", "CREATE TABLE m (id FLOAT) AS"]
)
def test_snowflake_runs_nothing_whose_rows_hang_on_what_is_not_sent(snowflake, start):
    script = f"{start} SELECT {{}} AS id FROM users".format
    proof = verify(Snowflake(connect=snowflake.connect, rate=1), script("id"), script("id + 0"))
    assert statuses(proof) == {"query.sql": "unverifiable"}
    assert not snowflake.ran()


@pytest.mark.parametrize("read", ["FROM", "TABLE"])
@pytest.mark.parametrize("name", ["t", "My table", "v1.2", "it's"])
def test_a_string_that_names_a_table_is_read_through_its_definition(engine, read, name):
    make, quoted = f'CREATE OR REPLACE TABLE "{name}" AS {{}}'.format, name.replace("'", "''")
    base = {"make.sql": make(ROWS), "read.sql": f"{read} '{quoted}'"}
    assert statuses(verify(engine, base, {"make.sql": make(FEWER)}))["read.sql"] == "differs"


def test_a_stored_materialized_view_of_what_has_changed_proves_nothing(postgresql):
    import psycopg

    with psycopg.connect(postgresql) as connection:
        connection.execute(f"""
            CREATE SCHEMA copied;
            CREATE VIEW copied.v AS {ROWS};
            CREATE MATERIALIZED VIEW copied.m AS TABLE copied.v""")
    engine, make = PostgreSQL(postgresql), "CREATE OR REPLACE VIEW copied.v AS {}".format
    base = {"make.sql": make(ROWS), "read.sql": "TABLE copied.m"}
    assert statuses(verify(engine, base, {"make.sql": make(FEWER)}))["read.sql"] == "unverifiable"
    assert verify(engine, base, {"read.sql": "SELECT n, kind FROM copied.m"}).same_results
