"""A campaign's own overhead for each candidate, and the time to look at a campaign."""

import itertools
import json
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


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        times = {
            source: [campaign(folder / f"{source}{n}", n, source) for n in (100, 1000)]
            for source in ("refs", "builder")
        }
        peer = plain_loop(folder / "refs100", 100)
        rows = [
            [source, f"{few:.0f} ms, {few / peer:.1f}x", f"{many:.0f} ms", f"{many / few:.2f}"]
            for source, (few, many) in times.items()
        ]
        rows.append(["a plain loop", f"{peer:.0f} ms", "", ""])
        table(["Each candidate, from", "Of 100", "Of 1,000", "1,000 over 100"], rows)
        views(folder / "builder100", folder / "views")


if __name__ == "__main__":
    main()
