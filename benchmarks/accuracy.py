"""How well each engine's figure follows the CPU time of real runs. Needs scipy.

PostgreSQL is reached by the PG* variables, and must be a throwaway server on this machine.
Trino is installed and started as for `tox -e trino`.

    pg_virtualenv python benchmarks/accuracy.py
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import duckdb
import numpy as np
import psycopg
import sqlglot
import trino
from scipy import optimize, stats

from harness import table
from kapso_cost.estimators import DuckDB, PostgreSQL, Trino
from kapso_cost.estimators.warehouses.duckdb.weights import WEIGHTS

sys.path.append(str(Path(__file__).parents[1] / "tests/estimators"))
from trino_server import running_trino

SQL = Path(__file__).with_name("accuracy_sql")
ROUNDS = 3


def read_queries(name):
    blocks = (SQL / name).read_text().split("-- name: ")[1:]
    return dict(block.split("\n", 1) for block in blocks)


def figures(estimator, queries):
    with tempfile.TemporaryDirectory() as folder:
        for name, sql in queries.items():
            Path(folder, f"{name}.sql").write_text(sql)
        breakdown = estimator(SimpleNamespace(workspace_dir=folder)).metadata["breakdown"]
    return np.array([breakdown[f"{name}.sql"] for name in queries])


def cpu_seconds(run, clock, queries):
    """The least of a few rounds, as a shared machine only ever adds time."""

    def once(sql):
        start = clock()
        run(sql)
        return clock() - start

    return np.min([[once(sql) for sql in queries.values()] for _ in range(ROUNDS)], axis=0)


def run_on_duckdb(database, queries):
    with duckdb.connect(database, config={"threads": 1}) as connection:
        connection.execute((SQL / "tables.sql").read_text() + "CHECKPOINT")
        # ANALYZE runs the query, and sends no rows to Python.
        return cpu_seconds(
            lambda sql: connection.execute(f"EXPLAIN ANALYZE {sql}"), time.process_time, queries
        )


def run_on_postgresql(conninfo, queries):
    with psycopg.connect(conninfo, autocommit=True) as connection:
        connection.execute((SQL / "tables.sql").read_text())
        connection.execute("VACUUM ANALYZE")
        backend = Path(f"/proc/{connection.info.backend_pid}/schedstat")
        return cpu_seconds(
            lambda sql: connection.execute(f"EXPLAIN (ANALYZE, TIMING OFF) {sql}"),
            lambda: int(backend.read_text().split()[0]) / 1e9,
            queries,
        )


def copy_to_trino(database, cursor):
    """Its SQL differs, so it gets DuckDB's rows, as Parquet files beside that database."""
    cursor.execute("CREATE SCHEMA shop").fetchall()
    with duckdb.connect(database) as source:
        for [name] in source.execute("SHOW TABLES").fetchall():
            folder = database.with_name(name)
            source.execute(f"COPY {name} TO '{folder}' (FORMAT parquet, PER_THREAD_OUTPUT)")
            columns = ", ".join(f"{n} {kind}" for n, kind, *_ in source.table(name).description)
            where = f"format = 'PARQUET', external_location = 'file://{folder}'"
            cursor.execute(f"CREATE TABLE {name} ({columns}) WITH ({where})").fetchall()
            cursor.execute(f"ANALYZE {name}").fetchall()


def on_trino(database, queries):
    """Its figures, and the CPU time that it reports for each query's tasks."""
    queries = {
        name: sqlglot.transpile(sql, "postgres", "trino")[0] for name, sql in queries.items()
    }
    with running_trino() as (port, _):
        place = {"port": port, "user": "benchmark", "catalog": "hive", "schema": "shop"}
        cursor, spent = trino.dbapi.connect("127.0.0.1", **place).cursor(), []
        copy_to_trino(database, cursor)

        def run(sql):
            cursor.execute(f"EXPLAIN ANALYZE {sql}").fetchall()
            spent.append(max(cursor.stats["cpuTimeMillis"], 1) / 1000)

        estimates = figures(Trino("127.0.0.1", **place), queries)
        return estimates, cpu_seconds(run, lambda: sum(spent), queries)


def accuracy(estimates, seconds, queries):
    """An error is a factor, either way, after the one rate that centres them."""
    ratios = np.log(estimates / seconds)
    errors = np.exp(np.abs(ratios - np.median(ratios)))
    return [
        f"{stats.spearmanr(estimates, seconds).statistic:.2f}",
        f"{np.median(errors):.1f}x",
        f"{errors.max():.0f}x ({list(queries)[errors.argmax()]})",
    ]


def report(database):
    queries = read_queries("held_out.sql")
    on_duckdb = run_on_duckdb(database, queries)
    serial = "options=-cmax_parallel_workers_per_gather=0"  # so that one process has all the time
    on_postgresql = run_on_postgresql(serial, queries)
    engines = {
        "`DuckDB`": (figures(DuckDB(database), queries), on_duckdb),
        "`DuckDB(weighted=True)`": (figures(DuckDB(database, weighted=True), queries), on_duckdb),
        "`PostgreSQL`": (figures(PostgreSQL(serial), queries), on_postgresql),
        "`Trino`": on_trino(database, queries),
    }
    rows = [
        [name, len(queries), *accuracy(estimates, seconds, queries)]
        for name, (estimates, seconds) in engines.items()
    ]
    table(["Estimator", "Queries", "Rank correlation", "Median error", "Worst error"], rows)


def fit(database):
    """The weights with the least error as a factor, on queries that `report` never sees."""
    queries = read_queries("fitting.sql")
    nanoseconds = run_on_duckdb(database, queries) * 1e9
    counts = []
    for unit in list(WEIGHTS):
        with mock.patch.dict(WEIGHTS, {each: float(each == unit) for each in WEIGHTS}):
            counts.append(figures(DuckDB(database, weighted=True), queries))
    best = optimize.least_squares(
        lambda weights: np.log(weights @ counts / nanoseconds),
        np.ones(len(WEIGHTS)),
        bounds=(0.1, np.inf),  # no work is free
    ).x
    table(["Unit", "Weight"], [[unit, f"{w:.2g}"] for unit, w in zip(WEIGHTS, best, strict=True)])
    print("On the fitting queries:", *accuracy(best @ counts, nanoseconds, queries))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fit", action="store_true", help="work out DuckDB's weights instead")
    with tempfile.TemporaryDirectory() as scratch:
        (fit if parser.parse_args().fit else report)(Path(scratch, "shop.duckdb"))
