"""A campaign's own overhead for each candidate, and the time to look at a campaign."""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from harness import generate, git, import_branches, medians, table
from kapso_cost.admission import CostPolicy
from kapso_cost.campaign import run_campaign
from workloads import read_plan

POLICY = CostPolicy(enabled=True, estimator="workloads.read_plan", campaign_budget=1e9, weight=0.01)
BUILDER = """echo "{\\"amount\\": $KAPSO_ITERATION}" > plan.json; echo Raised the amount"""
EVALUATOR = (
    """echo KAPSO_EVAL_MANIFEST "{\\"score\\": $KAPSO_ITERATION, \\"cost\\": \\"1 credits\\"}\""""
)


def campaign(folder, count, source):
    """Milliseconds for each candidate, with a builder and an evaluator that do next to nothing."""
    repo, _ = generate(folder, 100)
    options = {"builder": BUILDER, "iterations": count}
    if source == "refs":
        plans = {f"c{n}": {"plan.json": b'{"amount": %d}' % n} for n in range(count)}
        import_branches(repo, plans, git(repo, "rev-parse", "HEAD").strip())
        options = {"refs": list(plans)}
    start = time.perf_counter()
    finished = run_campaign(repo, POLICY, evaluator=EVALUATOR, **options)
    assert finished.cost_used == count
    return (time.perf_counter() - start) / count * 1000


def growth(folder, sizes):
    """Host CPU and wall time for each candidate, as one campaign passes each size."""
    repo, _ = generate(folder, 100)
    brief, clocks = folder.with_name("brief"), {}

    def note_clocks(line):
        if " scored " in line:
            clocks[len(clocks) + 1] = time.process_time(), time.perf_counter(), brief.stat().st_size

    builder = f"cat > {brief}; {BUILDER}; echo {'idea ' * 410}"
    options = {"builder": builder, "iterations": sizes[-1], "on_line": note_clocks}
    run_campaign(repo, POLICY, evaluator=EVALUATOR, **options)
    rows, first = [], None
    for size in sizes:
        start = max(1, size - max(100, size // 5))  # long enough to hold several checkpoints
        times = [(clocks[size][i] - clocks[start][i]) / (size - start) * 1000 for i in (0, 1)]
        first = first or times
        cells = [
            f"{time:.0f} ms, {time / base:.2f}x" for time, base in zip(times, first, strict=True)
        ]
        rows.append([f"{start:,} to {size:,}", *cells, f"{clocks[size][2] / 1000:.0f} KB"])
    table(["Candidates", "Host CPU for each", "Time for each", "Last brief"], rows)


def plain_loop(repo, count):
    """The peer: a worktree, an estimate in this process and the evaluator, with no safety."""
    tree, start = repo.with_name("tree"), time.perf_counter()
    for number in range(count):
        git(repo, "worktree", "add", "--quiet", "--detach", tree, f"c{number}")
        read_plan(SimpleNamespace(workspace_dir=tree))
        subprocess.run(EVALUATOR, shell=True, cwd=tree, check=True, stdout=subprocess.DEVNULL)
        git(repo, "worktree", "remove", tree)
    return (time.perf_counter() - start) / count * 1000


def chain(source, folder, count):
    """A finished campaign's files, with its nodes repeated into one chain."""
    (folder / ".kapso").mkdir(parents=True)
    state = json.loads((source / ".kapso/run_state.json").read_text())
    nodes = itertools.cycle(state["strategy_state"]["node_history"])
    state["strategy_state"]["node_history"] = [
        next(nodes) | {"node_id": n, "parent_node_id": n - 1 if n else None} for n in range(count)
    ]
    (folder / ".kapso/run_state.json").write_text(json.dumps(state))
    (folder / ".kapso/status.json").write_text((source / ".kapso/status.json").read_text())
    return folder


def views(source, folder):
    def way(*args):
        command = [Path(sys.executable).with_name("kapso-cost"), *args]
        return lambda _: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    sizes = {count: chain(source, folder / str(count), count) for count in (1, 1000, 5000, 10_000)}
    commands = ["watch --tree", "history", "history --top --csv", "history --similar amount"]
    ways = {(c, n): way(*c.split(), path) for c in commands for n, path in sizes.items()}
    times = medians(ways, 5)
    rows = [[f"`{c}`", *(f"{times[c, n]:,.0f}" for n in sizes)] for c in commands]
    table(["Milliseconds, by nodes", *(f"{count:,}" for count in sizes)], rows)


def overhead(folder):
    """The ways take turns, so that the machine's moods hit all alike."""
    times = {"refs": [], "builder": [], "a plain loop": []}
    for number in range(5):
        for source in ("refs", "builder"):
            times[source].append(campaign(folder / f"{source}{number}", 100, source))
        times["a plain loop"].append(plain_loop(folder / f"refs{number}", 100))
    middle = {way: statistics.median(samples) for way, samples in times.items()}
    rows = [[way, f"{ms:.0f}", f"{ms / middle['a plain loop']:.1f}"] for way, ms in middle.items()]
    table(["Each candidate, from", "ms", "Times a plain loop"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="where the long campaign ends")
    longest = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        overhead(folder)
        views(folder / "builder0", folder / "views")
        growth(folder / "growth", [size for size in (100, 1000) if size < longest] + [longest])


if __name__ == "__main__":
    main()
