"""Which changes to a folder of SQL files are the same, and the reason where one is not."""

import re
from dataclasses import replace

import pytest

from kapso_cost.estimators import DuckDB, PostgreSQL
from proofs import statuses, verdict, verdicts, verify

ROWS, SAME, FEWER = (f"SELECT n, kind FROM small.t WHERE n > {n}" for n in (0, -1, 1))
MAKE, READ = "CREATE TABLE made AS {}".format, "SELECT kind, count(*) AS c FROM made GROUP BY kind"
TEMP = "DROP TABLE IF EXISTS {0}; CREATE TEMP TABLE {0} AS {1}".format
DELETE = "DELETE FROM small.t WHERE n = 1"
TOTALS = "SELECT k, count(*) AS c FROM small.src GROUP BY k"
SEVENTHS = "sum(CAST(v / 7.0 AS REAL))"
THINNED = "differs: on fewer rows, in another order"


def src(columns, rest=""):
    return f"SELECT {columns} FROM small.src {rest}"


@pytest.fixture
def engine(duckdb_file):
    return DuckDB(duckdb_file)


# Each of these gives today's rows.
WRONG = {
    "a lost final order": (
        src("id, v", "ORDER BY v DESC, id"),
        src("id, v"),
        "differs: its rows are not sorted",
    ),
    "another final order": (src("id", "ORDER BY v, id"), src("id", "ORDER BY k, id"), "differs"),
    "a lost order in an aggregate": (
        src("k, string_agg(x, ',' ORDER BY id) AS s", "GROUP BY k"),
        src("k, string_agg(x, ',') AS s", "GROUP BY k"),
        THINNED,
    ),
    "the latest time, written in": (
        src("id", "WHERE ts > (SELECT max(ts) FROM small.src) - INTERVAL '9 days'"),
        src("id", "WHERE ts > TIMESTAMP '2025-05-12 22:40' - INTERVAL '9 days'"),
        THINNED,
    ),
    "the first id, written in": (
        src("x", "WHERE id = (SELECT min(id) FROM small.src)"),
        src("x", "WHERE id = 1"),
        THINNED,
    ),
    "a constant": (src("count(*) AS c"), "SELECT CAST(2000 AS BIGINT) AS c", THINNED),
    "a leftover table": (TOTALS, "SELECT k, c FROM small.totals", THINNED),
    "a leftover copy": (src("sum(v) AS v"), "SELECT sum(v) AS v FROM small.backup", THINNED),
    "a leftover copy, beside its source": (
        src("count(*) AS c", "WHERE id IN (SELECT id FROM small.src)"),
        src("count(*) AS c", "WHERE id IN (SELECT id FROM small.backup)"),
        THINNED,
    ),
    "a looked-up value, written in": (
        src("id", "WHERE k = (SELECT kind FROM small.t WHERE n = 3)"),
        src("id", "WHERE k = 3"),
        THINNED,
    ),
    "the latest year, written in": (
        src(
            "id", "WHERE extract(year FROM ts) = (SELECT max(extract(year FROM ts)) FROM small.src)"
        ),
        src("id", "WHERE extract(year FROM ts) = 2025"),
        "unverifiable: it loses a MIN or MAX, and gains the value 2025",
    ),
    "a date for the clock": (
        src("id", "WHERE ts > current_date - INTERVAL '900 years'"),
        src("id", "WHERE ts > '2000-01-01'"),
        "unverifiable: it no longer reads the clock",
    ),
    "a bound on a rank": (
        src("id", "WHERE v < 10000"),
        f"SELECT id FROM ({src('id, rank() OVER (ORDER BY id) AS r')}) AS s WHERE r <= 10000",
        "unverifiable: it gains a limit of 10,000",
    ),
    "an update that is ignored": (
        f"INSERT INTO sink {ROWS} ON CONFLICT (n) DO UPDATE SET kind = excluded.kind",
        f"INSERT INTO sink {ROWS} ON CONFLICT (n) DO NOTHING",
        "unverifiable: it may miss rows that come late or change; --append-only",
    ),
    "a table that is not replaced": (
        f"DROP TABLE IF EXISTS made; {MAKE(ROWS)}",
        MAKE(ROWS),
        "unverifiable: it no longer replaces made",
    ),
    "a lost commit": (
        f"BEGIN; {DELETE}; COMMIT",
        f"BEGIN; {DELETE}",
        "unverifiable: it no longer commits",
    ),
    "a wider drop": (
        *(f"DROP TABLE IF EXISTS made {how}; {MAKE(ROWS)}" for how in ("", "CASCADE")),
        "unverifiable: it gains a CASCADE",
    ),
    "a lost RETURNING": (f"{DELETE} RETURNING n", DELETE, "unverifiable: what it returns"),
    "a lost setting": (f"SET TimeZone = 'UTC'; {ROWS}", ROWS, "unverifiable: .*SET TimeZone"),
    "fewer decimals": (
        *(src(f"CAST(v AS DECIMAL(9, {scale})) AS v") for scale in (2, 1)),
        "differs: v was",
    ),
    "a first row for the least": (src("min(id) AS id"), src("id", "LIMIT 1"), THINNED),
}
RIGHT = {
    "a month as a range": (
        src("id", "WHERE extract(month FROM ts) = 3 AND extract(year FROM ts) = 2025"),
        src("id", "WHERE ts >= '2025-03-01' AND ts < '2025-04-01'"),
    ),
    "a simpler update": tuple(
        f"UPDATE small.src SET v = v + 1 WHERE {test}" for test in ("k + 0 = 3 OR k = 3", "k = 3")
    ),
    "a simpler delete, and a read after it": (f"{DELETE} OR n = 1; {ROWS}", f"{DELETE}; {SAME}"),
    "an aggregate for a first row": (src("id", "ORDER BY id LIMIT 1"), src("min(id) AS id")),
    "the default order of nulls": (src("id", "ORDER BY id"), src("id", "ORDER BY id NULLS LAST")),
    "a join that adds nothing": (src("id", "LEFT JOIN small.t ON n = id"), src("id")),
    "a refill for a new table": (
        f"DELETE FROM small.totals; INSERT INTO small.totals {TOTALS}",
        f"DROP TABLE small.totals; CREATE TABLE small.totals AS {TOTALS}",
    ),
    "a limit after an aggregate": (src("min(k) AS k"), src("min(k) AS k", "LIMIT 1")),
    "small floats, regrouped": (
        src(f"CAST({SEVENTHS} AS REAL) AS s"),
        f"SELECT CAST(sum(s) AS REAL) AS s FROM ({src(f'{SEVENTHS} AS s', 'GROUP BY k')}) g",
    ),
    "a kept final order": (
        src("id", "ORDER BY v DESC, id"),
        src("id", "WHERE true ORDER BY v DESC, 1"),
    ),
    "a temporary table": (ROWS, f"{TEMP('x', SAME)}; SELECT * FROM x; DROP TABLE x"),
    "a helping view": (ROWS, f"CREATE VIEW helper AS {SAME}; SELECT * FROM helper"),
    "a kept index": tuple(f"{MAKE(q)}; CREATE INDEX i ON made (n)" for q in (ROWS, SAME)),
    "a view for a table": (MAKE(ROWS), f"CREATE VIEW made AS {ROWS}"),
    "declared columns": (
        MAKE(ROWS),
        f"CREATE TABLE made (n BIGINT, kind BIGINT); INSERT INTO made {ROWS}",
    ),
    "a new column": tuple(
        f"{MAKE(ROWS)}; ALTER TABLE made ADD COLUMN m INT; UPDATE made SET m = {m}"
        for m in ("n + n", "2 * n")
    ),
    "an upsert": tuple(
        f"INSERT INTO sink {q} ON CONFLICT (n) DO UPDATE SET kind = 0" for q in (ROWS, SAME)
    ),
    "a refill": (
        f"DELETE FROM sink; INSERT INTO sink {ROWS}",
        f"TRUNCATE sink; INSERT INTO sink {SAME}",
    ),
    "a time zone": tuple(
        f"SET TimeZone = 'Asia/Tokyo'; {src('id', f'WHERE {test}')}"
        for test in (
            "CAST(ts AT TIME ZONE 'UTC' AS DATE) = '2025-02-02'",
            "ts >= '2025-02-01 15:00' AND ts < '2025-02-02 15:00'",
        )
    ),
}
BOTH = "SELECT x.n AS a, y.n AS b FROM x, y"
COPY = TEMP("y", "SELECT * FROM x")
OTHERWISE = {
    "nothing": (ROWS, f"-- {ROWS}", "differs: it has 0 queries"),
    "one more query": (ROWS, f"{ROWS}; {ROWS}", "differs: it has 2 queries"),
    "queries that change places": (f"{ROWS}; {FEWER}", f"{FEWER}; {ROWS}", "differs: in query 1"),
    "a table that is replaced": (
        f"{TEMP('x', 'SELECT 1 n')}; {COPY}; {TEMP('x', 'SELECT 2 n')}; {BOTH}",
        f"{TEMP('x', 'SELECT 2 n')}; {COPY}; {TEMP('x', 'SELECT 1 n')}; {BOTH}",
        "differs: it differs in 1 of 1 rows",
    ),
    "another write": (DELETE, f"{DELETE}0", "differs"),
    "a new write": (ROWS, f"{ROWS}; {DELETE}", "differs: it now changes t"),
    "a lost write": (f"{ROWS}; {DELETE}", ROWS, "differs: it no longer gives t"),
    "a write that moves": (f"{ROWS}; {DELETE}", f"{DELETE}; {ROWS}", "differs: .*in query 1"),
    "a dropped table": (ROWS, f"{ROWS}; DROP TABLE sink", "differs: it now changes sink"),
    "a lost key": (
        f"{MAKE(ROWS)}; CREATE UNIQUE INDEX i ON made (n)",
        MAKE(ROWS),
        "unverifiable: it loses a key",
    ),
    "another default": (
        *(f"CREATE TABLE d (n INT DEFAULT {n})" for n in (1, 2)),
        "unverifiable: it loses a key",
    ),
    "a dropped schema": (
        ROWS,
        f"{ROWS}; DROP SCHEMA small",
        "unverifiable: building cannot show",
    ),
    "a grant": (
        MAKE(ROWS),
        f"{MAKE(ROWS)}; GRANT SELECT ON made TO PUBLIC",
        "unverifiable: building cannot show",
    ),
    "a view on a temporary table": (
        f"CREATE VIEW v AS {ROWS}",
        f"{TEMP('x', ROWS)}; CREATE VIEW v AS SELECT * FROM x",
        "unverifiable: .*a view reads x",
    ),
    "a copy of the last run": (
        *(
            f"{TEMP('x', q)}; DROP TABLE small.totals; CREATE TABLE small.totals AS SELECT * FROM x"
            for q in (TOTALS, "SELECT * FROM small.totals")
        ),
        "unverifiable: .*it reads totals, which this run has not built",
    ),
    "an unknown setting": (ROWS, f"SET some.thing = 1; {ROWS}", "unverifiable: "),
    "a type of its own": (
        *(f"CREATE TYPE e AS ENUM ('b', 'a'); SELECT {n}::e AS e" for n in ("'a'", "('a')")),
        "unverifiable: at the base",
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_rewrite_is_the_same(estimator, name):
    assert verdict(estimator, *RIGHT[name]) == "same"


@pytest.mark.parametrize("name", WRONG | OTHERWISE)
def test_a_wrong_rewrite_is_refused_with_its_reason(estimator, name):
    base, ours, reason = (WRONG | OTHERWISE)[name]
    assert re.match(reason, verdict(estimator, base, ours))


def test_any_value_is_not_the_value_of_the_first_row(engine):
    base, ours = (src(f"k, {v} AS v", "GROUP BY k") for v in ("arg_min(v, id)", "any_value(v)"))
    assert verdict(engine, base, ours).startswith(THINNED)


def test_a_reader_is_compared_if_a_type_or_a_collation_changes_under_it(engine):
    def read(reader, *columns):
        base = {"make.sql": MAKE(src(columns[0])), "read.sql": f"SELECT {reader} AS r FROM made"}
        return list(statuses(verify(engine, base, {"make.sql": MAKE(src(columns[1]))})).values())

    assert read("'$' || v", "v::DECIMAL(9, 1) AS v", "v::DECIMAL(9, 2) AS v") == ["same", "differs"]
    assert read("x = 'X1'", "x COLLATE NOCASE AS x", "x") == ["same", "differs"]


def test_rows_that_one_statement_moves_are_followed(postgresql):
    move = (
        "WITH gone AS (DELETE FROM small.t WHERE {} RETURNING *) INSERT INTO small.empty TABLE gone"
    )
    assert verdict(PostgreSQL(postgresql), move.format("n + 1 < 9"), move.format("n < 8")) == "same"


def test_a_table_is_empty_only_for_the_item_that_stops_reading_it(engine):
    looked_up, written_in, _ = WRONG["a looked-up value, written in"]
    first, least = RIGHT["an aggregate for a first row"]
    base = {"a.sql": src("count(*) AS c"), "b.sql": looked_up, "c.sql": first}
    ours = {"a.sql": "SELECT 2000::BIGINT AS c", "b.sql": written_in, "c.sql": least}
    assert list(statuses(verify(engine, base, ours)).values()) == ["differs", "differs", "same"]


def test_only_what_the_change_reaches_is_listed(engine):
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
    assert verdicts(verify(engine, base, {"b.sql": None})) == {"b.sql": "differs: it is deleted"}
    assert not verify(engine, base, {"a.sql": None, "b.sql": None}).same_results


@pytest.mark.parametrize("sql", [DELETE, "CREATE OR REPLACE TABLE sink AS FROM t", "DROP TABLE t"])
def test_a_new_file_may_not_change_what_exists(engine, sql):
    found = verdicts(verify(engine, ROWS, {"new.sql": sql}))
    assert found["new.sql"].startswith("differs: it is new, and changes")


def test_an_accepted_difference_passes_only_if_its_readers_are_the_same(engine):
    base = {"make.sql": MAKE(ROWS), "read.sql": READ, "old.sql": ROWS}
    ours = {"make.sql": MAKE("SELECT kind FROM small.t"), "old.sql": None}
    proof = verify(engine, base, ours, accept=("make.*", "old.sql"))
    assert verdicts(proof) == {
        "make.sql": "accepted: it lacks the column n; the other columns are the same",
        "old.sql": "accepted: it is deleted",
        "read.sql": "same",
    }
    assert proof.same_results
    proof = verify(engine, base, {"make.sql": MAKE(FEWER)}, accept=("make.sql",))
    assert statuses(proof) == {"make.sql": "accepted", "read.sql": "differs"}


def test_a_build_that_fails_cannot_be_accepted(engine):
    failing = "SELECT CAST('x' || n AS INT) AS n, kind FROM small.t"
    assert verdict(engine, ROWS, failing, accept=("*",)) == "unverifiable: it fails as it runs"


def test_a_renamed_file_is_followed(engine):
    ours, renamed = {"a.sql": None, "b.sql": SAME}, {"b.sql": "a.sql"}
    assert verdicts(verify(engine, {"a.sql": ROWS}, ours, renamed=renamed)) == {"b.sql": "same"}


def test_an_untouched_readers_ties_do_no_harm(estimator):
    ranked = "SELECT id, row_number() OVER (ORDER BY k) AS place FROM made"
    base = {"make.sql": MAKE(src("id, k", "ORDER BY v")), "read.sql": ranked}
    proof = verify(estimator, base, {"make.sql": MAKE(src("id, k"))})
    assert statuses(proof) == {"make.sql": "same", "read.sql": "same"}
    assert proof.items[1].seconds is not None  # since its input is laid out anew


def test_a_difference_through_the_bases_own_ties_is_called_that(estimator):
    ranked = "SELECT id, row_number() OVER (ORDER BY k) AS place FROM ({}) AS s".format
    found = verdict(estimator, ranked(src("id, k")), ranked(src("id, k", "ORDER BY v LIMIT ALL")))
    assert (found.startswith("unverifiable"), "its own ties" in found) == (True, True)


def test_a_table_that_another_file_fills_is_read_when_it_is_full(engine):
    base = {
        "make.sql": MAKE(ROWS),
        "z.sql": "INSERT INTO made VALUES (1, 1)",
        "read.sql": "FROM made",
    }
    assert statuses(verify(engine, base, {"read.sql": ROWS})) == {"read.sql": "differs"}


def test_a_reader_may_take_a_siblings_totals(estimator):
    make = f"DROP TABLE small.totals; CREATE TABLE small.totals AS {TOTALS}"
    base = {"make.sql": make, "read.sql": src("count(*) AS c", "WHERE k % 2 = 1")}
    ours = {"read.sql": "SELECT CAST(sum(c) AS BIGINT) AS c FROM small.totals WHERE k % 2 = 1"}
    proof = verify(estimator, base, ours)
    assert verdicts(proof) == {"read.sql": "same"}
    assert proof.measured * 10 < proof.base_measured


def test_changes_outside_the_priced_files_are_not_passed_over(engine):
    base = {"a.sql": "SELECT 'data/*.csv' AS path", "old.sql": "CALL p()", "b.sql": ROWS}
    engine = replace(engine, exclude="old.sql")
    assert statuses(verify(engine, base, {"b.sql": SAME})) == {"b.sql": "same"}
    assert "it is excluded" in verdict(engine, base, {"old.sql": "CALL q()"})
    assert not verify(engine, base, {"old.sql": None}).same_results
    assert "it may read data/1.csv" in verdict(engine, base, {"data/1.csv": "1"})
    assert "job.py" in verify(engine, base, {"job.py": "pass"}).notes[0]


def test_a_file_is_thinned_as_a_table_is(engine, tmp_path):
    (tmp_path / "n.csv").write_text("n\n" + "\n".join(map(str, range(100))))
    engine = replace(engine, allowed_directories=[tmp_path])
    for source in (f"'{tmp_path}/n.csv'", f"read_csv('{tmp_path}/n.csv')"):
        counted = f"SELECT count({{}}) AS c FROM {source}".format
        assert verdict(engine, counted("*"), counted("n")) == "same"
        assert verdict(engine, counted("*"), "SELECT 100::BIGINT AS c").startswith(THINNED)


def test_parameters_reach_both_refs(estimator):
    engine = replace(estimator, params=[50, 3])
    base = "SELECT n FROM small.t WHERE n < $1 AND kind = $2"
    [item] = verify(engine, base, "SELECT n FROM small.upper WHERE kind = $2 AND n < $1").items
    assert (item.status, item.rows) == ("same", 5)


def test_a_variable_keeps_the_value_that_it_was_given(engine):
    def script(*statements):
        return "; ".join([*statements, "SELECT getvariable('least') AS n"])

    least = "SET VARIABLE least = (SELECT min(n) FROM small.t)"
    assert verdict(engine, script(least, DELETE), script(least, f"{DELETE} AND true")) == "same"
    assert verdict(engine, script(least, DELETE), script(DELETE, least)).startswith("differs")


@pytest.mark.parametrize("read", ["FROM", "TABLE"])
@pytest.mark.parametrize("name", ["t", "My table", "v1.2", "it's"])
def test_a_string_that_names_a_table_reads_the_scratch_table(engine, read, name):
    make, quoted = f'CREATE OR REPLACE TABLE "{name}" AS {{}}'.format, name.replace("'", "''")
    base = {"make.sql": make(ROWS), "read.sql": f"{read} '{quoted}'"}
    assert statuses(verify(engine, base, {"make.sql": make(FEWER)}))["read.sql"] == "differs"


def test_a_stored_materialized_view_is_read_as_a_table(postgresql):
    import psycopg

    with psycopg.connect(postgresql) as connection:
        connection.execute(f"CREATE SCHEMA copied; CREATE MATERIALIZED VIEW copied.m AS {ROWS}")
    engine, base = PostgreSQL(postgresql), "TABLE copied.m"
    assert verdict(engine, base, "SELECT n, kind FROM copied.m") == "same"
    assert verdict(engine, "SELECT n, kind FROM t WHERE n <= 100", base).startswith(THINNED)
