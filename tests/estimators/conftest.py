import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from clouds import BigQueryServer, SnowflakeServer, serving
from kapso_cost.estimators import DuckDB, PostgreSQL
from kapso_cost.estimators.proof import columns, timing
from support import write

PASSWORD = "hunter2"
MOST_SERVER_KIB = 2 * 2**20  # for each of its processes. One bad plan can take a whole machine.
TABLE = "CREATE TABLE t AS SELECT n, n % 10 AS kind FROM generate_series(1, 100000) AS s(n)"
OTHERS = """
    CREATE TABLE sink (n BIGINT PRIMARY KEY, kind BIGINT);
    CREATE SCHEMA small;
    CREATE TABLE small.t AS SELECT * FROM t WHERE n <= 100;
    CREATE TABLE small.empty AS SELECT * FROM t LIMIT 0;
    CREATE VIEW small.lower AS SELECT * FROM small.t;
    CREATE VIEW small.upper AS SELECT * FROM small.lower;
    CREATE TABLE small.src AS SELECT n AS id, n % 7 AS k, n * 37 % 101 AS v, 'x' || n % 13 AS x,
        TIMESTAMP '2025-01-01' + n * INTERVAL '95 minutes' AS ts FROM t WHERE n <= 2000;
    CREATE TABLE small.parcels AS SELECT id, ts + id % 30 * INTERVAL '1 day' AS sent FROM small.src;
    CREATE TABLE small.backup AS SELECT * FROM small.src;
    CREATE TABLE small.totals AS SELECT k, count(*) AS c FROM small.src GROUP BY k
"""


@pytest.fixture(autouse=True)
def quick_and_seeded_proofs(request, monkeypatch):
    """Only a test of a saving needs a proof's runs repeated."""
    monkeypatch.setattr(columns, "_SALT", "7")
    if "saving" not in request.node.name:
        monkeypatch.setattr(timing, "_MOST_ROUNDS", 1)


@pytest.fixture
def no_cloud(monkeypatch, tmp_path):
    """Keeps the clients from looking for credentials or a metadata server, here and in children."""
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "no-credentials.json"))
    monkeypatch.setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
    monkeypatch.setenv("SNOWFLAKE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def bigquery(no_cloud):
    pytest.importorskip("google.cloud.bigquery")
    pytest.importorskip("duckdb")
    with serving(BigQueryServer()) as server:
        yield server


@pytest.fixture
def snowflake(no_cloud):
    pytest.importorskip("snowflake.connector")
    pytest.importorskip("duckdb")
    with serving(SnowflakeServer()) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    """A real server of the tests' own, on a Unix socket only. Yields its connection string."""
    psycopg = pytest.importorskip("psycopg")
    path = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
    if not (pg_ctl := shutil.which("pg_ctl", path=path)):
        pytest.skip("no PostgreSQL server is installed: pg_ctl was not found")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short

        def control(*args):
            limited = ["sh", "-c", f'ulimit -v {MOST_SERVER_KIB}; exec "$@"', "sh"]
            command = [*limited, pg_ctl, "--silent", "--pgdata=data", *args]
            subprocess.run(command, cwd=folder, user=user, check=True)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        control("init", "-o", "--no-sync -U tester -A scram-sha-256 --pwfile=password -E UTF8")
        # Autovacuum would change a plan between two estimates.
        settings = f"-F -k {folder} -c listen_addresses='' -c autovacuum=off"
        control("start", "--log=log", "-o", settings)
        try:
            conninfo = f"host={folder} port=5432 user=tester dbname=postgres password={PASSWORD}"
            with psycopg.connect(conninfo) as connection:
                connection.execute(f"{TABLE}; {OTHERS}; ANALYZE; CREATE SEQUENCE calls")
            yield conninfo
        finally:
            control("stop", "--mode=immediate")


@pytest.fixture(scope="session")
def duckdb_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("duckdb") / "my shop.duckdb"
    with pytest.importorskip("duckdb").connect(path) as connection:
        connection.execute(f"{TABLE}; {OTHERS}; CREATE TABLE kinds AS FROM range(50) AS s(id)")
        sold_at = "TIMESTAMP '2025-01-01' + n * INTERVAL 5 MINUTE AS sold_at"
        connection.execute(f"CREATE TABLE sales AS SELECT n, {sold_at} FROM t")
    return path


@pytest.fixture(params=["postgresql", "duckdb_file"])
def estimator(request):
    kind = PostgreSQL if request.param == "postgresql" else DuckDB
    return kind(request.getfixturevalue(request.param))


@pytest.fixture
def price(tmp_path):
    """Call an estimator in this process, on a folder of files."""

    def call(estimator, sql):
        write(tmp_path / "candidate", sql if isinstance(sql, dict) else {"query.sql": sql})
        return estimator(SimpleNamespace(workspace_dir=tmp_path / "candidate"))

    return call
