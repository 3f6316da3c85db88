"""Pricing dbt projects of up to 1,000 models, against one `dbt compile`. Needs dbt-duckdb."""

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from harness import git, import_branches, medians, table

EDITS = 5
COLUMNS = [f"c{number}" for number in range(60)]
PROFILE = "bench: {target: dev, outputs: {dev: {type: duckdb, path: bench.duckdb}}}"
SOURCE = f"""
    CREATE TABLE events AS SELECT id, id // 10 AS person, id % 5 AS kind, id AS amount,
        {", ".join(f"'v' || id % {n + 2} AS {name}" for n, name in enumerate(COLUMNS))}
    FROM range(1000) t(id)
"""


def narrow(layer, a, b, c):
    """Views and tables in turn, of two columns. Each joins two of the layer below."""
    joined = f"select id, a.amount + b.amount as amount from {a} a join {b} b using (id)"
    return "table" if layer % 2 else "view", joined if layer else "select id, amount from events"


def wide(layer, a, b, c):
    """As in tuva-health/tuva: mostly wide tables, which clean, look up, unite and total.

    Each really has the rows of `events`.
    """
    rest = ", ".join(COLUMNS)
    own = ", ".join(f"a.{name}" for name in ["id", "person", "kind", *COLUMNS])
    casts = ", ".join(f"cast({name} as varchar) as {name}" for name in COLUMNS)
    queries = [
        f"select id, person, kind, {casts}, amount from {a if layer else 'events'}",
        f"""select {own}, b.amount + c.amount as amount from {a} a
            left join {b} b on a.id = b.id and a.c1 = b.c1
            left join {c} c on a.id = c.id and a.kind = c.kind""",
        f"""with stacked as (select * from {a} union all select * from {b}), ranked as (
                select *, row_number() over (partition by id order by amount) as place from stacked)
            select id, person, kind, {rest}, amount from ranked where place = 1""",
        f"""with totals as (select person, c2, max(amount) as amount from {b} group by 1, 2)
            select {own}, totals.amount from {a} a
            left join totals on a.person = totals.person and a.c2 = totals.c2""",
        f"""select distinct {own}, a.amount from {a} a
            join {b} b on a.id = b.id and a.person = b.person""",
    ]
    return "table" if layer % 5 else "view", queries[layer % 5]


PROJECTS = {  # a model, the layers, the models in each, and whether they are built
    "200": (narrow, 10, 20, True),
    "1000": (narrow, 10, 100, True),
    "deep": (wide, 40, 20, False),
}


def project(name, edit=0):
    """`edit` chooses five models, from any layer, to get a filter."""
    model, layers, width, _ = PROJECTS[name]
    rng = random.Random(0)
    edited = random.Random(edit).sample(range(layers * width), EDITS) if edit else ()
    files = {"dbt_project.yml": "{name: bench, profile: bench}", "profiles.yml": PROFILE}
    for layer, number in itertools.product(range(layers), range(width)):
        parents = (f"{{{{ ref('m{layer - 1}_{n}') }}}}" for n in rng.sample(range(width), 3))
        kind, query = model(layer, *parents)
        if layer * width + number in edited:
            query = f"select * from ({query}) as edited where id > 10"
        files[f"models/m{layer}_{number}.sql"] = f"{{{{ config(materialized='{kind}') }}}}\n{query}"
    return {path: text.encode() for path, text in files.items()}


def cpu_of_children():
    return os.times().children_user + os.times().children_system


def measure(repo, name, rounds, clock):
    cache, is_built = repo / "cache", PROJECTS[name][-1]
    environment = os.environ | {"DO_NOT_TRACK": "1", "XDG_CACHE_HOME": str(cache)}
    numbers = range(1, 5 * (rounds + 1) + 1)
    edits = (f"edit-{number}" for number in numbers)

    def run(program, *arguments):
        command = [Path(sys.executable).with_name(program), *arguments]
        subprocess.run(command, cwd=repo, env=environment, stdout=subprocess.DEVNULL, check=True)

    def price(estimator, *arguments, is_cold=False):
        if is_cold:
            shutil.rmtree(cache, ignore_errors=True)
        ref = f"--ref={next(edits)}"
        run("kapso-cost", "try", f"costs.{estimator}", ref, "--timeout=3600", *arguments)

    git(repo, "init", "--quiet", "--initial-branch=main")
    import_branches(repo, {"main": project(name)})
    import_branches(repo, {f"edit-{n}": project(name, n) for n in numbers}, b"main^0")
    git(repo, "checkout", "--quiet", "--force", "main")
    (repo / "costs.py").write_text(
        "from kapso_cost.estimators import Dbt\nplans, runs = Dbt(), Dbt(history='runs.json')\n"
    )
    with duckdb.connect(repo / "bench.duckdb") as connection:
        connection.execute(SOURCE)
    ways = {
        "compile": lambda _: run("dbt", "compile", "--no-partial-parse"),
        "first": lambda _: price("plans", is_cold=True),
        "next": lambda _: price("plans"),
    }
    if is_built:
        run("dbt", "run")
        shutil.copy(repo / "target/run_results.json", repo / "runs.json")
        ways["first gate"] = lambda _: price("runs", "--base=main", is_cold=True)
        ways["next gate"] = lambda _: price("runs", "--base=main")
    # A cold estimate fills the cache again, so that each other one finds it warm.
    times = {way: ms / 1000 for way, ms in medians(ways, rounds, clock).items()}
    cells = [f"{times[way]:.1f} s ({times[way] / times['compile']:.2f})" for way in ways]
    return [name, f"{times['compile']:.1f} s", *cells[1:], *["-"] * (5 - len(ways))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", choices=PROJECTS, nargs="+", default=list(PROJECTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    given, rows = parser.parse_args(), []
    clock = cpu_of_children if given.cpu else time.perf_counter
    for each in given.models:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), each, given.rounds, clock))
    gates = ["First gate", "The next"]
    table(["Models", "Fresh `dbt compile`", "First estimate", "The next", *gates], rows)
