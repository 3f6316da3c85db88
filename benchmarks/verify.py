"""The time of `verify`, as a ratio to running both queries once, and its peak memory.

Both queries join a table of facts to a small one, and give five columns. To run one is to store its
rows in a temporary table, as a build would. With --postgresql, the tables are made there too.
"""

import argparse
import contextlib
import functools
import multiprocessing
import statistics
import tempfile
import threading
import time
from pathlib import Path

import duckdb
import psutil

from harness import git, import_branches, table
from kapso_cost.compare import verify_refs
from kapso_cost.estimators import DuckDB, PostgreSQL

TABLES = """
CREATE TABLE bench_shops AS SELECT n AS shop, 'region ' || n % 8 AS region
    FROM generate_series(0, 999) AS s(n);
CREATE TABLE bench_sales AS SELECT n AS id, n % 1000 AS shop, (n % 997)::FLOAT8 / 10 AS amount,
    DATE '2025-01-01' + (n % 365)::INT AS sold_on, 'customer ' || n % 50000 AS customer
    FROM generate_series(1, {rows}) AS s(n);
ANALYZE
"""
QUERY = "SELECT id, customer, region, sold_on, {} AS amount FROM {} JOIN bench_shops USING (shop)"
QUERIES = {
    "main": QUERY.format("amount", "bench_sales") + " WHERE shop IN (SELECT shop FROM bench_shops)",
    "same": QUERY.format("amount", "bench_sales"),
    "floats within the tolerance": QUERY.format("amount * 3 / 3", "bench_sales"),
    "one row differs": QUERY.format("amount", "bench_sales") + " WHERE id <> 7",
}


@contextlib.contextmanager
def peak_memory():
    """Yields a list that ends with the most MiB that this process, or any under it, has held."""
    peaks, done, us = [0], threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.1):
            for process in [us, *us.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    peaks[0] = max(peaks[0], process.memory_info().rss / 2**20)

    threading.Thread(target=watch).start()
    try:
        yield peaks
    finally:
        done.set()


def run_in_child(connect, *scripts):
    """Seconds for the scripts, in a process of their own, whose memory is then not ours."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_timed, (connect, scripts))


def open_duckdb(path):
    return duckdb.connect(path).execute("SET enable_progress_bar = false")


def open_postgresql(conninfo):
    import psycopg

    return psycopg.connect(conninfo, autocommit=True)


def _timed(connect, scripts):
    with contextlib.closing(connect()) as connection:
        start = time.perf_counter()
        for script in scripts:
            connection.execute(script)
        return time.perf_counter() - start


def measure(estimator, connect, repo, case, rounds):
    ratios, peaks = [], []
    both = [f"CREATE TEMP TABLE t{n} AS {QUERIES[name]}" for n, name in enumerate(["main", case])]
    for _ in range(rounds):
        peer = run_in_child(connect, *both)
        with peak_memory() as peak:
            start, ref = time.perf_counter(), case.replace(" ", "-")
            proof = verify_refs(estimator, base="main", ref=ref, repo=repo, cap=1e15).proof
            ours = time.perf_counter() - start
        assert [item.status for item in proof.items] == ["differs" if "differs" in case else "same"]
        ratios.append((ours / peer, peer, ours))
        peaks += peak
    ratio, peer, ours = statistics.median_low(ratios)
    return [f"{peer:.1f} s", f"{ours:.1f} s", f"{ratio:.1f}", f"{max(peaks):,.0f} MiB"]


def results(given, folder):
    git(folder, "init", "--quiet", "--initial-branch=main", repo := folder / "repo")
    files = {name.replace(" ", "-"): {"query.sql": sql.encode()} for name, sql in QUERIES.items()}
    import_branches(repo, {"main": files.pop("main")})
    import_branches(repo, files, git(repo, "rev-parse", "main").strip())
    if given.postgresql:
        estimator = PostgreSQL(given.postgresql)
        connect = functools.partial(open_postgresql, given.postgresql)
    else:
        estimator = DuckDB(folder / "bench.duckdb")
        connect = functools.partial(open_duckdb, folder / "bench.duckdb")
    for rows in given.rows:
        run_in_child(connect, TABLES.format(rows=rows))
        try:
            for case in list(QUERIES)[1 : 2 if given.same_only else None]:
                yield [f"{rows:,}", case, *measure(estimator, connect, repo, case, given.rounds)]
        finally:
            run_in_child(connect, "DROP TABLE bench_sales; DROP TABLE bench_shops")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--same-only", action="store_true", help="leave out the slower cases")
    parser.add_argument("--postgresql", metavar="CONNINFO", help="a database to use, not DuckDB")
    with tempfile.TemporaryDirectory() as folder:
        header = ["Result rows", "The rewrite", "Both queries", "`verify`", "Ratio", "Peak memory"]
        table(header, results(parser.parse_args(), Path(folder)))


if __name__ == "__main__":
    main()
