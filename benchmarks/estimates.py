"""An isolated estimate against Kapso's unisolated one. Needs leeroo-kapso and Pebble."""

import argparse
import contextlib
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import git
import psutil

from harness import CANDIDATES, copy, generate, medians, span, table
from kapso_cost import EstimatorPool, estimate_in_worktree
from workloads import read_plan

HERE = Path(__file__).parent
PEER = "Kapso 0.7.10"
PARTS = ("ways", "shortcuts", "runner", "cold-start", "memory")
# What to make answer None, so that a pool takes the way that it falls back on.
SHORTCUTS = {
    "`batch.py`, and so `rewrite.py` too": ["repository.Repository.ask", "checkout.rewrite"],
    "`batch.py`, for look-ups and diffs only": ["repository.Repository.ask"],
    "`rewrite.py`": ["checkout.rewrite"],
    "`latest.py`": ["latest._fingerprint"],
}
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"


def checked(way):
    def run(number):
        which = number % len(CANDIDATES)
        assert way(CANDIDATES[which]).amount == which

    return run


def time_ways(repo, count):
    """One run: the median milliseconds of each way."""
    from kapso.execution.experiment_workspace.experiment_workspace import ExperimentWorkspace

    workspace = SimpleNamespace(repo=git.Repo(repo))
    gc.freeze()  # Kapso's objects would slow every collection, for all the ways

    def kapso(ref):
        with ExperimentWorkspace.materialize_ref(workspace, ref) as folder:
            return read_plan(SimpleNamespace(workspace_dir=Path(folder)))

    with EstimatorPool(repo) as pool:
        ways = {
            PEER: kapso,
            "`estimate_in_worktree`": lambda ref: estimate_in_worktree(
                read_plan, repo=repo, ref=ref
            ),
            "`pool.estimate`": lambda ref: pool.estimate(read_plan, ref=ref),
            "`paths=` with one file": lambda ref: estimate_in_worktree(
                read_plan, repo=repo, ref=ref, paths=["plan.json"]
            ),
        }
        rounds = 7 if count > 20_000 else 21
        return medians({name: checked(way) for name, way in ways.items()}, rounds)


def compare(repo, count, runs):
    """A column of cells: the median time over the runs, and the range of their ratios."""
    results = [time_ways(repo, count) for _ in range(runs)]
    cells = {}
    for name in results[0]:
        cells[name] = f"{statistics.median(times[name] for times in results):,.0f} ms"
        if name != PEER:
            cells[name] += f", {span([times[PEER] / times[name] for times in results], '.3g')}x"
    return cells


def no_answer(*_):
    return None


def time_shortcuts(repo):
    """One run: the median milliseconds of a pool's call, without each shortcut in turn."""

    def without(targets, pool):
        def way(ref):
            with contextlib.ExitStack() as patches:
                for target in targets:
                    patches.enter_context(mock.patch(f"kapso_cost.worktree.{target}", no_answer))
                return pool.estimate(read_plan, ref=ref)

        return checked(way)

    with contextlib.ExitStack() as pools:
        ways = {
            name: without(targets, pools.enter_context(EstimatorPool(repo)))
            for name, targets in {None: [], **SHORTCUTS}.items()
        }
        return medians(ways, 41)


def shortcuts(repo, runs):
    results = [time_shortcuts(repo) for _ in range(runs)]
    rows = [
        [name, span([times[name] / times[None] for times in results], ".2f")] for name in SHORTCUTS
    ]
    table(["A pool without", "Times as long"], rows)


def cold_start(repo):
    python = [sys.executable, "-c"]
    command = [*python, "from kapso_cost.cli.main import main; raise SystemExit(main())"]
    arguments = ["try", "workloads.read_plan", "--repo", repo, "--ref", CANDIDATES[0]]
    commands = {
        "Import Kapso's estimator module": [*python, "import kapso.execution.cost_estimator"],
        "`kapso-cost try`": [*command, *arguments],
    }

    def start(argv):
        return lambda _: subprocess.run(argv, cwd=HERE, check=True, stdout=subprocess.DEVNULL)

    times = medians({name: start(argv) for name, argv in commands.items()}, 5)
    peer = next(iter(times.values()))
    rows = [[name, f"{ms:,.0f}", f"{ms / peer:.2f}"] for name, ms in times.items()]
    table(["Cold start", "ms", "Ratio"], rows)


def soak(repo, scratch):
    host, rows = psutil.Process(), []
    others = set(host.children())
    with EstimatorPool(repo) as pool:
        [server] = set(host.children()) - others  # its gits start later
        for number in range(1, 2001):
            pool.estimate(read_plan, ref=CANDIDATES[number % len(CANDIDATES)])
            if number in (100, 1000, 2000):
                time.sleep(0.1)  # until the next child has been forked
                gits = set(host.children()) - others - {server}
                groups = [[host], [server, *server.children(recursive=True)], gits]
                memory = [f"{sum(p.memory_full_info().pss for p in g) / 1e6:.1f}" for g in groups]
                descriptors = sum(process.num_fds() for group in groups for process in group)
                disk = sum(path.lstat().st_blocks for path in scratch.rglob("*")) // 2
                rows.append([number, *memory, descriptors, disk])
    table(["Estimates", "Host MB", "Fork server MB", "git MB", "Descriptors", "Disk KiB"], rows)


def compare_all(folder, args):
    columns = {}
    for count in args.files:
        columns[f"{count:,} files"] = compare(*generate(folder / str(count), count), args.runs)
    for number, source in enumerate(args.repos):
        repo, count = copy(folder / f"real-{number}", source)
        columns[f"{Path(source).resolve().name}, {count:,} files"] = compare(repo, count, args.runs)
    ways = next(iter(columns.values()))
    table(["Way", *columns], [[way, *(c[way] for c in columns.values())] for way in ways])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repos", nargs="*", metavar="REPO", help="real repositories to add")
    parser.add_argument("--files", nargs="*", type=int, default=[100, 5000, 50_000])
    parser.add_argument("--runs", type=int, default=3, help="for the ways and the shortcuts")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (scratch := folder / "scratch").mkdir()
        tempfile.tempdir = str(scratch)
        small, _ = generate(folder / "small", 100)
        if "runner" in args.only:
            subprocess.run([sys.executable, HERE / "runner.py"], check=True)
        if "cold-start" in args.only:
            cold_start(small)
        if "memory" in args.only:
            soak(small, scratch)
        if "shortcuts" in args.only:
            shortcuts(generate(folder / "shortcuts", 5000)[0], args.runs)
        if "ways" in args.only:  # last, because it imports Kapso into this process
            compare_all(folder, args)


if __name__ == "__main__":
    main()
