"""A campaign that meets every kind of cost decision, and what Kapso 0.7.10 prints for it."""

import json
import re

COST = {"enabled": True, "cap_per_candidate": 5.0, "campaign_budget": 8.0, "weight": 0.1}
PLANS = [
    {"amount": 2.0, "score": 0.80, "cost": "1.5 credits"},  # admitted and measured
    {"amount": 6.0, "score": 0.99},  # fits the budget, but not the cap
    {"amount": 3.0, "score": 0.90},  # admitted, and its estimate stands
    {"amount": 4.0, "score": 0.95},  # 4.5 and 4.0 pass the budget
]
EVALUATOR = """\
import json
plan = json.load(open("plan.json"))
print("RESULT_SCORE", plan["score"])
print("KAPSO_EVAL_MANIFEST", json.dumps({k: plan[k] for k in ("score", "cost") if k in plan}))
"""
CANDIDATES = [
    {"plan.json": json.dumps(plan), "kapso_evaluation/evaluate.py": EVALUATOR} for plan in PLANS
]
LINES = [
    "[Orchestrator] node 0 estimated 2.0 credits; campaign 0.0/8.0 used; running evaluation",
    "[GenericSearch] node 0 evaluation ran in _s; measured 1.5 credits",
    "[Orchestrator] node 1 refused: cap_per_candidate (estimate 6.0 credits, 1.5/8.0 used)",
    "[Orchestrator] node 2 estimated 3.0 credits; campaign 1.5/8.0 used; running evaluation",
    "[GenericSearch] node 2 evaluation ran in _s; no measured cost; estimate 3.0 credits stands",
    "[Orchestrator] node 3 refused: campaign_budget (estimate 4.0 credits, 4.5/8.0 used)",
    "Platform cost: 4.5/8.0 credits, 2 candidates refused",
]


def cost_lines(printed):
    lines = re.findall(r"^(?:\[\w+\] node \d|Platform cost).*", printed, re.MULTILINE)
    return [re.sub(r"ran in \d+\.\ds", "ran in _s", line) for line in lines]
