"""Real runs of dbt, on a warehouse that can be put back as it was."""

import contextlib
import datetime
import json
import os
import shutil
import time

import duckdb
import psutil
from dbt.cli.main import dbtRunner


class DuckDBWarehouse:
    kind = "duckdb"

    def __init__(self, folder):
        self.file, self.saved = folder / "shop.duckdb", folder / "saved.duckdb"
        self.target = {"type": "duckdb", "path": str(self.file), "settings": {"threads": 1}}

    def execute(self, sql):
        with duckdb.connect(self.file) as connection:
            connection.execute(sql)

    def copy(self, table, file):
        self.execute(f"COPY {table} FROM '{file}' (HEADER false)")

    def cpu_time(self):
        return time.process_time()

    def release(self):
        from dbt.adapters.duckdb.connections import DuckDBConnectionManager

        DuckDBConnectionManager.close_all_connections()

    def save(self):
        shutil.copy(self.file, self.saved)

    def restore(self):
        shutil.copy(self.saved, self.file)


class PostgresWarehouse:
    kind = "postgres"

    def __init__(self, folder):
        keys = {"host": "PGHOST", "user": "PGUSER", "password": "PGPASSWORD"}
        self.target = {key: os.environ.get(name, "") for key, name in keys.items()}
        self.target |= {"type": "postgres", "port": int(os.environ.get("PGPORT", 5432))}
        self.target |= {"dbname": "shop", "schema": "public"}
        os.environ["PGOPTIONS"] = "-c max_parallel_workers_per_gather=0 -c jit=off"
        self._clone("template0", "shop")
        with self._connect("shop") as connection:
            self._server = psutil.Process(connection.info.backend_pid).parent()

    def execute(self, sql, database="shop"):
        with self._connect(database) as connection:
            connection.execute(sql)

    def copy(self, table, file):
        with (
            self._connect("shop") as connection,
            connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copying,
        ):
            copying.write(file.read_bytes())

    def cpu_time(self):
        """dbt's and the server's. A process that has ended counts toward its parent."""
        with contextlib.suppress(psutil.NoSuchProcess):
            ended = self._server.cpu_times()
            live = sum(sum(each.cpu_times()[:2]) for each in self._server.children())
            if self._server.cpu_times()[2:4] == ended[2:4]:  # or one ended meanwhile
                return time.process_time() + live + sum(ended[2:4])
        return self.cpu_time()

    def release(self):
        pass

    def save(self):
        self.execute("VACUUM ANALYZE")
        self._clone("shop", "saved")

    def restore(self):
        self._clone("saved", "shop")

    def _clone(self, source, name):
        self.execute(f"DROP DATABASE IF EXISTS {name} (FORCE)", "postgres")
        self.execute(f"CREATE DATABASE {name} TEMPLATE {source}", "postgres")

    def _connect(self, database):
        import psycopg

        return psycopg.connect(dbname=database, autocommit=True)


def build(warehouse, repo, select, cpu):
    """dbt's run_results.json. With `cpu`, its times are CPU times, which a busy machine keeps."""
    clock = {}

    def watch(event):
        if cpu and event.info.name in ("NodeStart", "NodeFinished"):
            clock[event.data.node_info.unique_id, event.info.name] = warehouse.cpu_time()

    target = repo.with_name("target")
    places = [f"--project-dir={repo}", f"--profiles-dir={repo}", f"--target-path={target}"]
    places += [f"--log-path={target}", "--log-level-file=none"]
    outcome = dbtRunner(callbacks=[watch]).invoke(["run", "--quiet", *places, "-s", *select])
    assert outcome.success, outcome.exception
    warehouse.release()
    results = json.loads((target / "run_results.json").read_bytes())
    for result in results["results"] if cpu else ():
        start, end = (clock[result["unique_id"], name] for name in ("NodeStart", "NodeFinished"))
        result["execution_time"] = end - start
        result["timing"] = [{"name": "execute", "started_at": _at(start), "completed_at": _at(end)}]
    return results


def least(warehouse, repo, select, cpu, rounds):
    """Each model's least time in a few builds, as a shared machine only ever adds time."""
    times = {}
    for _ in range(rounds):
        warehouse.restore()
        for result in build(warehouse, repo, select, cpu)["results"]:
            name, seconds = result["unique_id"].rpartition(".")[2], result["execution_time"]
            times[name] = min(seconds, times.get(name, seconds))
    return times


def _at(seconds):
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc).isoformat()
