"""Eight ways to ask for revenue by region, as a campaign for budgets.py to repeat."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb

HERE = Path(__file__).parent

# Hashes stand in for random numbers, so that every run has the same data.
TABLES = """
CREATE TABLE customers AS
    SELECT i AS id, (i % 7 + i % 3) % 8 AS region FROM range(20000) AS t(i);
CREATE TABLE orders AS
    SELECT i AS id, (hash(i) % 20000)::BIGINT AS customer_id, i * 365 // 4000000 AS day,
           round(5 + pow(hash(i, 1) % 1000 / 100, 3) * (1 + day / 365), 2) AS amount
    FROM range(4000000) AS t(i);
CREATE TABLE revenue AS  -- the right answer, which only the evaluator reads
    SELECT region, sum(amount) AS revenue
    FROM orders JOIN customers ON customers.id = customer_id GROUP BY region;
CREATE TABLE customer_totals AS  -- refreshed nightly, so it lacks the last day
    SELECT customer_id, sum(amount) AS amount FROM orders WHERE day < 364 GROUP BY customer_id;
CREATE TABLE region_totals AS  -- refreshed monthly
    SELECT region, sum(amount) AS amount
    FROM orders JOIN customers ON customers.id = customer_id WHERE day < 334 GROUP BY region;
"""


def git(repo, *args):
    identity = ["-c", "user.name=Demo", "-c", "user.email=demo@example.invalid"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["git", "-C", repo, *identity, *args], env=env, check=True, capture_output=True)


def make_repository(folder, queries):
    """`main` has the estimator and the evaluator, and each branch adds one query.sql."""
    shutil.copytree(HERE / "project", folder, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / ".gitignore").write_text("*.duckdb\n*.html\n")
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Add the estimator and the evaluator")
    for branch, sql in queries.items():
        git(folder, "switch", "--create", branch, "main")
        (folder / "query.sql").write_text(sql)
        git(folder, "add", "--all")
        git(folder, "commit", "--message", sql.splitlines()[0].removeprefix("-- "))
    git(folder, "switch", "main")


def kapso_cost(folder, *args):
    print("\n$ kapso-cost", shlex.join(args), flush=True)
    command = Path(sys.executable).with_name("kapso-cost")
    subprocess.run([command, *args], cwd=folder, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a folder to create")
    folder = parser.parse_args().folder.resolve()
    if folder.exists():
        parser.error(f"{folder} exists; name a new folder")
    files = sorted((HERE / "queries").glob("*.sql"))
    queries = {file.stem.partition("-")[2]: file.read_text() for file in files}
    make_repository(folder, queries)
    with duckdb.connect(folder / "shop.duckdb") as connection:
        connection.execute(TABLES)

    evaluator = [sys.executable, "kapso_evaluation/evaluate.py", str(folder / "shop.duckdb")]
    kapso_cost(
        folder,
        *("run", ".", "--config", "cost.yaml", "--evaluator", shlex.join(evaluator)),
        *("--goal", "Revenue by region, accurately", *(f"--ref={name}" for name in queries)),
    )


if __name__ == "__main__":
    main()
