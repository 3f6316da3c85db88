"""A campaign's result: its winner, and how that compares with the baseline."""

from dataclasses import dataclass

from kapso_cost.admission.rules import EXACT, as_float, charge
from kapso_cost.campaign.model.campaign import Campaign, Node, refusals
from kapso_cost.campaign.store.checkpoint import Checkpoint
from kapso_cost.campaign.views import proof_scores
from kapso_cost.campaign.views.calibration import raw_amount, raw_items
from kapso_cost.campaign.views.history import top
from kapso_cost.campaign.views.wording import outcome
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.proof import Proof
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


@dataclass(frozen=True)
class Saving:
    """The baseline's cost and a candidate's: both measured, or else both estimated."""

    before: float
    after: float
    is_measured: bool
    unit: str | None = None  # if it is not the campaign's

    @property
    def amount(self) -> float:
        return _difference(self.before, self.after)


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


def saving_of(checkpoint: Checkpoint, node: Node) -> Saving | None:
    """What a valid candidate saves in one run, against the baseline."""
    if not (setup := checkpoint.setup):  # Kapso records no baseline
        return None
    campaign = checkpoint.campaign
    baseline = _baseline(campaign, setup.baseline_commit)
    is_valid = outcome(node) in ("ok", "unscored")
    if not (campaign.policy.enabled and is_valid) or node.commit == setup.baseline_commit:
        return None
    if node.proof and (whole := proof_scores.measured_baseline(campaign.nodes)):
        total = proof_scores.whole_cost(node.proof, whole)
        after = float(f"{total * (1 - proof_scores.share_saved(node.proof, whole)):.12g}")
        unit = "seconds" if node.proof.saving_of == "seconds" else None
        return Saving(total, after, is_measured=True, unit=unit)
    before = baseline.measured_cost if baseline and baseline.ending == "completed" else None
    if before and node.measured_cost:
        return Saving(before.amount, node.measured_cost.amount, is_measured=True)
    estimate = (baseline.estimated_cost if baseline else None) or setup.baseline_estimate
    if estimate and node.estimated_cost:  # calibration may have scaled the two differently
        return Saving(raw_amount(estimate), raw_amount(node.estimated_cost), is_measured=False)
    return None


def monthly_saving_of(checkpoint: Checkpoint, node: Node) -> Saving | None:
    """`saving_of` for 30 days, if the baseline's estimate says what a month costs.

    This is a forecast, so it is never marked as measured.
    """
    if not (checkpoint.setup and (run := saving_of(checkpoint, node))):
        return None
    baseline = _baseline(checkpoint.campaign, checkpoint.setup.baseline_commit)
    own = baseline.estimated_cost if baseline else None
    monthly = raw_items(own, "monthly") or raw_items(checkpoint.setup.baseline_estimate, "monthly")
    if not monthly:
        return None
    before = sum(monthly.values())
    if node.proof:
        after = before - _saved_in_a_month(node.proof, monthly, node.estimated_cost)
    elif run.is_measured and run.before:
        after = before * run.after / run.before
    elif not run.is_measured and (theirs := raw_items(node.estimated_cost, "monthly")):
        after = sum(theirs.values())
    else:
        return None
    return Saving(float(f"{before:.12g}"), float(f"{after:.12g}"), is_measured=False)


def _saved_in_a_month(proof: Proof, monthly: dict[str, float], own: CostEstimate | None) -> float:
    """Each reached item's monthly cost, times the share of its time that is saved.

    A new item is charged for its time at the average rate of the others.
    """
    kept = raw_items(own, "breakdown")
    saved = reached = base_seconds = new_seconds = 0.0
    for item in proof.items:
        if not item.base_seconds:
            new_seconds += item.seconds or 0
        elif item.seconds is not None or item.name not in kept:  # else it was not timed
            cost = monthly.get(item.name, 0)
            saved += cost * (1 - (item.seconds or 0) / item.base_seconds)
            reached, base_seconds = reached + cost, base_seconds + item.base_seconds
    return saved - (new_seconds * reached / base_seconds if base_seconds else 0)


def cheaper_tie(campaign: Campaign) -> Node | None:
    """A cheaper candidate with the same score as the best, which can exist at weight 0."""
    if not (campaign.policy.enabled and (best := campaign.best)):
        return None
    ties = [node for node in top(campaign) if node.score == best.score]
    if best.proof:  # its cost is that of verifying, and not of running
        return None
    cheapest = min(ties, key=lambda node: charge(campaign.policy, node))
    return None if cheapest is best else cheapest


def lineage(campaign: Campaign, node: Node) -> list[Node]:
    """A node's ancestors, oldest first, and then itself."""
    by_id, line = {each.node_id: each for each in campaign.nodes}, [node]
    while (parent := line[-1].parent_node_id) is not None:
        line.append(by_id[parent])
    return line[::-1]


def _baseline(campaign: Campaign, commit: str | None) -> Node | None:
    """The baseline's last scored node, else its last node. A duplicate yields its original."""
    turns = [
        node if node.duplicate_of is None else campaign.nodes[node.duplicate_of]
        for node in campaign.nodes
        if node.commit == commit
    ]
    return max(reversed(turns), key=lambda node: node.score is not None, default=None)


def _difference(new: float, old: float) -> float:
    change = EXACT.subtract(exact(new), exact(old))
    return as_float(change) if change >= 0 else -as_float(-change)
