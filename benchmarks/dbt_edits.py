"""Whether the price of an edit to a dbt project moves as its real cost does.

Each edit is priced on the warehouse that the unedited project built, and then built and timed.
Both figures are for the edited nodes and all below them. PostgreSQL is reached by the PG*
variables, and must be a throwaway server on this machine:

    pg_virtualenv python benchmarks/dbt_edits.py duckdb postgres
"""

import collections
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import duckdb
from dbt.cli.main import dbtRunner

from dbt_edits_project import EDITS, MODELS, SOURCES, files_of
from harness import git, import_branches, table
from kapso_cost.estimators import Dbt

ROUNDS, MOVED = 2, 1.25


class DuckDBWarehouse:
    clock = time.process_time

    def __init__(self, folder):
        self.file, self.saved = folder / "shop.duckdb", folder / "saved.duckdb"
        self.target = {"type": "duckdb", "path": str(self.file), "settings": {"threads": 1}}
        with duckdb.connect(self.file) as connection:
            connection.execute(SOURCES.format(rows=2_000_000))

    def save(self):
        shutil.copy(self.file, self.saved)

    def restore(self):
        shutil.copy(self.saved, self.file)


class PostgresWarehouse:
    clock = time.perf_counter

    def __init__(self, folder):
        keys = {"host": "PGHOST", "user": "PGUSER", "password": "PGPASSWORD"}
        self.target = {key: os.environ.get(name, "") for key, name in keys.items()}
        self.target |= {"type": "postgres", "port": int(os.environ.get("PGPORT", 5432))}
        self.target |= {"dbname": "shop", "schema": "public"}
        os.environ["PGOPTIONS"] = "-c max_parallel_workers_per_gather=0 -c jit=off"
        self._copy("template0", "shop")
        self._execute(SOURCES.format(rows=400_000) + "; ANALYZE", "shop")

    def save(self):
        self._execute("VACUUM ANALYZE", "shop")
        self._copy("shop", "saved")

    def restore(self):
        self._copy("saved", "shop")

    def _copy(self, source, name):
        self._execute(f"DROP DATABASE IF EXISTS {name} (FORCE)")
        self._execute(f"CREATE DATABASE {name} TEMPLATE {source}")

    def _execute(self, sql, database="postgres"):
        import psycopg

        with psycopg.connect(dbname=database, autocommit=True) as connection:
            connection.execute(sql)


def build(warehouse, repo, select):
    """The time that the warehouse spends on each node's statements."""
    seconds, started = collections.Counter(), 0

    def watch(event):
        nonlocal started
        if event.info.name == "SQLQuery":
            started = type(warehouse).clock()
        elif event.info.name == "SQLQueryStatus":
            seconds[event.data.node_info.node_name] += type(warehouse).clock() - started

    places = [f"--project-dir={repo}", f"--profiles-dir={repo}", "--log-level-file=none"]
    outcome = dbtRunner(callbacks=[watch]).invoke(["build", "--quiet", *places, "-s", *select])
    assert outcome.success, outcome.exception
    subprocess.run(["git", "-C", repo, "clean", "-qfdx"], check=True)
    if isinstance(warehouse, DuckDBWarehouse):
        from dbt.adapters.duckdb.connections import DuckDBConnectionManager

        DuckDBConnectionManager.close_all_connections()
    del seconds[""]
    return seconds


def least(warehouse, repo, select, rounds):
    """Of a few builds, as a shared machine only ever adds time."""
    builds = [(warehouse.restore(), build(warehouse, repo, select))[1] for _ in range(rounds)]
    return {name: min(each[name] for each in builds) for name in builds[0]}


def measure(warehouse, repo):
    profile = json.dumps({"shop": {"target": "t", "outputs": {"t": warehouse.target}}})
    branches = {"main": MODELS} | {f"edit-{n}": MODELS | e for n, e in enumerate(EDITS.values())}
    git(repo, "init", "--quiet", "--initial-branch=main")
    import_branches(repo, {name: files_of(models, profile) for name, models in branches.items()})
    os.chdir(repo)

    def price():
        return Dbt(command="build", query_limit=1e9)(SimpleNamespace(workspace_dir=repo)).metadata

    git(repo, "checkout", "--quiet", "--force", "main")
    build(warehouse, repo, ["*"])
    warehouse.save()
    priced_before = price()["breakdown"]
    timed_before = least(warehouse, repo, ["*"], ROUNDS + 1)
    for number, (name, edit) in enumerate(EDITS.items()):
        git(repo, "checkout", "--quiet", "--force", f"edit-{number}")
        warehouse.restore()
        priced = price()
        timed = least(warehouse, repo, [f"{model}+" for model in edit], ROUNDS)
        real = sum(timed.values()) / sum(timed_before.get(node, 0) for node in timed)
        before = sum(priced_before.get(node, 0) for node in timed)
        is_noted = any(note.partition(":")[0] in timed for note in priced["notes"])
        yield name, real, sum(priced["breakdown"][node] for node in timed) / before, is_noted


def report(kind, results):
    rows = [
        [name, f"{real:.2f}", f"{price:.2f}", "yes" * noted] for name, real, price, noted in results
    ]
    table([f"Edit on {kind}", "Real cost", "Price", "Note"], rows)
    moved = [(real, price) for _, real, price, _ in results if not 1 / MOVED <= real <= MOVED]
    alike = sum((real - 1) * (price - 1) > 0 for real, price in moved)
    hidden = sum(real > MOVED and price < 1 and not noted for _, real, price, noted in results)
    return [kind, len(results), len(moved), f"{alike} ({alike / len(moved):.0%})", hidden]


if __name__ == "__main__":
    os.environ["DO_NOT_TRACK"] = "1"
    summary = []
    for kind in sys.argv[1:] or ["duckdb"]:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            (repo := Path(scratch, "repo")).mkdir()
            warehouse = {"duckdb": DuckDBWarehouse, "postgres": PostgresWarehouse}[kind](
                Path(scratch)
            )
            summary.append(report(kind, list(measure(warehouse, repo))))
    table(
        [
            "Warehouse",
            "Edits",
            "Moved by over 25%",
            "Priced the same way",
            "Rises shown as savings, with no note",
        ],
        summary,
    )
