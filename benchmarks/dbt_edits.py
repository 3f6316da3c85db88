"""Whether the price of an edit to a dbt project moves as its real cost does.

Each edit is priced on the warehouse that the unedited project built, with one run of that as its
history and with none. Then it is built and timed. PostgreSQL is reached by the PG* variables, and
must be a throwaway server on this machine:

    pg_virtualenv python benchmarks/dbt_edits.py duckdb postgres [--tpch CLONE]
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

import dbt_edits_tpch
from dbt_edits_timing import DuckDBWarehouse, PostgresWarehouse, build, least

import dbt_edits_project
from harness import git, import_branches, table

ROUNDS, MOVED, CLOSE = 2, 1.25, 0.1
AT_ONCE = 6  # refs that share one start of dbt
WARM_UP = "a_warm_up"  # runs first, since the first node of any run takes longer
WAREHOUSES = {"duckdb": DuckDBWarehouse, "postgres": PostgresWarehouse}


def set_up(warehouse, repo, files, edits):
    """A branch for each edit. Returns their names, by the edit's."""
    profile = json.dumps({"shop": {"target": "t", "outputs": {"t": warehouse.target}}})
    names = {name: f"edit-{number}" for number, name in enumerate(edits)}
    branches = {"main": files} | {names[name]: files | edit for name, edit in edits.items()}
    git(repo, "init", "--quiet", "--initial-branch=main")
    for name, own in branches.items():
        texts = own | {"profiles.yml": profile, f"models/{WARM_UP}.sql": "select 1 as one"}
        import_branches(repo, {name: {path: text.encode() for path, text in texts.items()}})
    git(repo, "checkout", "--quiet", "--force", "main")
    os.chdir(repo)
    return names


def timed(warehouse, repo, edits, branches, cpu):
    """The history, and each model's seconds at main and after each edit that reaches it."""
    warehouse.restore()
    history = build(warehouse, repo, ["*"], cpu)
    times = {"main": least(warehouse, repo, ["*"], cpu, ROUNDS)}
    for name, edit in edits.items():
        git(repo, "checkout", "--quiet", "--force", branches[name])
        below = [WARM_UP, *(f"{model}+" for model in models_of(edit))]
        times[name] = dict.fromkeys(models_of(edit), 0) | least(warehouse, repo, below, cpu, ROUNDS)
        del times[name][WARM_UP]
    git(repo, "checkout", "--quiet", "--force", "main")
    warehouse.restore()
    return {"history": history, "times": times}


def models_of(edit):
    return [Path(path).stem for path in edit]


def priced(repo, branches, history):
    """For each branch, its plans' figures and its seconds by the history."""
    from kapso_cost.estimators import Dbt
    from kapso_cost.estimators.dbt.pricer import Pricer
    from kapso_cost.estimators.dbt.refs import DbtRefs

    guess = Dbt(query_limit=1e15, weighted=True)
    measured = Dbt(query_limit=1e9, history=history)
    plans, seconds, names = {}, {}, list(branches)
    for at in range(0, len(names), AT_ONCE):
        with DbtRefs(guess, repo, others=AT_ONCE) as refs:
            runners = {}
            for name in names[at : at + AT_ONCE]:
                folder = repo.with_name(branches[name])
                git(repo, "worktree", "add", "--quiet", "--detach", folder, branches[name])
                runners[name] = refs.runner_in(folder)
            for dbt, found in ((guess, plans), (measured, seconds)):
                pricer = Pricer(dbt, refs)
                found |= {n: pricer.estimate(r).metadata["breakdown"] for n, r in runners.items()}
    rate = sum(seconds["main"].values()) / sum(plans["main"].values())
    guesses = {ref: {n: figure * rate for n, figure in own.items()} for ref, own in plans.items()}
    return {"no history": guesses, "history": seconds}


def off_by(nodes, real, priced):
    ratios = [max(priced[node], 1e-3) / real[node] for node in nodes if real[node]]
    return [max(ratio, 1 / ratio) for ratio in ratios]


def outcome(name, edited, times, prices):
    """How far off the edited item is, and the change of the total and of what it reaches."""
    before, after, was, now = times["main"], times[name], prices["main"], prices[name]
    real = sum(after[node] - before.get(node, 0) for node in after)
    rise = sum(now.values()) - sum(was.values())
    return {
        "off": off_by(edited, after, now),
        "real": real / sum(before.values()),
        "priced": rise / sum(was.values()),
        "hidden": rise < 0 and sum(after.values()) > MOVED * sum(before.get(n, 0) for n in after),
    }


def report(label, edits, times, ways):
    found = {
        way: [outcome(name, models_of(edit), times, prices) for name, edit in edits.items()]
        for way, prices in ways.items()
    }
    rows = [
        [name, f"{each[0]['real']:+.1%}", *(f"{one['priced']:+.1%}" for one in each)]
        for name, *each in zip(edits, *found.values(), strict=True)
    ]
    table([f"Edit to {label}", "Real change", *(f"Priced with {way}" for way in ways)], rows)
    shares = [times["main"], *(prices["main"] for prices in ways.values())]
    dearest = dict.fromkeys(n for each in shares for n in sorted(each, key=each.get)[:-5:-1])
    rows = [[n, *(f"{each[n] / sum(each.values()):.1%}" for each in shares)] for n in dearest]
    table(["Model", "Real share", *(f"Priced with {way}" for way in ways)], rows)
    for way, outcomes in found.items():
        off = statistics.median(ratio for each in outcomes for ratio in each["off"])
        close = sum(abs(each["real"] - each["priced"]) <= CLOSE for each in outcomes)
        hidden = sum(each["hidden"] for each in outcomes)
        unedited = statistics.median(off_by(times["main"], times["main"], ways[way]["main"]))
        yield [label, way, f"{unedited:.2f}", f"{off:.2f}", f"{close} of {len(outcomes)}", hidden]


def measure(kind, given, scratch):
    project = dbt_edits_tpch if given.tpch else dbt_edits_project
    label = f"{'dbt-tpch' if given.tpch else 'the shop'} on {kind}"
    files, edits = project.files_of(given.tpch) if given.tpch else project.files_of()
    (repo := scratch / "repo").mkdir()
    warehouse = WAREHOUSES[kind](scratch)
    project.load(warehouse)
    warehouse.execute("ANALYZE")
    branches = set_up(warehouse, repo, files, edits)
    build(warehouse, repo, ["*"], cpu=False)
    warehouse.save()
    kept = (given.keep or scratch) / f"{label}.json"
    if not kept.exists():
        kept.write_text(json.dumps(timed(warehouse, repo, edits, branches, given.cpu)))
    real = json.loads(kept.read_text())
    (history := scratch / "run_results.json").write_text(json.dumps(real["history"]))
    ways = priced(repo, {"main": "main", **branches}, history)
    kept.with_suffix(".prices").write_text(json.dumps(ways))
    return list(report(label, edits, real["times"], ways))


def main():
    def folder(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="+", choices=WAREHOUSES)
    parser.add_argument("--tpch", type=folder, metavar="CLONE", help="edit DataRecce/dbt-tpch")
    parser.add_argument("--cpu", action="store_true", help="take CPU times, on a busy machine")
    parser.add_argument("--keep", type=folder, metavar="FOLDER", help="keep and reuse the times")
    given, summary = parser.parse_args(), []
    os.environ["DO_NOT_TRACK"] = "1"
    for kind in given.kinds:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            summary += measure(kind, given, Path(scratch))
    header = ["Project", "Priced with", "Unedited item off by", "Edited item off by"]
    table([*header, "Total within ten points", "Rises shown as savings"], summary)


if __name__ == "__main__":
    main()
