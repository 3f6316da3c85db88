"""kapso-cost history"""

from collections.abc import Sequence
from typing import Any

import click

from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.model.state import PlatformBudget
from kapso_cost.campaign.store.checkpoint import COST_FIELDS
from kapso_cost.campaign.store.reader import campaign_home, read_campaign
from kapso_cost.campaign.views import history
from kapso_cost.campaign.views.wording import describe_spend, outcome, shown_outcome
from kapso_cost.cli.output import say, say_csv, say_json, say_table
from kapso_cost.compare.figures import figure
from kapso_cost.contract.text import one_line

_FIELDS = {"node_id", "parent_node_id", "branch_name", "score", "solution", "feedback", "metrics"}
_FIELDS |= {"commit", "started_at", "duration_seconds", "manifest", "build_seconds"}
_SHORT_REASONS = {"cap_per_candidate": "refused: cap", "campaign_budget": "refused: budget"}

folder_argument = click.argument("folder", metavar="[DIR]", default=".", type=campaign_home)


@click.command("history", short_help="List a campaign's candidates.")
@folder_argument
@click.option("--top", is_flag=True, help="The valid, scored ones, best first.")
@click.option("--recent", is_flag=True, help="The latest ones, oldest first.  [default]")
@click.option("--similar", metavar="TEXT", help="Those that share words with TEXT, closest first.")
@click.option(
    "-k", "--limit", type=click.IntRange(1), metavar="N", help="At most N.  [default: all]"
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per candidate.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def command(
    *,
    folder: str,
    top: bool,
    recent: bool,
    similar: str | None,
    limit: int | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """List the candidates of the campaign in DIR, ours or Kapso's."""
    if top + recent + (similar is not None) > 1:
        raise click.UsageError("give only one of --top, --recent and --similar")
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    campaign = read_campaign(folder)
    count = limit or len(campaign.nodes)
    if similar is not None:
        nodes = history.similar(campaign, similar, count)
    else:
        nodes = (history.top if top else history.recent)(campaign, count)
    if as_json:
        for node in nodes:
            say_json(as_record(campaign, node))
    elif as_csv:
        _say_csv(campaign, nodes)
    else:
        _say_table(campaign, nodes)


def as_record(campaign: Campaign, node: Node) -> dict[str, Any]:
    fields = _FIELDS | COST_FIELDS if campaign.policy.enabled else _FIELDS
    if campaign.nodes[0].is_baseline:
        fields = fields | {"is_baseline", "proof"}
    return {"node_id": node.node_id, "outcome": outcome(node), **node.model_dump(include=fields)}


def short_outcome(node: Node) -> str:
    """Where a node stands, for a table's cell, with the limit that refused it."""
    return _SHORT_REASONS[node.cost_refusal.reason] if node.cost_refusal else shown_outcome(node)


def _amounts(node: Node) -> list[float | None]:
    return [cost.amount if cost else None for cost in (node.estimated_cost, node.measured_cost)]


def _say_csv(campaign: Campaign, nodes: Sequence[Node]) -> None:
    costs = ["estimated", "measured", "unit", "refusal"] if campaign.policy.enabled else []

    def row(node: Node) -> list[object]:
        refusal = node.cost_refusal and node.cost_refusal.reason
        cost = [*_amounts(node), campaign.policy.unit, refusal] if costs else []
        start = [node.node_id, node.branch_name, outcome(node), node.score]
        return [*start, *cost, node.solution, node.feedback]

    header = ["node_id", "branch_name", "outcome", "score", *costs, "solution", "feedback"]
    say_csv(header, map(row, nodes))


def _say_table(campaign: Campaign, nodes: Sequence[Node]) -> None:
    costs = ["estimated", "measured", "unit"] if campaign.policy.enabled else []

    def row(node: Node) -> list[str]:
        cost = [*map(figure, _amounts(node)), campaign.policy.unit] if costs else []
        return [
            str(node.node_id),
            node.branch_name,
            figure(node.score),
            *cost,
            short_outcome(node),
        ]

    if nodes:
        header = ["node", "branch", "score", *costs, "outcome"]
        say_table(header, map(row, nodes), numbers=("node", "score", "estimated", "measured"))
    else:
        say("No candidates found.")
    if budget := PlatformBudget.of(campaign):
        say(one_line(f"Platform cost: {describe_spend(budget)}"))
