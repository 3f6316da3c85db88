"""An empty estimator in a new process each time: our runner against its peers."""

import multiprocessing
import os
import tempfile
from pathlib import Path

import pebble

from harness import git, medians, table
from kapso_cost import CostEstimate, IterationEvaluationContext
from kapso_cost.contract.context import PlainNode
from kapso_cost.engine.core import confined
from kapso_cost.runner.call import Conditions, call
from kapso_cost.runner.client import ForkServer, absolute_sys_path
from kapso_cost.worktree.repository import Repository
from workloads import empty, empty_to_pipe

# All that a child of multiprocessing would otherwise import for itself.
PRELOAD = [
    "__main__",
    "workloads",
    "pebble",
    "pkgutil",
    "runpy",
    "kapso_cost.contract.context",
    "kapso_cost.runner.call",
    "harness",
    "multiprocessing.connection",
    "multiprocessing.popen_forkserver",
]


def main(folder):
    git(folder, "init", "--quiet")
    repository = Repository.open(folder)
    context = IterationEvaluationContext(1, "", Path(), "a", "b", PlainNode(0, "a", "b"))
    os.environ["PYTHONPATH"] = os.pathsep.join(absolute_sys_path())  # for forkserver's preloads
    forkserver = multiprocessing.get_context("forkserver")
    forkserver.set_forkserver_preload(PRELOAD)
    server = ForkServer()
    server.preload(["workloads"], dict(os.environ))
    conditions = Conditions(dict(os.environ), absolute_sys_path(), 60, 2**32)

    def bare_fork(_):
        if not (pid := os.fork()):
            empty(context)
            os._exit(0)
        os.waitpid(pid, 0)

    def with_forkserver(_):
        receiver, sender = forkserver.Pipe(duplex=False)
        process = forkserver.Process(target=empty_to_pipe, args=(context, sender))
        process.start()
        receiver.recv()
        process.join()

    def ours(_):
        CostEstimate.model_validate(call(server, empty, context, conditions).value)

    def ours_confined(_):
        with confined(conditions, [folder, repository.git_dir], repository) as limited:
            CostEstimate.model_validate(call(server, empty, context, limited).value)

    ways = {
        "bare fork": bare_fork,
        "kapso-cost": ours,
        "kapso-cost, confined": ours_confined,
        "multiprocessing forkserver": with_forkserver,
    }
    times = medians(ways, 300)
    # Apart, because it forks its next worker in the background, which a turn for others would hide.
    with pebble.ProcessPool(1, max_tasks=1, context=forkserver) as pool:
        name = "Pebble, one task per worker"
        times |= medians({name: lambda _: pool.schedule(empty, [context]).result()}, 30)
    rows = [[name, f"{ms:.1f}", f"{ms / times['bare fork']:.1f}"] for name, ms in times.items()]
    table(["Runner alone", "ms", "Times a bare fork"], rows)
    print(f"Confinement adds {times['kapso-cost, confined'] - times['kapso-cost']:.2f} ms.\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(name)
