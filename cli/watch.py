"""kapso-cost watch"""

import collections
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator
from dataclasses import dataclass

import click

from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.model.state import PlatformBudget
from kapso_cost.campaign.store.reader import no_campaign, read_checkpoint, read_status
from kapso_cost.campaign.store.status import Status, seconds_since
from kapso_cost.campaign.views.wording import describe_spend, duration, shown_outcome
from kapso_cost.cli.history import as_record, folder_argument
from kapso_cost.cli.output import say, say_json
from kapso_cost.compare.figures import figure
from kapso_cost.contract.text import one_line

_POLL_SECONDS = 0.5
_BAR_CELLS = 20
_MAX_DEPTH = 8


@click.command("watch", short_help="Show what a campaign is doing, and has spent.")
@folder_argument
@click.option("--tree", is_flag=True, help="Add a row for each candidate, under its parent.")
@click.option("--json", "as_json", is_flag=True, help="Print the status as one JSON object.")
@click.option("--follow", is_flag=True, help="Show each change, until the campaign ends or dies.")
def command(*, folder: str, tree: bool, as_json: bool, follow: bool) -> None:
    """Show the state of the campaign in DIR, ours or Kapso's."""
    redraws = follow and not as_json and sys.stdout.isatty()
    shown = None
    while True:
        view = _View.read(folder)
        is_last = not follow or view.health in ("done", "interrupted", "failed", "dead", "unknown")
        if redraws:
            click.clear()
            say("\n".join(view.lines(tree, fit=not is_last)))
        elif view != shown and as_json:
            say_json(view.as_json(tree))
        elif view != shown:
            say("\n".join(([""] if shown else []) + view.lines(tree, fit=False)))
        if is_last:
            return
        shown = view
        time.sleep(_POLL_SECONDS)


@dataclass(frozen=True)
class _View:
    status: Status | None
    health: str
    campaign: Campaign | None  # Kapso writes no checkpoint until its first candidate is done

    @classmethod
    def read(cls, folder: str) -> "_View":
        status = read_status(folder)
        health = status.health() if status else "unknown"
        if health == "dead" and read_status(folder) != status:  # it has just ended normally
            return cls.read(folder)
        checkpoint = read_checkpoint(folder)
        if not status and not checkpoint:
            raise no_campaign(folder)
        return cls(status, health, checkpoint.campaign if checkpoint else None)

    @property
    def budget(self) -> PlatformBudget | None:
        if self.campaign:
            return PlatformBudget.of(self.campaign)
        return self.status.platform_budget if self.status else None

    def as_json(self, tree: bool) -> dict[str, object]:
        fields = self.status.model_dump(exclude_unset=True) if self.status else {}
        fields.pop("platform_budget", None)
        if self.health == "done":  # Kapso and format 1 do not clear the last phase
            fields |= dict.fromkeys(fields.keys() & {"phase", "phase_started_at"})
        if self.budget:
            fields["platform_budget"] = self.budget.model_dump()
        if tree:
            nodes = self.campaign.nodes if self.campaign else ()
            fields["nodes"] = [as_record(self.campaign, node) for node in nodes if self.campaign]
        return {**fields, "health": self.health}

    def lines(self, tree: bool, *, fit: bool) -> list[str]:
        """The lines to show. With `fit`, the tree is cut to the rows that fit the screen."""
        columns, height = shutil.get_terminal_size()
        lines = [*self._summary(), *self._recent()]
        if sys.stdout.isatty():
            wrapper = textwrap.TextWrapper(columns, subsequent_indent=" " * 8)
            lines = [part for line in lines for part in wrapper.wrap(line)]
        if not tree:
            return lines
        rows = _tree_rows(self.campaign) if self.campaign else []
        if fit and len(rows) > (room := max(1, height - len(lines) - 4)):
            rows = [f"  ({len(rows) - room} rows above)", *rows[-room:]]
        return [*lines, "", "campaign tree:", *(rows or ["  no candidates yet"])]

    def _summary(self) -> Iterator[str]:
        status = self.status
        if status is None:
            yield "UNKNOWN: there is no status.json"
        else:
            beat = f"♥ {duration(seconds_since(status.heartbeat_at))} ago"
            gone = " is gone" if self.health == "dead" else ""
            yield f"{one_line(self.health).upper()} {beat}, pid {status.pid}{gone}"
            if status.phase and self.health != "done":
                started = None if status.ended or gone else status.phase_started_at
                elapsed = f", for {duration(seconds_since(started))}" if started else ""
                yield f"phase: {one_line(status.phase)}{elapsed}"
            if status.budget and (total := status.budget.total_min):
                used = status.budget.elapsed_min or 0
                yield f"time:   {_bar(used, total)}{used:.0f}/{total:.0f} min"
        if budget := self.budget:
            bar = "" if budget.budget is None else _bar(budget.used, budget.budget)
            yield f"cost:   {bar}{one_line(describe_spend(budget))}"
        if status and status.iteration:
            yield f"iteration {status.iteration}"
        if self.campaign:
            for label, node in (("best", self.campaign.best), ("last", _last_done(self.campaign))):
                if node:
                    score = _score_text(node)
                    yield f"{label}: {score}, node {node.node_id} ({one_line(node.branch_name)})"
        if status and status.stopped_reason:
            yield f"stopped: {one_line(status.stopped_reason)}"
        if self.health == "interrupted":
            yield "stopped: interrupted; `kapso-cost run --resume` goes on"
        elif status and status.error:
            yield f"error: {one_line(status.error)}"

    def _recent(self) -> list[str]:
        notes = self.status.recent if self.status else ()
        return ["recent:", *(f"  {one_line(note)}" for note in notes)] if notes else []


def _bar(used: float, total: float) -> str:
    filled = round(_BAR_CELLS * used / total) if used < total else _BAR_CELLS
    return ("▓" * filled).ljust(_BAR_CELLS, "░") + " "


def _last_done(campaign: Campaign) -> Node | None:
    return next((node for node in reversed(campaign.nodes) if node.stage == "done"), None)


def _tree_rows(campaign: Campaign) -> list[str]:
    """A row for each node. A branch too deep for a terminal goes on in a block further down."""
    children = collections.defaultdict(list)
    for node in campaign.nodes:
        children[node.parent_node_id].append(node)
    rows: list[str] = []
    continued: collections.deque[Node] = collections.deque()

    def draw(siblings: list[Node], indent: str, depth: int) -> None:
        for node in siblings:
            is_last = node is siblings[-1]
            rows.append(f"{indent}{'└─' if is_last else '├─'} {_row(campaign, node)}")
            if depth < _MAX_DEPTH:
                draw(children[node.node_id], indent + ("  " if is_last else "│ "), depth + 1)
            elif children[node.node_id]:
                rows[-1] += " ↓"
                continued.append(node)

    draw(children[None], "  ", 1)
    while continued:
        parent = continued.popleft()
        rows.append(f"  under {_name(parent)}:")
        draw(children[parent.node_id], "  ", 1)
    return rows


def _score_text(node: Node) -> str:
    return "unscored" if node.score is None else figure(node.score)


def _row(campaign: Campaign, node: Node) -> str:
    cost = f" cost: {node.cost.amount}" if campaign.policy.enabled and node.cost else ""
    return f"{_name(node)} (score={_score_text(node)}, {shown_outcome(node)}){cost}"


def _name(node: Node) -> str:
    return one_line(node.branch_name) or f"node-{node.node_id}"
