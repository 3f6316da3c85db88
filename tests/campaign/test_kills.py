"""Real campaigns, killed at random. `tox -e soak` makes it 2,000 kills."""

import importlib
import os
import random
import signal
import threading

import pytest

from campaigns import manifest, run
from kapso_cost import estimate_in_worktree
from kapso_cost.campaign import read_campaign
from support import git, seen

KILLS = int(os.environ.get("KILLS_EACH", 25))


def run_until_killed(repo, options, lines, delay):
    """Kill this process, some time after that many console lines."""
    timer = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL])
    steps = iter([*[None] * lines, timer])

    def step(_=None):
        if next(steps, None):
            timer.start()

    resume = (repo / ".kapso/run_state.json").exists()
    if "refs" in options:  # a soak has thousands, and each is pinned at every start
        done = len(read_campaign(repo).nodes) if resume else 0
        options = options | {"refs": options["refs"][: done + 30]}
    step()
    run(repo, resume=resume, on_line=step, **options)


def kill_again_and_again(repo, options, rng):
    importlib.import_module("git")  # once, and not in each fork
    for _ in range(KILLS):
        moment = rng.randrange(4), rng.uniform(0, 0.04)
        if not (pid := os.fork()):
            try:
                run_until_killed(repo, options, *moment)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    return seen()


@pytest.mark.heavy
@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("source", ["refs", "builder"])
def test_through_any_kills_every_launch_is_charged_exactly_once(repo, tmp_path, source, lanes):
    endless, launches = 4 * KILLS, tmp_path / "launches"
    evaluator = f"echo $KAPSO_ITERATION >> {launches}; sleep 0.01; {manifest(score=1)}"
    options = {"evaluator": evaluator, "lanes": lanes}
    if source == "refs":
        options["refs"] = [f"c{number}" for number in range(endless)]
        creations = "".join(f"create refs/heads/{ref} main\n" for ref in options["refs"])
        git(repo, "update-ref", "--stdin", stdin=creations.encode())
    else:
        options |= {"builder": "echo $KAPSO_ITERATION > built", "iterations": endless}
    rng = random.Random(f"{source}{lanes}")
    # In a child of ours, a host gets its fork server by a fork, in a tenth of the time.
    estimate_in_worktree(
        lambda _: kill_again_and_again(repo, options, rng), repo=repo, timeout=None
    )
    count = len(read_campaign(repo).nodes) + 2
    options |= {"refs": options["refs"][:count]} if source == "refs" else {"iterations": count}
    campaign = run(repo, resume=True, **options)

    launched = sorted(map(int, launches.read_text().split()))
    cut_short = {node.node_id + 1 for node in campaign.nodes if node.ending == "interrupted"}
    scored = {node.node_id + 1 for node in campaign.nodes if node.score == 1}
    assert len(launched) == len(set(launched))
    assert scored <= set(launched) <= scored | cut_short
    assert (bool(cut_short), len(scored) + len(cut_short)) == (True, count)
    assert campaign.cost_used == 2 * count
    branches = git(repo, "branch", "--format=%(refname:short)").split()
    assert {node.branch_name for node in campaign.nodes} <= set(branches)
    print(f"{KILLS} kills, {count} charged, {len(launched)} launched, {len(cut_short)} cut short")
