"""What a login may do, and what must not outlive it or leak from it."""

import time

import pytest

from kapso_cost import CannotPriceError, EstimatorRaisedError, EstimatorTimeoutError
from kapso_cost.estimators import PostgreSQL

psycopg = pytest.importorskip("psycopg")


@pytest.fixture(scope="module")
def reader(postgresql):
    with psycopg.connect(postgresql) as connection:
        connection.execute("""
            CREATE ROLE reader LOGIN PASSWORD 'reading' IN ROLE pg_read_all_data;
            CREATE SCHEMA rights;
            CREATE TABLE rights.hidden AS TABLE t;
            ALTER TABLE rights.hidden ENABLE ROW LEVEL SECURITY;
            CREATE TABLE rights.halved AS TABLE t;
            ALTER TABLE rights.halved ENABLE ROW LEVEL SECURITY;
            CREATE POLICY half ON rights.halved USING (kind < 5);
            CREATE FUNCTION rights.stall() RETURNS int IMMUTABLE LANGUAGE plpgsql
                AS $$ BEGIN PERFORM pg_sleep(100); RETURN 1; END $$;
            ANALYZE rights.hidden, rights.halved
        """)
    return PostgreSQL(f"{postgresql} user=reader password=reading")


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO sink SELECT * FROM t WHERE n > $1 ON CONFLICT (n) DO UPDATE SET kind = $2",
        "UPDATE t SET kind = kind + $2 WHERE n > $1",
        "DELETE FROM t WHERE n > $1",
        "MERGE INTO small.t s USING t ON s.n = t.n WHEN MATCHED THEN UPDATE SET kind = t.kind",
    ],
)
def test_a_login_that_only_reads_prices_a_write(postgresql, reader, price, sql):
    as_reader, as_owner = (PostgreSQL(it, params=[5, 1]) for it in (reader.conninfo, postgresql))
    assert 0.7 < price(as_reader, sql).amount / price(as_owner, sql).amount < 1.3


@pytest.mark.parametrize(
    "sql",
    [
        "TABLE rights.hidden",
        "SELECT count(*) FROM rights.hidden",
        "TABLE small.t UNION ALL TABLE rights.hidden",
        "SELECT n FROM rights.halved UNION ALL SELECT n FROM rights.hidden",
        "UPDATE rights.hidden SET n = 1",
    ],
)
def test_a_table_that_row_level_security_hides_is_an_error(reader, price, sql):
    with pytest.raises(CannotPriceError, match="row-level security hides hidden from our login"):
        price(reader, sql)


def test_a_policy_that_shows_some_rows_is_noted(reader, price):
    [note] = price(reader, "TABLE rights.halved").metadata["notes"]
    assert "Row-level security applies to halved" in note


@pytest.mark.parametrize(
    ("conninfo", "env"),
    [
        ("port= password=s3cret", {}),
        ("host= password=s3cret", {}),
        ("user= password=s3cret", {}),
        ("dbname= password = s3cret", {}),
        ("sslmode= password=s3cret", {}),
        ("options= password=s3cret", {}),
        ("connect_timeout= password=s3cret", {}),
        ("dbname=postgresql://tester:s3cret@/postgres", {}),
        ("user=tester:s3cret@", {}),
        ("", {"PGDATABASE": "postgresql://tester:s3cret@/postgres"}),
        ("", {"PGSSLMODE": "password=s3cret"}),
    ],
)
def test_a_misplaced_password_is_in_no_error(postgresql, price, monkeypatch, conninfo, env):
    host = psycopg.conninfo.conninfo_to_dict(postgresql)["host"]
    for name, value in {"PGHOST": host, **env}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match="malformed") as caught:
        price(PostgreSQL(conninfo), "SELECT 1")
    assert "s3cret" not in str(caught.value)


def test_a_lock_is_not_the_candidates_fault(postgresql, cost_candidate):
    estimator = PostgreSQL(f"{postgresql} options=-clock_timeout=50")
    with pytest.raises(CannotPriceError, match="nowhere"):
        cost_candidate({"a.sql": "TABLE nowhere"}).estimate(estimator)
    with psycopg.connect(postgresql) as holder:
        holder.execute("LOCK sink")
        with pytest.raises(EstimatorRaisedError, match="lock timeout") as caught:
            cost_candidate({"a.sql": "TABLE sink"}).estimate(estimator)
    assert not isinstance(caught.value, CannotPriceError)


def test_the_backend_ends_with_us(postgresql, reader, cost_candidate):
    sql = "RESET ALL; SELECT * FROM t WHERE n = rights.stall()"
    with pytest.raises(EstimatorTimeoutError):
        cost_candidate({"a.sql": sql}).estimate(
            PostgreSQL(reader.conninfo, allow_opaque=True), timeout=2
        )
    with psycopg.connect(postgresql, autocommit=True) as watcher:
        deadline = time.monotonic() + 20  # which is sooner than its statement's own limit
        while watcher.execute("SELECT 1 FROM pg_stat_activity WHERE usename = 'reader'").fetchone():
            assert time.monotonic() < deadline
            time.sleep(0.05)
