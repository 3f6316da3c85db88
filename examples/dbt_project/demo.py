"""Two branches of a dbt project, priced on a warehouse that only `main` has built.

python examples/dbt_project/demo.py FOLDER
"""

import argparse
import datetime
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb

HERE = Path(__file__).resolve().parent

SOURCES = """
CREATE SCHEMA raw;
CREATE TABLE raw.customers AS SELECT i AS id, i % 8 AS region FROM range(20000) AS t(i);
CREATE TABLE raw.orders AS
    SELECT i AS id, (hash(i) % 20000)::BIGINT AS customer_id,
           DATE '2025-01-01' + (i * 365 // {orders})::INTEGER AS ordered_on, 5 + i % 200 AS amount
    FROM range({orders}) AS t(i);
"""


def make_repository(folder, branches):
    def git(*args):
        identity = ["-c", "user.name=Demo", "-c", "user.email=demo@example.invalid"]
        env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run(["git", *identity, *args], cwd=folder, env=env, check=True)

    def commit(files, message):
        shutil.copytree(files, folder, dirs_exist_ok=True)
        git("add", "--all")
        git("commit", "--quiet", "--message", message)

    folder.mkdir(parents=True)
    (folder / ".gitignore").write_text("*.duckdb\n__pycache__/\ndbt-history/\nlogs/\ntarget/\n")
    git("init", "--quiet", "--initial-branch=main")
    commit(HERE / "project", "Add the project")
    for name in branches:
        git("switch", "--quiet", "--create", name, "main")
        commit(HERE / "branches" / name, name)
    git("switch", "--quiet", "main")


def run(folder, program, *args):
    print("\n$", program, shlex.join(args), flush=True)
    command = [Path(sys.executable).with_name(program), *args]
    subprocess.run(command, cwd=folder, env={**os.environ, "DO_NOT_TRACK": "1"}, check=True)


def make_history(folder):
    """Stands in for production's files: dbt's one real run, as if made every hour for a week."""
    results = json.loads((folder / "target/run_results.json").read_bytes())
    now = datetime.datetime.now(datetime.timezone.utc)
    (folder / "dbt-history").mkdir()
    for hours in range(7 * 24 + 1):
        ended = (now - datetime.timedelta(hours=hours)).isoformat()
        results["metadata"] |= {"generated_at": ended, "invocation_id": f"run-{hours}"}
        (folder / f"dbt-history/{hours}.json").write_text(json.dumps(results))


def make_project(description, branches):
    """The repository in the folder that the command line names, with `main` built by dbt."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a folder to create")
    parser.add_argument("--orders", type=int, default=12_000_000, help="how many rows of orders")
    given = parser.parse_args()
    if (folder := given.folder.resolve()).exists():
        parser.error(f"{folder} exists; name a new folder")
    make_repository(folder, branches)
    with duckdb.connect(folder / "shop.duckdb") as connection:
        connection.execute(SOURCES.format(orders=given.orders))
    run(folder, "dbt", "run", "--quiet")
    make_history(folder)
    return folder


if __name__ == "__main__":
    names = sorted(path.name for path in (HERE / "branches").iterdir())
    refs = [f"--ref={name}" for name in names]
    folder = make_project(__doc__, names)
    run(folder, "kapso-cost", "try")
    run(folder, "kapso-cost", "try", "--base=main", *refs)
