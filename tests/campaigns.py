"""Campaigns for the tests: ones that really run, and ones that are only a checkpoint."""

import json
import shlex

from kapso_cost import CannotPriceError, CostEstimate
from kapso_cost.admission import CostPolicy
from kapso_cost.campaign import run_campaign
from support import branch, write

EVALUATOR = "sh run.sh"


def policy(**settings):
    return CostPolicy(**{"enabled": True, "estimator": "support.plan", **settings})


def describes_its_context(context):
    names = ("iteration", "goal", "git_ref", "parent_ref", "commit")
    seen = {name: getattr(context, name) for name in names}
    return CostEstimate(context.node.node_id, "credits", "A test", seen)


def as_planned(context):
    plan = json.loads((context.workspace_dir / "plan.json").read_text())
    return CostEstimate(plan["amount"], plan["unit"], "A plan", plan.get("metadata", {}))


def fails(context):
    raise (CannotPriceError if context.git_ref == "main" else ConnectionError)("its words")


def manifest(**fields):
    """A shell command that prints the line."""
    return f"printf '%s\\n' {shlex.quote('KAPSO_EVAL_MANIFEST ' + json.dumps(fields))}\n"


def candidates(repo, *specs):
    """The branches c0, c1 and so on, each from an estimate and the script that evaluates it."""
    for number, (amount, script) in enumerate(specs):
        branch(repo, f"c{number}", {"plan.json": {"amount": amount}, "run.sh": script})
    return [f"c{number}" for number in range(len(specs))]


def run(repo, refs=(), config=None, **options):
    return run_campaign(repo, config or policy(), refs=refs, **{"evaluator": EVALUATOR, **options})


def built(repo, script, evaluator="true", **options):
    """The one node that a builder's script makes."""
    [node] = run(repo, builder=script, iterations=1, evaluator=evaluator, **options).nodes
    return node


def hints(lines):
    return [line for line in lines if line.startswith("[Hint]")]


def saved(repo, name="run_state.json"):
    return json.loads((repo / ".kapso" / name).read_text())


def node(node_id, score=None, estimate=None, measured=None, refused=None, **fields):
    """A node as Kapso stores it."""
    estimated = estimate is not None and {"amount": estimate, "unit": "credits", "basis": "A plan"}
    refusal = {"estimate": estimated, "cap": 5.0, "reason": refused, "campaign_cost_used": 0}
    return {
        "node_id": node_id,
        "branch_name": f"generic_exp_{node_id}",
        "score": score,
        "evaluation_valid": not refused,
        "estimated_cost": estimated or None,
        "measured_cost": None if measured is None else {"amount": measured, "unit": "credits"},
        "cost_refusal": refusal if refused else None,
        **fields,
    }


def store(folder, nodes, maximize=True, **cost):
    """Write a checkpoint as Kapso does."""
    checkpoint = {
        "schema_version": 3,
        "goal": "Go faster",
        "cost_config": policy(**cost).model_dump(),
        "maximize_scoring": maximize,
        "last_stop": None,
        "strategy_state": {"node_history": nodes},
    }
    write(folder, {".kapso/run_state.json": checkpoint})
    return folder


def store_four(folder):
    """The outcome of `four_candidates`."""
    nodes = [
        node(0, 0.8, 2, 1.5, solution="Partition the table by day"),
        node(1, None, 6, refused="cap_per_candidate", parent_node_id=0, solution="Join it all"),
        node(2, 0.9, 3, parent_node_id=0, solution="Cluster the table, then join"),
        node(3, None, 4, refused="campaign_budget", parent_node_id=0, solution="Sample"),
    ]
    return store(folder, nodes, cap_per_candidate=5, campaign_budget=8, weight=0.1)


def by_score(evaluation):
    return evaluation.manifest.get("score")
