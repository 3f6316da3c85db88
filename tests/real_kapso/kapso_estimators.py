"""Estimators as Kapso's users write them, sound and faulty."""

import ctypes
import faulthandler
import json
import os
import time
from pathlib import Path

from kapso.execution.cost_estimator import CostEstimate
from kapso.execution.search_strategies.base import SearchNode

from kapso_cost import CannotPriceError, isolated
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


def troubled(context):
    """Node 0 meets an outage, node 1 has a typo, and node 2 writes where it should not."""
    if context.node.node_id == 1:
        raise CannotPriceError("a.sql: no column named amont")
    if context.node.node_id == 2:
        spoils(context)
    return raises(context) if context.node.node_id == 0 else plain(context)


def spoils(context):
    Path("config.yaml").write_text("spoilt")
    return plain(context)


def refusing(context):
    """Made in the call, because asking for confinement fails on a kernel without it."""
    options = {"refuse_at": 6, "writable": [], "fallback": "kapso_estimators.plain"}
    return isolated("kapso_estimators.troubled", **options)(context)


def typo(context):
    raise CannotPriceError("a.sql: no column named amont")


# Less than importing Kapso takes, so the fallback only answers if that is not counted.
rescued = isolated("kapso_estimators.faulty", timeout=1.5, fallback="kapso_estimators.plain")
commits_isolated = isolated(commits)
ready_made = PlanFile("plan.json", "amount")
