"""An isolated estimate against Kapso's unisolated one. Needs leeroo-kapso and Pebble."""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import git
import psutil

from harness import CANDIDATES, copy, generate, medians, table
from kapso_cost import EstimatorPool, estimate_in_worktree
from workloads import read_plan

HERE = Path(__file__).parent
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"


def compare(repo, count):
    from kapso.execution.experiment_workspace.experiment_workspace import ExperimentWorkspace

    workspace = SimpleNamespace(repo=git.Repo(repo))
    gc.freeze()  # Kapso's objects would slow every collection, for all the ways

    def kapso(ref):
        with ExperimentWorkspace.materialize_ref(workspace, ref) as folder:
            return read_plan(SimpleNamespace(workspace_dir=Path(folder)))

    def checked(way):
        def run(number):
            which = number % len(CANDIDATES)
            assert way(CANDIDATES[which]).amount == which

        return run

    with EstimatorPool(repo) as pool:
        ways = {
            "Kapso 0.7.10": kapso,
            "`estimate_in_worktree`": lambda ref: estimate_in_worktree(
                read_plan, repo=repo, ref=ref
            ),
            "`pool.estimate`": lambda ref: pool.estimate(read_plan, ref=ref),
            "`paths=` with one file": lambda ref: estimate_in_worktree(
                read_plan, repo=repo, ref=ref, paths=["plan.json"]
            ),
        }
        times = medians(
            {name: checked(way) for name, way in ways.items()}, 7 if count > 20_000 else 21
        )
    peer = times.pop("Kapso 0.7.10")
    cells = {name: f"{ms:,.0f} ms, {peer / ms:.3g}x" for name, ms in times.items()}
    return {"Kapso 0.7.10": f"{peer:,.0f} ms", **cells}


def cold_start(repo):
    command = Path(sys.executable).with_name("kapso-cost")
    commands = {
        "Import Kapso's estimator module": [
            sys.executable,
            "-c",
            "import kapso.execution.cost_estimator",
        ],
        "`kapso-cost try`": [
            command,
            "try",
            "workloads.read_plan",
            "--repo",
            repo,
            "--ref",
            CANDIDATES[0],
        ],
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repos", nargs="*", metavar="REPO", help="real repositories to add")
    parser.add_argument("--files", nargs="*", type=int, default=[100, 5000, 50_000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (scratch := folder / "scratch").mkdir()
        tempfile.tempdir = str(scratch)
        small, _ = generate(folder / "small", 100)
        subprocess.run([sys.executable, HERE / "runner.py"], check=True)
        cold_start(small)
        soak(small, scratch)
        columns = {}
        for count in args.files:
            columns[f"{count:,} files"] = compare(*generate(folder / str(count), count))
        for number, source in enumerate(args.repos):
            repo, count = copy(folder / f"real-{number}", source)
            columns[f"{Path(source).resolve().name}, {count:,} files"] = compare(repo, count)
        ways = next(iter(columns.values()))
        table(["Way", *columns], [[way, *(c[way] for c in columns.values())] for way in ways])


if __name__ == "__main__":
    main()
