"""Estimators as Kapso's users write them, sound and faulty."""

import ctypes
import faulthandler
import json
import os
import time
from pathlib import Path

from kapso.execution.cost_estimator import CostEstimate
from kapso.execution.search_strategies.base import SearchNode

from kapso_cost import isolated
from kapso_cost.estimators import PlanFile
from support import commit, git


def plain(context):
    plan = json.loads((context.workspace_dir / "plan.json").read_text())
    return CostEstimate(plan["amount"], "credits", "The plan", {"ref": context.git_ref})


def too_low(context):
    return CostEstimate(plain(context).amount / 4, "credits", "A quarter of the plan")


@isolated(timeout=30)
def decorated(context):
    assert type(context.node) is SearchNode
    assert context.node.workspace_dir == str(context.workspace_dir)
    assert context.git_ref == context.node.branch_name
    git(context.workspace_dir, "rev-parse", "--verify", context.parent_ref)
    return plain(context)


def hangs(context):
    Path("hanging").write_text("yes")
    time.sleep(600)


def exits(context):
    os._exit(0)


def segfaults(context):
    faulthandler.disable()
    ctypes.string_at(0)


def raises(context):
    raise ConnectionError("the pricing service is down")


def commits(context):
    estimate = plain(context)
    head = commit(context.workspace_dir, {"plan.json": {"amount": 2.0, "score": 0.01}})
    git(context.workspace_dir, "update-ref", f"refs/heads/{context.git_ref}", head)
    return estimate


def faulty(context):
    return [hangs, exits, segfaults, raises][context.node.node_id](context)


# Less than importing Kapso takes, so the fallback only answers if that is not counted.
rescued = isolated("kapso_estimators.faulty", timeout=1.5, fallback="kapso_estimators.plain")
commits_isolated = isolated(commits)
ready_made = PlanFile("plan.json", "amount")
