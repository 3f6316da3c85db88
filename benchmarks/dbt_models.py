"""Pricing a dbt project of 200 models, against one `dbt compile` of it. Needs dbt-duckdb."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from harness import git, import_branches, medians, table
from kapso_cost import estimate_in_worktree
from kapso_cost.estimators import Dbt, DuckDB

LAYERS, WIDTH = 10, 20
PROFILE = "bench: {target: dev, outputs: {dev: {type: duckdb, path: bench.duckdb}}}"


def project(floor):
    """Layers of views and of tables, in turn. Each model joins two of the layer below."""
    rng = random.Random(0)
    files = {
        "dbt_project.yml": f"{{name: bench, profile: bench, vars: {{floor: {floor}}}}}",
        "profiles.yml": PROFILE,
    }
    for layer in range(LAYERS):
        for number in range(WIDTH):
            a, b = (f"{{{{ ref('m{layer - 1}_{n}') }}}}" for n in rng.sample(range(WIDTH), 2))
            query = f"select id, a.amount + b.amount as amount from {a} a join {b} b using (id)"
            if not layer:
                query = "select id, amount from events where id >= {{ var('floor') }}"
            config = f"{{{{ config(materialized='{'table' if layer % 2 else 'view'}') }}}}"
            files[f"models/m{layer}_{number}.sql"] = f"{config}\n{query}"
    return {name: text.encode() for name, text in files.items()}


def main(repo):
    def dbt(*args):
        command = [Path(sys.executable).with_name("dbt"), *args, "--quiet"]
        subprocess.run(command, cwd=repo, env=os.environ | {"DO_NOT_TRACK": "1"}, check=True)

    def price(ref):
        estimate = estimate_in_worktree(Dbt(DuckDB(repo / "bench.duckdb")), repo=repo, ref=ref)
        assert len(estimate.metadata["breakdown"]) == LAYERS * WIDTH

    git(repo, "init", "--quiet", "--initial-branch=main")
    import_branches(repo, {"main": project(floor=50_000), "all-changed": project(floor=0)})
    git(repo, "checkout", "--quiet", "--force", "main")
    with duckdb.connect(repo / "bench.duckdb") as connection:
        connection.execute(
            "CREATE TABLE events AS SELECT id, id AS amount FROM range(1e5::int) t(id)"
        )
    dbt("run")
    ways = {
        "`dbt compile`, as in a fresh checkout": lambda _: dbt("compile", "--no-partial-parse"),
        "`dbt compile`, with its last parse saved": lambda _: dbt("compile"),
        "Pricing, with no model changed": lambda _: price("main"),
        "Pricing, with every model changed": lambda _: price("all-changed"),
    }
    times = medians(ways, rounds=3)
    table(["Way", "Seconds"], [[name, f"{ms / 1000:.1f}"] for name, ms in times.items()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
