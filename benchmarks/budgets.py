"""How well each protection keeps to a budget when the estimator is wrong.

The decisions are the product's own: its table, its scheduler and its calibration.
Only the candidates and their runs are simulated.
"""

import argparse
import json
import math
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import table
from kapso_cost import CostEstimate
from kapso_cost.admission import CostPolicy, MeasuredCost
from kapso_cost.campaign import Campaign, Judgement, read_campaign, run_campaign
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.options import RunOptions
from kapso_cost.campaign.model.scheduler import Scheduler
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.campaign.views import calibration

BUDGET, CAP, CANDIDATES, REPORTS = 100, 12, 300, 10
POLICY = CostPolicy(
    enabled=True, estimator="simulated", campaign_budget=BUDGET, cap_per_candidate=CAP
)
SQL_BUDGET = 50.0
FIRST_RUN = Path(__file__).parent / "budgets_sql/first_run.py"
INIT = "Both flags, as `init` writes"
WAYS = {
    "Kapso's rule, the default": set(),
    "`calibrated`": {"calibrated"},
    "`--skip-over-budget`": {"skip_over_budget"},
    "`--stop-overruns`": {"stop_overruns"},
    "`calibrated` and `--skip-over-budget`": {"calibrated", "skip_over_budget"},
    INIT: {"skip_over_budget", "stop_overruns"},
    "All three": {"calibrated", "skip_over_budget", "stop_overruns"},
}


def flags(protections):
    return dict.fromkeys(protections - {"calibrated"}, True)


def candidates(seed):
    """True costs, and estimates that are half of them, with noise."""
    rng = random.Random(seed)
    for _ in range(CANDIDATES):
        cost = rng.lognormvariate(math.log(4), 0.8)
        yield cost, CostEstimate(cost / 2 * rng.lognormvariate(0, 0.5), "credits", "Simulated")


def evaluation(scheduler, node, cost, limit):
    """Yields None at each of a run's reports, and then its last event.

    It reports its total at equal steps. Given a limit, it gives up when it has spent that.
    """
    for step in range(1, REPORTS + 1):
        total = MeasuredCost(amount=min(cost * step / REPORTS, limit), unit="credits")
        if step == REPORTS or total.amount == limit:
            ended = events.CommandEnd(ending="completed" if cost <= limit else "failed")
            yield events.RunEnded(node_id=node.node_id, exit=ended, measured=total)
        elif scheduler.options.stop_overruns and (overrun := scheduler.note_total(node, total)):
            ended = events.CommandEnd(ending="overrun")
            yield events.RunStopped(
                node_id=node.node_id, exit=ended, measured=total, overrun=overrun
            )
        yield None


def simulate(seed, protections, lanes, obeys):
    state = CampaignState(Campaign(goal="", policy=POLICY, maximize=True))
    scheduler = Scheduler(state, RunOptions(lanes=lanes, **flags(protections)), CANDIDATES)
    queue, rng = enumerate(candidates(seed)), random.Random(seed)
    history, ratios = [], []  # of the nodes, only those that calibration looks at

    def record(event):
        state.enter(node := state.after(event))
        scheduler.observe(event, node)
        if node.stage == "done" and (node.ending or calibration.refused_for_its_factor(node)):
            history.append(node)
            if "calibrated" in protections:
                ratios[:] = calibration.trusted_ratios(history, "credits")
        return node

    def lane():
        """Yields wherever another lane could act."""
        while (may_start := scheduler.may_start()) is not False:
            if may_start is None:
                yield True
                continue
            if (candidate := next(queue, None)) is None:
                return
            number, (cost, estimate) = candidate
            names = {"branch_name": str(number), "parent_branch_name": "", "parent_commit": ""}
            node = record(events.Started(node_id=number, **names))
            if "calibrated" in protections:
                estimate = calibration.calibrate(estimate, ratios, 0.9)
            while not scheduler.stop and not (event := scheduler.admission(node, estimate)):
                yield True
            if not scheduler.stop and (node := record(event)).stage == "evaluating":
                run = evaluation(scheduler, node, cost, event.limit if obeys else math.inf)
                while not (event := next(run)):
                    yield True
                record(event)
                record(events.Judged(node_id=number, judgement=Judgement()))

    working = [lane() for _ in range(lanes)]
    while working:
        if not next(chosen := rng.choice(working), False):
            working.remove(chosen)
    return state.cost_used, [node for node in history if node.ending]


def row(protections, count, lanes=1, obeys=False):
    results = (simulate(seed, protections, lanes, obeys) for seed in range(count))
    spends, campaigns = zip(*results, strict=True)
    runs = [node for campaign in campaigns for node in campaign]
    past = [node for node in runs if node.cost.amount > CAP]
    return [
        f"{sum(spend > BUDGET for spend in spends) / count:.1%}",
        f"{max(0, max(spends) / BUDGET - 1):.1%}",
        f"{statistics.mean(spends) / BUDGET:.1%}",
        f"{len(past) / len(runs):.1%}",
        f"{max(node.cost.amount for node in runs):.1f}",
        f"{sum(node.evaluation_valid for node in runs) / count:.1f}",
    ]


def sql_example(folder):
    """Eight queries, really run, under a budget that not all of them fit."""
    subprocess.run([sys.executable, FIRST_RUN, folder], check=True, stdout=subprocess.DEVNULL)
    setup = json.loads((folder / ".kapso/run_state.json").read_text())["setup"]
    first = read_campaign(folder)
    wrapper = "from kapso_cost.campaign import calibrated\nestimate = calibrated({!r}, {!r})\n"
    (folder / "learning.py").write_text(wrapper.format(first.policy.estimator, str(folder)))
    sys.path.insert(0, str(folder))
    for name, protections in WAYS.items():
        shutil.rmtree(folder / ".kapso")
        changes = {"campaign_budget": SQL_BUDGET}
        changes |= {"estimator": "learning.estimate"} if "calibrated" in protections else {}
        campaign = run_campaign(
            folder,
            first.policy.model_copy(update=changes),
            refs=[node.branch_name for node in first.nodes],
            evaluator=setup["evaluator"],
            **flags(protections),
        )
        scored = sum(node.score is not None for node in campaign.nodes)
        best = campaign.best
        yield [name, f"{campaign.cost_used:.1f}", scored, f"{best.branch_name}, {best.score}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--campaigns", type=int, default=1000)
    parser.add_argument("--sql", action="store_true", help="really run eight queries instead")
    parser.add_argument("--lanes", action="store_true", help="simulate runs that obey their limit")
    given = parser.parse_args()
    if given.sql:
        with tempfile.TemporaryDirectory() as name:
            table(["With", "Spent", "Scored", "Best"], sql_example(Path(name, "demo")))
        return
    count = given.campaigns
    header = ["With", "Campaigns over budget", "Worst overspend", "Budget used"]
    header += ["Runs past the cap", "Dearest run", "Runs completed"]
    if given.lanes:
        rows = (
            [f"{name}, {lanes} at a time", *row(WAYS[name], count, lanes, obeys=True)]
            for name in ("`--skip-over-budget`", INIT)
            for lanes in (1, 3, 8, 32)
        )
        table(header, rows)
        return
    table(header, ([name, *row(protections, count)] for name, protections in WAYS.items()))


if __name__ == "__main__":
    main()
