"""The feedback that each event gives to whoever proposes the next candidate. Never parsed."""

import math
from collections.abc import Sequence

from kapso_cost.admission import CostRefusal
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import EVALUATION_SCRIPT
from kapso_cost.contract.text import clip, size
from kapso_cost.runner.job import Ending

_NAMED = 20


def outcome(exit: events.CommandEnd, success: str = "completed") -> str:
    """How a command ended, as a clause that follows its name."""
    match exit.ending:
        case "completed":
            return f"{success} in {exit.seconds or 0:.1f}s"
        case "lost":
            return "lost its supervising process"
        case "interrupted":
            return "was interrupted"
        case "overrun":
            what = "was ended for its cost"
        case "deadline":
            what = f"was killed at its {exit.deadline or 0:g}s deadline"
        case "failed" if (exit.returncode or 0) > 0:
            what = f"exited {exit.returncode}"
        case "failed":
            what = f"was {Ending(exit.returncode).describe_exit()}"
    return f"{what} after {exit.seconds or 0:.1f}s"


def quoted_error(exit: events.CommandEnd) -> str:
    if exit.last_error:
        return f" Its last error: {exit.last_error}"
    return f" Its last output: {exit.last_output}" if exit.last_output else ""


def on_left_out(work: events.LeftOut) -> str:
    why = {
        "size": f"as a build may add at most {size(work.limit or 0)} (--max-commit-size)",
        "environment": "as it is a virtual environment",
        "submodule": "as it is in a submodule",
        "branch": "as it is work on another branch, or in the stash",
    }
    return f"Not committed, {why[work.kind]}: {_some(work.names)}. It is kept in {work.kept_in}."


def on_failed_build(event: events.BuildFailed) -> str:
    failure = f"The builder {outcome(event.exit)}.{quoted_error(event.exit)}"
    uncommitted = f"What the builder left cannot be committed: {event.git_error}"
    return join(failure * (event.exit.ending != "completed"), uncommitted * bool(event.git_error))


def on_drop(event: events.Dropped) -> str:
    return {
        "unbuilt": "Its build was interrupted.",
        "commit_gone": "Its commit is no longer in the repository.",
        "no_checkout": f"It cannot be checked out: {clip(event.error, 1000)}",
        "no_estimate": f"It has no estimate: {event.error}",
        "unpriceable": f"It cannot be priced, so it was not run: {event.error}",
    }[event.cause]


def on_disqualification(event: events.Disqualified) -> str:
    if event.paths:
        return f"It changed {_some(event.paths)}, of the registered evaluator."
    return f"It has no {EVALUATION_SCRIPT}, and no evaluator is registered."


def on_repeat(event: events.Repeated) -> str:
    return f"Not evaluated: its files are those of node {event.original}. Try something else."


def on_skip(event: events.Skipped) -> str:
    left = f"Only {event.left} {event.refusal.estimate.unit} of the budget is left."
    return join(event.refusal.feedback, left)


def on_baseline(refusal: CostRefusal) -> str:
    """Feedback for a refused baseline. It cannot be made cheaper, so a limit must be raised."""
    estimate = refusal.estimate
    needed = f"{math.ceil(estimate.amount * 100) / 100:.15g} {estimate.unit}"
    return f"Building the baseline is priced at {needed}, over {refusal.reason}. Raise that limit."


def on_overrun(overrun: events.Overrun) -> str:
    return f"It had {passed(overrun)}. Look for a design that costs less."


def passed(overrun: events.Overrun) -> str:
    unit = overrun.total.unit
    what = "passing" if overrun.reason == "cap_per_candidate" else "taking the campaign past"
    return f"cost {overrun.total.amount} {unit}, {what} {overrun.reason}, which is {overrun.limit}"


def on_run(event: events.RunEnded) -> str:
    """What went wrong with a run. Empty when nothing did."""
    failure = f"The evaluation {outcome(event.exit)}.{quoted_error(event.exit)}"
    rejection = f"Its result is rejected: {event.manifest_error}."
    return join(
        failure * (event.exit.ending != "completed"), rejection * bool(event.manifest_error)
    )


def join(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(clip(name, 200) for name in names[:_NAMED]) + more
