"""The lines and clauses about a campaign, in the forms that Kapso's users know."""

from pydantic import BaseModel

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.contract.values import Amount


class PlatformBudget(BaseModel):
    used: Amount
    budget: Amount | None
    unit: str
    refused: int

    @classmethod
    def of(cls, campaign: Campaign) -> "PlatformBudget | None":
        if not (policy := campaign.policy).enabled:
            return None
        refused = sum(node.cost_refusal is not None for node in campaign.nodes)
        return cls(
            used=campaign.cost_used,
            budget=policy.campaign_budget,
            unit=policy.unit,
            refused=refused,
        )

    def __str__(self) -> str:
        text = f"{_out_of(self.used, self.budget)} {self.unit}"
        return f"{text}, {count(self.refused, 'candidate')} refused" if self.refused else text


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def admission_line(node: Node, policy: CostPolicy, used: float) -> str:
    """`used` is the spend before this candidate."""
    assert node.estimated_cost
    start, spend = f"[Orchestrator] node {node.node_id}", _out_of(used, policy.campaign_budget)
    estimate = f"{node.estimated_cost.amount} {policy.unit}"
    if node.cost_refusal:
        return f"{start} refused: {node.cost_refusal.reason} (estimate {estimate}, {spend} used)"
    return f"{start} estimated {estimate}; campaign {spend} used; running evaluation"


def evaluation_line(node: Node) -> str:
    outcome = node.frame_run_outcome.replace("completed in", "ran in")
    line = f"[GenericSearch] node {node.node_id} evaluation {outcome}"
    if cost := node.measured_cost:
        return f"{line}; measured {cost.amount} {cost.unit}"
    if estimate := node.estimated_cost:
        return f"{line}; no measured cost; estimate {estimate.amount} {estimate.unit} stands"
    return line


def result_line(node: Node) -> str:
    start = f"[Orchestrator] iteration {node.node_id + 1}: {node.branch_name}"
    if node.score is not None:
        return f"{start} scored {node.score}"
    return f"{start} has no score. {node.feedback}".rstrip()


def completion_note(node: Node, policy: CostPolicy) -> str:
    note = f"node {node.node_id} completed score={node.score}"
    return f"{note}; {_cost_clause(node)}" if policy.enabled else note


def outcome(node: Node) -> str:
    """One word for where a node stands."""
    if node.cost_refusal:
        return "refused"
    if node.stage != "done":
        return node.stage
    if node.suspended:
        return "waiting"
    if node.had_error or not node.evaluation_valid:
        return "error" if node.had_error else "invalid"
    return "unscored" if node.score is None else "ok"


def _cost_clause(node: Node) -> str:
    if refusal := node.cost_refusal:
        limit = f"cap {refusal.cap}"
        if refusal.stops_campaign:
            limit = f"{_out_of(refusal.campaign_cost_used, refusal.cap)} used"
        return f"refused: {refusal.reason} ({refusal.estimate.amount} estimate, {limit})"
    if not node.cost:
        return "cost: not estimated"
    kind = "measured" if node.measured_cost else "estimate"
    return f"cost: {node.cost.amount} {node.cost.unit} ({kind})"


def _out_of(used: float, budget: float | None) -> str:
    return f"{used}" if budget is None else f"{used}/{budget}"
