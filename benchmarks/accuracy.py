"""How well each engine's figure follows the CPU time of real runs. Needs scipy.

PostgreSQL is reached by the PG* variables, and must be a throwaway server on this machine:

    pg_virtualenv python benchmarks/accuracy.py
"""

import argparse
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import duckdb
import numpy as np
import psycopg
from scipy import optimize, stats

from harness import table
from kapso_cost.estimators import DuckDB, PostgreSQL
from kapso_cost.estimators.warehouses.duckdb_weights import WEIGHTS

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
    engines = {
        "`DuckDB`": (DuckDB(database), on_duckdb),
        "`DuckDB(weighted=True)`": (DuckDB(database, weighted=True), on_duckdb),
        "`PostgreSQL`": (PostgreSQL(serial), run_on_postgresql(serial, queries)),
    }
    rows = [
        [name, len(queries), *accuracy(figures(estimator, queries), seconds, queries)]
        for name, (estimator, seconds) in engines.items()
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
