"""What a campaign came to: its winner, against its baseline."""

from dataclasses import dataclass

from kapso_cost.admission.rules import EXACT, as_float
from kapso_cost.campaign.model.campaign import Campaign, Node, refusals
from kapso_cost.contract.values import exact


@dataclass(frozen=True, kw_only=True)
class Result:
    """The winner and the baseline. A change is the winner's figure less the baseline's."""

    best: Node | None
    baseline: Node | None  # the node that had the baseline's commit, if any did
    baseline_commit: str | None  # Kapso records none
    score_change: float | None
    cost_change: float | None
    refused: int
    refused_estimate: float


def result_of(campaign: Campaign, baseline_commit: str | None) -> Result:
    best, baseline = campaign.best, _baseline(campaign, baseline_commit)
    score_change = cost_change = None
    if best and baseline and best.score is not None and baseline.score is not None:
        score_change = _difference(best.score, baseline.score)
        if campaign.policy.enabled and best.cost and baseline.cost:
            cost_change = _difference(best.cost.amount, baseline.cost.amount)
    estimates = [node.cost.amount for node in refusals(campaign.nodes) if node.cost]
    return Result(
        best=best,
        baseline=baseline,
        baseline_commit=baseline_commit,
        score_change=score_change,
        cost_change=cost_change,
        refused=len(estimates),
        refused_estimate=as_float(sum(map(exact, estimates), exact(0))),
    )


def lineage(campaign: Campaign, node: Node) -> list[Node]:
    """A node's ancestors, oldest first, and then itself."""
    by_id, line = {each.node_id: each for each in campaign.nodes}, [node]
    while (parent := line[-1].parent_node_id) is not None:
        line.append(by_id[parent])
    return line[::-1]


def _baseline(campaign: Campaign, commit: str | None) -> Node | None:
    """The baseline's last scored node, else its last. A duplicate stands for its original."""
    turns = [
        node if node.duplicate_of is None else campaign.nodes[node.duplicate_of]
        for node in campaign.nodes
        if node.commit == commit
    ]
    return max(reversed(turns), key=lambda node: node.score is not None, default=None)


def _difference(new: float, old: float) -> float:
    change = EXACT.subtract(exact(new), exact(old))
    return as_float(change) if change >= 0 else -as_float(-change)
