"""The life of a candidate. Only this table sets a stage.

       Started      Admitted               RunEnded             Judged
    ----------> pending ----> evaluating ----------> evaluated --------> done
                | | |  ^                   RunStopped   ^                 ^
                | | '--' Started, Built                 |                 |
                | '-------------------------------------'                 |
                |        BuildFailed, Dropped, Disqualified               |
                '---------------------------------------------------------'
                         Refused, Skipped, Repeated

No row leads back to `pending`, so no candidate can be charged or launched twice.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from kapso_cost.campaign.model import events, feedback
from kapso_cost.campaign.model.campaign import Node, Stage
from kapso_cost.contract.estimate import CostEstimate

Changes = dict[str, Any]
Step = Literal["build", "drop", "evaluate", "recover", "judge"]


class IllegalEvent(ValueError):
    """The table has no row for this event at this stage."""


def next_step(node: Node, *, can_build: bool) -> Step | None:
    """What a node needs now, in a first run and after a resume alike. None once it is done.

    A live run enters and leaves `evaluating` within one step. So a node that is found in that stage
    was interrupted.
    """
    if node.stage == "pending":
        return "evaluate" if node.commit else "build" if can_build else "drop"
    if node.stage == "evaluating":
        return "recover"
    return "judge" if node.stage == "evaluated" else None


def apply(node: Node | None, event: events.Event) -> Node:
    """A node after an event. None stands for one that has not started."""
    stage = node.stage if node else None
    if (stage, type(event)) not in TABLE:
        name = type(event).__name__
        raise IllegalEvent(f"node {event.node_id} is {stage or 'unknown'}, and cannot be {name}")
    next_stage, changes = TABLE[stage, type(event)]
    node = node or Node(node_id=event.node_id, evaluation_valid=False)
    return node.model_copy(update={**changes(node, event), "stage": next_stage})


def _start(node: Node, event: events.Started) -> Changes:
    return {**event.model_dump(exclude={"at"}), "started_at": event.at}


def _build(node: Node, event: events.Built) -> Changes:
    return {
        "commit": event.commit,
        "built_commit": event.commit,
        "tree": event.tree,
        "solution": event.solution,
        "build_seconds": event.seconds,
        "feedback": feedback.join(*map(feedback.on_left_out, event.left_out)),
    }


def _fail_build(node: Node, event: events.BuildFailed) -> Changes:
    built, why = _build(node, event), feedback.on_failed_build(event)
    return built | _error(node.model_copy(update=built), event, why)


def _drop(node: Node, event: events.Dropped) -> Changes:
    ending = "interrupted" if event.cause == "unbuilt" else None
    return _error(node, event, feedback.on_drop(event)) | {"ending": ending}


def _disqualify(node: Node, event: events.Disqualified) -> Changes:
    why = feedback.on_disqualification(event)
    return _not_run(node, event, why) | {"evaluation_integrity_error": why}


def _repeat(node: Node, event: events.Repeated) -> Changes:
    return _not_run(node, event, feedback.on_repeat(event)) | {"duplicate_of": event.original}


def _refuse(node: Node, event: events.Refused) -> Changes:
    costs = {"estimated_cost": event.refusal.estimate, "cost_refusal": event.refusal}
    why = feedback.on_baseline(event.refusal) if node.is_baseline else event.refusal.feedback
    return _not_run(node, event, why) | costs


def _skip(node: Node, event: events.Skipped) -> Changes:
    return _refuse(node, event) | _not_run(node, event, feedback.on_skip(event))


def _admit(node: Node, event: events.Admitted) -> Changes:
    return {"estimated_cost": event.estimate}


def _end_run(node: Node, event: events.RunEnded) -> Changes:
    exit, measured, estimate = event.exit, event.measured, node.estimated_cost
    # A cost that is not final is a running total, which can only raise the charge.
    is_final = exit.exited_normally and not event.manifest_error
    if not is_final and measured and estimate and measured.amount < estimate.amount:
        measured = None
    return {
        "evaluation_valid": exit.ending == "completed" and not event.manifest_error,
        "measured_cost": measured,
        "ending": exit.ending,
        "returncode": exit.returncode,
        "frame_run_outcome": feedback.outcome(exit),
        "evaluation_output": event.output,
        "manifest": event.manifest,
        "feedback": feedback.join(node.feedback, feedback.on_run(event)),
        "duration_seconds": None if exit.seconds is None else _duration(node, event),
    }


def _stop_run(node: Node, event: events.RunStopped) -> Changes:
    ended = _end_run(node, event)
    return ended | {
        "feedback": feedback.join(ended["feedback"], feedback.on_overrun(event.overrun))
    }


def _verify(node: Node, event: events.Verified) -> Changes:
    changes = _end_run(node, event) | {"proof": event.proof}
    if event.priced is not None and (old := node.estimated_cost):
        basis = "The cost of verifying, partly measured and partly estimated"
        changes["estimated_cost"] = CostEstimate(event.priced, old.unit, basis, old.metadata)
    return changes


def _judge(node: Node, event: events.Judged) -> Changes:
    is_valid = node.evaluation_valid and event.judgement.valid
    changes: Changes = {
        "evaluation_valid": is_valid,
        "score": event.judgement.score if is_valid else None,
        "feedback": feedback.join(node.feedback, event.judgement.feedback),
        "external_evaluation_error": event.metrics_error,
    }
    if observed := event.metrics:
        changes["metrics"] = observed.metrics
        changes["primary_metric"] = observed.primary_metric
        changes["external_evaluation_metadata"] = observed.metadata
    return changes


def _error(node: Node, event: events.Event, why: str) -> Changes:
    return _not_run(node, event, why) | {"had_error": True, "error_message": why}


def _not_run(node: Node, event: events.Event, why: str) -> Changes:
    return {
        "evaluation_valid": False,
        "feedback": feedback.join(node.feedback, why),
        "duration_seconds": _duration(node, event),
    }


def _duration(node: Node, event: events.Event) -> float:
    elapsed = datetime.fromisoformat(event.at) - datetime.fromisoformat(node.started_at)
    return max(0.0, elapsed.total_seconds())


_Row = tuple[Stage, Callable[[Node, Any], Changes]]

TABLE: dict[tuple[Stage | None, type[events.Event]], _Row] = {
    (None,         events.Started):      ("pending",    _start),
    ("pending",    events.Started):      ("pending",    _start),
    ("pending",    events.Built):        ("pending",    _build),
    ("pending",    events.BuildFailed):  ("evaluated",  _fail_build),
    ("pending",    events.Dropped):      ("evaluated",  _drop),
    ("pending",    events.Disqualified): ("evaluated",  _disqualify),
    ("pending",    events.Repeated):     ("done",       _repeat),
    ("pending",    events.Refused):      ("done",       _refuse),
    ("pending",    events.Skipped):      ("done",       _skip),
    ("pending",    events.Admitted):     ("evaluating", _admit),
    ("evaluating", events.RunEnded):     ("evaluated",  _end_run),
    ("evaluating", events.RunStopped):   ("evaluated",  _stop_run),
    ("evaluating", events.Verified):     ("evaluated",  _verify),
    ("evaluated",  events.Judged):       ("done",       _judge),
}  # fmt: skip
