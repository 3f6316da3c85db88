"""Hints for the console, each shown once, that name an option which would have helped."""

import threading

from kapso_cost.campaign.executor.ledger import Ledger
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.model.scheduler import Scheduler
from kapso_cost.campaign.steps.links import Links
from kapso_cost.campaign.views import calibration

_MANY_FAILURES = 3
_MANY_WITHOUT_GAIN = 5


class Hints:
    def __init__(self, ledger: Ledger, links: Links) -> None:
        self._ledger, self._links = ledger, links
        self._given: set[str] = set()
        self._lock = threading.Lock()
        self._first_measured_at: str | None = None  # the end of the first run with a usable cost

    def observe(self, event: events.Event, node: Node) -> None:
        hints = self._ledger.ask(lambda scheduler: _from_the_state(scheduler, event, node))
        if isinstance(event, events.RunEnded | events.BuildFailed) and "link" not in self._given:
            output = f"{event.exit.last_error}\n{event.exit.last_output}\n{node.evaluation_output}"
            if not node.evaluation_valid and (path := self._links.missed_by(output)):
                hints["link"] = f"git ignores {path}, so no worktree has it; --link {path} adds it"
        if isinstance(event, events.RunEnded) and self._is_not_learning(event, node):
            hints["history"] = (
                "calibrated has found none of this campaign's runs, so it changes nothing; "
                "give it the repository as its history, which by default is the current folder"
            )
        for option, hint in hints.items():
            self.say_once(option, f"[Hint] {hint}")

    def say_once(self, topic: str, line: str) -> None:
        with self._lock:
            is_new = topic not in self._given
            self._given.add(topic)
        if is_new:
            self._ledger.say(line)

    def _is_not_learning(self, event: events.RunEnded, node: Node) -> bool:
        if not ((estimate := node.estimated_cost) and calibration.is_calibrated(estimate)):
            return False
        if calibration.ratios([node], estimate.unit):
            self._first_measured_at = self._first_measured_at or event.at
        could_have = (
            self._first_measured_at is not None and self._first_measured_at <= node.started_at
        )
        return could_have and not calibration.has_learned(estimate)


def _from_the_state(scheduler: Scheduler, event: events.Event, node: Node) -> dict[str, str]:
    hints, original = {}, scheduler.state.original_of(node)
    if scheduler.failures >= _MANY_FAILURES and scheduler.options.max_failures is None:
        hints["max_failures"] = (
            f"{scheduler.failures} candidates in a row have failed; "
            f"--max-failures {_MANY_FAILURES} would stop here"
        )
    if (
        scheduler.without_gain >= _MANY_WITHOUT_GAIN
        and scheduler.options.patience is None
        and node.built_commit
    ):
        hints["patience"] = (
            f"{scheduler.without_gain} candidates in a row have not beaten the best; "
            f"--patience {scheduler.without_gain} would stop here"
        )
    if isinstance(event, events.RunEnded) and original not in (None, node.node_id):
        hints["skip_duplicates"] = (
            f"node {node.node_id} has the files of node {original}; "
            "--skip-duplicates would not have run it again"
        )
    if (
        type(event) is events.Refused
        and event.refusal.stops_campaign
        and not scheduler.state.is_spent
    ):
        left = f"{scheduler.state.left} {scheduler.state.policy.unit}"
        hints["skip_over_budget"] = (
            f"{left} of the budget is left; --skip-over-budget would go on to cheaper candidates"
        )
    return hints
