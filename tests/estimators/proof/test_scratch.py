"""A proof writes only its own scratch tables, and leaves none behind."""

import contextlib
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from kapso_cost import CannotPriceError
from kapso_cost.compare import verify_refs
from kapso_cost.contract.proof import Terms
from kapso_cost.estimators import BigQuery, DuckDB, PostgreSQL, Snowflake, Statement, Warehouse
from kapso_cost.estimators.proof import scratch
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.reading.tokens import lex
from proofs import verdict, verify
from support import branch, init

ROWS = "SELECT n, kind FROM small.t"
WRITES = """
    CREATE TABLE made AS SELECT id FROM {0} WHERE id > {1};
    DELETE FROM {0} WHERE id = 1;
    UPDATE {0} SET id = id + 1 WHERE id > 1;
    INSERT INTO {0} SELECT * FROM {0};
    ALTER TABLE made ADD COLUMN more BIGINT;
    DROP TABLE {0}
""".format
CHANGES = re.compile(
    r"(?is)\s*(EXPLAIN \([^)]*ANALYZE[^)]*\))?"
    r"\s*(CREATE|INSERT|UPDATE|DELETE|MERGE|ALTER|DROP|TRUNCATE)\b"
)
OF_OURS = re.compile(CHANGES.pattern + r"[A-Z ]+\S*kapso_cost_")


def assert_only_ours(log):
    writes = [sql for sql in log if CHANGES.match(sql)]
    assert len(writes) > 10
    assert [sql for sql in writes if not OF_OURS.match(sql)] == []


def ask(conninfo, sql):
    import psycopg

    with psycopg.connect(conninfo) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def test_postgresqls_log_shows_no_other_write(postgresql):
    log = Path(re.search(r"host=(\S+)", postgresql)[1], "log")
    start, engine = log.stat().st_size, PostgreSQL(f"{postgresql} options=-clog_statement=all")
    script = WRITES("small.src", "{}").replace("DROP TABLE small.src", "").format
    assert verdict(engine, script(-1), script(-2)) == "same"
    text = log.read_bytes()[start:].decode()
    assert_only_ours(
        re.findall(r"(?s)LOG:  (?:statement|execute [^:]*): (.*?)\n(?=\d{4}-|$)", text)
    )
    assert ask(postgresql, "SELECT count(*) FROM small.src") == [(2000,)]


def test_duckdbs_log_shows_no_other_write_and_its_file_is_as_it_was(duckdb_file):
    import duckdb

    before, config = duckdb_file.read_bytes(), {"autoinstall_known_extensions": False}
    with duckdb.connect(duckdb_file, True, config | {"python_enable_replacements": False}) as other:
        other.execute("CALL enable_logging('QueryLog')")
        assert (
            verdict(DuckDB(duckdb_file), WRITES("small.src", -1), WRITES("small.src", -2)) == "same"
        )
        assert_only_ours(
            [sql for [sql] in other.execute("SELECT message FROM duckdb_logs").fetchall()]
        )
    assert duckdb_file.read_bytes() == before


@pytest.mark.parametrize("cloud", ["bigquery", "snowflake"])
def test_a_clouds_log_shows_no_other_write_and_nothing_is_left(request, cloud):
    server = request.getfixturevalue(cloud)
    is_google, before = cloud == "bigquery", set(server.store.relations)
    engine = (
        BigQuery(client=server.client) if is_google else Snowflake(connect=server.connect, rate=1)
    )
    assert verdict(engine, WRITES("users", -1), WRITES("users", -2)) == "same"
    assert_only_ours(
        [job["configuration"]["query"]["query"] for job in server.ran()]
        if is_google
        else server.ran()
    )
    assert (server.store.real_writes, set(server.store.relations)) == ([], before)


@pytest.mark.parametrize("sql", ["DELETE FROM sink", "INSERT INTO sink SELECT 1, 1"])
def test_the_engine_itself_refuses_a_write_to_a_real_table(estimator, sql):
    with estimator.open() as connection, pytest.raises(CannotPriceError, match="read-only"):
        estimator.write(connection, Statement(sql))


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM sink",
        "DROP TABLE {ours}, sink",
        "INSERT INTO {ours} SELECT 1; DROP TABLE sink",
        "WITH gone AS (DELETE FROM sink RETURNING n) INSERT INTO {ours} SELECT n FROM gone",
        "INSERT ALL INTO {ours} INTO sink SELECT 1",
        "CREATE TABLE {ours} AS SELECT nextval('calls')",
        "ALTER TABLE {ours} SWAP WITH sink",
        "ALTER TABLE {ours} RENAME TO sink",
        "TRUNCATE sink",
    ],
)
def test_a_write_to_anything_else_is_never_sent(postgresql, sql):
    account = scratch.Account(Terms(cap=1e9, seconds=9))
    with contextlib.closing(Session(PostgreSQL(postgresql))) as session:
        tables = scratch.Scratch(session, account)
        text = sql.format(ours=tables.new()[-1])
        with pytest.raises(CannotPriceError, match="only a write to a scratch table is ever sent"):
            tables.write(lex(text, session.traits))


def test_a_query_with_a_side_effect_is_not_built(postgresql):
    base, engine = "SELECT n FROM small.t", PostgreSQL(postgresql)
    sneaky = f"WITH gone AS (DELETE FROM sink RETURNING n) {base}"
    assert "this kind of statement is not built" in verdict(engine, base, sneaky)
    assert "only a write to a scratch" in verdict(
        engine, base, f"{base} WHERE nextval('calls') > 0"
    )
    assert "it calls pg_sleep" in verdict(engine, base, f"{base} WHERE pg_sleep(0) IS NOT NULL")


@pytest.fixture(scope="module")
def without_temporary_tables(postgresql):
    import psycopg

    with psycopg.connect(postgresql, autocommit=True) as connection:
        connection.execute("CREATE DATABASE locked")
        connection.execute("CREATE USER visitor PASSWORD 'hunter2' IN ROLE pg_read_all_data")
        connection.execute("REVOKE TEMPORARY ON DATABASE locked FROM PUBLIC")
    ask(
        owner := f"{postgresql} dbname=locked",
        "CREATE TABLE t AS SELECT generate_series(1, 100) n;"
        "CREATE SCHEMA spare AUTHORIZATION visitor",
    )
    return f"{owner} user=visitor"


def left_in(conninfo):
    return {
        name
        for [name] in ask(conninfo, "SELECT tablename FROM pg_tables WHERE schemaname = 'spare'")
    }


def test_a_login_with_no_temporary_tables_is_told_of_scratch(without_temporary_tables):
    engine, pair = PostgreSQL(without_temporary_tables), ("TABLE t", "SELECT n FROM t")
    with pytest.raises(ValueError, match=r'permission denied.*PostgreSQL\(scratch="..."\)'):
        verify(engine, *pair)
    assert verdict(replace(engine, scratch="spare"), *pair) == "same"
    assert not left_in(without_temporary_tables)


def test_a_sweep_takes_only_what_a_dead_or_overdue_proof_has_left(without_temporary_tables):
    dead = subprocess.Popen([sys.executable, "-c", ""])
    dead.wait()
    here, later = scratch._machine(), 2**32
    gone = ["kapso_cost_1_00000000_1_0", f"kapso_cost_{later}_{here}_{dead.pid}_0"]
    kept = {f"kapso_cost_{later}_00000000_{dead.pid}_0", f"kapso_cost_{later}_{here}_1_0", "mine"}
    for name in [*gone, *kept]:
        ask(without_temporary_tables, f"CREATE TABLE spare.{name} ()")
    verify(PostgreSQL(without_temporary_tables, scratch="spare"), "TABLE t", "SELECT n FROM t")
    assert left_in(without_temporary_tables) == kept
    ask(without_temporary_tables, f"DROP TABLE spare.{', spare.'.join(kept)}")


@pytest.mark.heavy
def test_a_killed_proof_leaves_nothing(without_temporary_tables, tmp_path):
    class Killed(PostgreSQL):
        def write(self, connection, statement):
            import os

            if "hashes" in statement.sql:
                os.kill(os.getpid(), 9)
            return super().write(connection, statement)

    folder = init(tmp_path / "shop", {"query.sql": "TABLE t"})
    branch(folder, "change", {"query.sql": "SELECT n FROM t"})
    engine = Killed(without_temporary_tables, scratch="spare")
    found = verify_refs(engine, base="main", ref="change", repo=folder, cap=1e9)
    assert (found.verdict, "SIGKILL" in str(found.error)) == ("unchecked", True)
    assert not left_in(without_temporary_tables)


def test_a_warehouse_with_four_methods_prices_and_is_told_of_the_fifth(duckdb_file, price):
    from stranger import Metered

    class OnlyPrices(Metered):
        write = Warehouse.write

    engine = OnlyPrices(str(duckdb_file))
    assert price(engine, "FROM kinds").amount == 50
    with pytest.raises(TypeError, match="OnlyPrices can price, but to verify it needs .* `write`"):
        verify(engine, ROWS, ROWS)


def test_snowflake_gets_a_scripts_settings_with_each_statement(snowflake):
    script = "ALTER SESSION SET TIMEZONE = 'Asia/Tokyo' WEEK_START = 7; SELECT {} AS id FROM users"
    engine = Snowflake(connect=snowflake.connect, rate=1)
    assert verdict(engine, script.format("id"), script.format("id + 0")) == "same"
    sent = dict(zip(snowflake.statements, snowflake.parameters, strict=True))
    ours = [
        settings for sql, settings in sent.items() if sql.startswith("CREATE") and "id + 0" in sql
    ]
    assert [(each["TIMEZONE"], each["WEEK_START"]) for each in ours] == [("Asia/Tokyo", "7")] * 2
    assert not any("ALTER SESSION" in sql for sql in sent)
