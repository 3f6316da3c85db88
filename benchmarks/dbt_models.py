"""Pricing dbt projects of 200 and 1,000 models, against one `dbt compile`. Needs dbt-duckdb."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from harness import git, import_branches, medians, table
from kapso_cost import estimate_in_worktree
from kapso_cost.estimators import Dbt

LAYERS, EDITS, ROUNDS = 10, 5, 3
PROFILE = "bench: {target: dev, outputs: {dev: {type: duckdb, path: bench.duckdb}}}"


def project(count, edit=0):
    """Layers of views and of tables, in turn. Each model joins two of the layer below.

    `edit` chooses five models, from any layer, to get a filter.
    """
    rng, width = random.Random(0), count // LAYERS
    edited = random.Random(edit).sample(range(count), EDITS) if edit else ()
    files = {"dbt_project.yml": "{name: bench, profile: bench}", "profiles.yml": PROFILE}
    for layer in range(LAYERS):
        for number in range(width):
            a, b = (f"{{{{ ref('m{layer - 1}_{n}') }}}}" for n in rng.sample(range(width), 2))
            query = f"select id, a.amount + b.amount as amount from {a} a join {b} b using (id)"
            query = query if layer else "select id, amount from events"
            query += " where id > 10" * (layer * width + number in edited)
            config = f"{{{{ config(materialized='{'table' if layer % 2 else 'view'}') }}}}"
            files[f"models/m{layer}_{number}.sql"] = f"{config}\n{query}"
    return {name: text.encode() for name, text in files.items()}


def measure(repo, count):
    os.environ["XDG_CACHE_HOME"] = str(cache := repo / "cache")
    edits = iter(range(1, 2 * ROUNDS + 3))

    def dbt(*args):
        command = [Path(sys.executable).with_name("dbt"), *args, "--quiet"]
        subprocess.run(command, cwd=repo, env=os.environ | {"DO_NOT_TRACK": "1"}, check=True)

    def price(is_first):
        if is_first:
            shutil.rmtree(cache, ignore_errors=True)
        estimate = estimate_in_worktree(Dbt(), repo=repo, ref=f"edit-{next(edits)}", timeout=None)
        assert len(estimate.metadata["breakdown"]) == count

    git(repo, "init", "--quiet", "--initial-branch=main")
    branches = {f"edit-{n}": project(count, n) for n in range(1, 2 * ROUNDS + 3)}
    import_branches(repo, {"main": project(count), **branches})
    git(repo, "checkout", "--quiet", "--force", "main")
    with duckdb.connect(repo / "bench.duckdb") as connection:
        connection.execute("CREATE TABLE events AS SELECT id, id AS amount FROM range(1000) t(id)")
    dbt("run")
    ways = {
        "compile": lambda _: dbt("compile", "--no-partial-parse"),
        "first": lambda _: price(is_first=True),
        "next": lambda _: price(is_first=False),
    }
    times = {name: ms / 1000 for name, ms in medians(ways, ROUNDS).items()}
    cells = [f"{times[way]:.1f} s ({times[way] / times['compile']:.2f})" for way in ways]
    return [f"{count:,}", f"{times['compile']:.1f} s", *cells[1:]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, nargs="+", default=[200, 1000])
    rows = []
    for size in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), size))
    table(["Models", "Fresh `dbt compile`", "First estimate", "The next"], rows)
