"""What an event puts on the console and in the status, in the forms that Kapso's users know."""

from collections.abc import Iterator

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.model import events, feedback
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.views.wording import out_of

BUDGET_SPENT = "[Orchestrator] Stopping: platform budget spent"


def lines(event: events.Event, node: Node, policy: CostPolicy) -> Iterator[str]:
    """The console's lines for an event. `node` is as the event left it."""
    start, budget = f"[Orchestrator] node {node.node_id}", policy.campaign_budget
    match event:
        case events.Admitted(estimate=estimate, used=used) if estimate:
            spend = f"campaign {out_of(used, budget)} used"
            yield f"{start} estimated {estimate.amount} {policy.unit}; {spend}; running evaluation"
        case events.Refused(refusal=refusal):
            figures = f"{refusal.estimate.amount} {policy.unit}"
            spend = f"{out_of(refusal.campaign_cost_used, budget)} used"
            yield f"{start} refused: {refusal.reason} (estimate {figures}, {spend})"
        case events.Repeated(original=original):
            yield f"{start} skipped: it has the files of node {original}"
        case events.RunEnded(exit=exit):
            yield _evaluation_line(node, exit)
        case events.Judged(metrics_error=error):
            if error:
                yield f"[Orchestrator] {error}"
            yield _result_line(node)


def overrun_line(node: Node, overrun: events.Overrun) -> str:
    start = f"[Orchestrator] node {node.node_id} has {feedback.passed(overrun)}"
    return f"{start}; --stop-overruns ends such a run"


def note(event: events.Event, node: Node, policy: CostPolicy) -> str | None:
    """An event's entry in the status file's list of recent news, if it has one."""
    if isinstance(event, events.Started):
        return "baseline started" if node.is_baseline else f"iteration {node.iteration} started"
    if node.stage != "done":
        return None
    completed = f"node {node.node_id} completed score={node.score}"
    return f"{completed}; {_cost_clause(node)}" if policy.enabled else completed


def phase(node: Node, policy: CostPolicy) -> str | None:
    if node.stage == "pending":
        return "implementation" if not node.commit else "estimating" if policy.enabled else None
    return {"evaluating": "evaluation", "evaluated": "feedback"}.get(node.stage)


def _evaluation_line(node: Node, exit: events.CommandEnd) -> str:
    outcome = feedback.outcome(exit, success="ran")
    line = f"[GenericSearch] node {node.node_id} evaluation {outcome}"
    if cost := node.measured_cost:
        return f"{line}; measured {cost.amount} {cost.unit}"
    if estimate := node.estimated_cost:
        return f"{line}; no measured cost; estimate {estimate.amount} {estimate.unit} stands"
    return line


def _result_line(node: Node) -> str:
    start = f"[Orchestrator] iteration {node.iteration}: {node.branch_name}"
    if node.is_baseline:
        return f"[Orchestrator] {node.branch_name}: {node.feedback}"
    if node.score is not None:
        return f"{start} scored {node.score}"
    return f"{start} has no score. {node.feedback}".rstrip()


def _cost_clause(node: Node) -> str:
    if refusal := node.cost_refusal:
        limit = f"cap {refusal.cap}"
        if refusal.stops_campaign:
            limit = f"{out_of(refusal.campaign_cost_used, refusal.cap)} used"
        return f"refused: {refusal.reason} ({refusal.estimate.amount} estimate, {limit})"
    if not node.cost:
        return "cost: not estimated"
    kind = "measured" if node.measured_cost else "estimate"
    return f"cost: {node.cost.amount} {node.cost.unit} ({kind})"
