"""The estimators that the benchmarks run."""

import json

from kapso_cost import CostEstimate


def read_plan(context):
    amount = json.loads((context.workspace_dir / "plan.json").read_text())["amount"]
    return CostEstimate(amount, "credits", "The plan")


def empty(context):
    return CostEstimate(0, "credits", "Nothing")


def empty_to_pipe(context, pipe):
    pipe.send(empty(context))
