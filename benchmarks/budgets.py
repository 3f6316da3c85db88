"""How well each protection keeps to a budget when the estimator is wrong.

The decisions are the product's own: its table, its turns and its calibration.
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
from kapso_cost.campaign.model.book import Book
from kapso_cost.campaign.model.turns import Guards, Turns
from kapso_cost.campaign.views import calibration

BUDGET, CAP, CANDIDATES, REPORTS = 100, 12, 300, 10
POLICY = CostPolicy(
    enabled=True, estimator="simulated", campaign_budget=BUDGET, cap_per_candidate=CAP
)
SQL_BUDGET = 50.0
DEMO = Path(__file__).parent.parent / "examples/sql_campaign/demo.py"
WAYS = {
    "Kapso's rule, the default": set(),
    "`calibrated`": {"calibrated"},
    "`--skip-over-budget`": {"skip_over_budget"},
    "`--stop-overruns`": {"stop_overruns"},
    "`calibrated` and `--skip-over-budget`": {"calibrated", "skip_over_budget"},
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


def evaluate(turns, node, cost):
    """A run reports its total at equal steps. The last report comes as it exits."""
    for step in range(1, REPORTS):
        total = MeasuredCost(amount=cost * step / REPORTS, unit="credits")
        if turns.guards.stop_overruns and (overrun := turns.note_total(node, total)):
            ended = events.CommandEnd(ending="overrun")
            return events.RunStopped(
                node_id=node.node_id, exit=ended, measured=total, overrun=overrun
            )
    total = MeasuredCost(amount=cost, unit="credits")
    return events.RunEnded(
        node_id=node.node_id, exit=events.CommandEnd(ending="completed"), measured=total
    )


def simulate(seed, protections):
    book = Book(Campaign(goal="", policy=POLICY, maximize=True))
    turns = Turns(book, Guards(**flags(protections)))
    runs = []

    def record(event):
        book.enter(node := book.after(event))
        turns.observe(event, node)
        return node

    for number, (cost, estimate) in enumerate(candidates(seed)):
        if not turns.may_start():
            break
        names = {"branch_name": str(number), "parent_branch_name": "", "parent_commit": ""}
        node = record(events.Started(node_id=number, **names))
        if "calibrated" in protections:
            estimate = calibration.calibrate(estimate, calibration.ratios(runs, "credits"), 0.9)
        node = record(turns.admission(node, estimate))
        if node.stage == "evaluating":
            record(evaluate(turns, node, cost))
            runs.append(record(events.Judged(node_id=number, judgement=Judgement())))
    return book.cost_used, runs


def row(protections, count):
    spends, campaigns = zip(*(simulate(seed, protections) for seed in range(count)), strict=True)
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
    """The example's eight queries, really run, under a budget that not all of them fit."""
    subprocess.run([sys.executable, DEMO, folder], check=True, stdout=subprocess.DEVNULL)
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
    parser.add_argument("--sql", action="store_true", help="run the SQL example instead")
    given = parser.parse_args()
    if given.sql:
        with tempfile.TemporaryDirectory() as name:
            table(["With", "Spent", "Scored", "Best"], sql_example(Path(name, "demo")))
        return
    count = given.campaigns
    header = ["With", "Campaigns over budget", "Worst overspend", "Budget used"]
    header += ["Runs past the cap", "Dearest run", "Runs completed"]
    table(header, ([name, *row(protections, count)] for name, protections in WAYS.items()))


if __name__ == "__main__":
    main()
