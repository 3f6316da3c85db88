"""What a report says, on a terminal and on a page alike."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.model.campaign import Campaign, Node, time_building
from kapso_cost.campaign.model.state import PlatformBudget
from kapso_cost.campaign.store.checkpoint import Checkpoint, RaisedLimit
from kapso_cost.campaign.views import analysis, history
from kapso_cost.campaign.views.calibration import has_learned, is_calibrated
from kapso_cost.campaign.views.result import Result
from kapso_cost.campaign.views.wording import count_candidates, describe_spend, duration
from kapso_cost.cli.headline import file_lines, headline
from kapso_cost.cli.history import short_outcome
from kapso_cost.cli.report.answer import answer, describe, search_cost
from kapso_cost.compare import Proof, cells, proofs
from kapso_cost.compare.figures import figure, plain_unit, rounded
from kapso_cost.contract.text import count

NUMBERS = ("node", "score", "cost", "estimated", "measured", "ratio", "building", "rows", "base")
LISTED = 20
_MOST_CANDIDATES = 100


@dataclass(frozen=True)
class ReportData:
    checkpoint: Checkpoint
    result: Result
    files: Mapping[str, str]  # the files that the best candidate changes
    diff: Sequence[str]  # the first lines of the best's diff
    other: Campaign | None  # the campaign as replayed under another policy

    @property
    def raised_limits(self) -> Sequence[RaisedLimit]:
        return self.checkpoint.setup.raised_limits if self.checkpoint.setup else ()


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    paragraphs: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    facts: Sequence[tuple[str, str]] = ()  # labelled, and shown first
    listings: Sequence[Sequence[str]] = ()  # blocks of lines to show as they are


def sections(report: ReportData) -> list[Section]:
    campaign = report.checkpoint.campaign
    parts = [_result(report), *_change(report), _overview(report), _candidates(campaign)]
    if not campaign.policy.enabled:
        return [*parts, _ranking(campaign)]
    if not (report.checkpoint.setup and report.checkpoint.setup.verify):
        parts += [_accuracy(campaign), _front(campaign)]
    elif report.result.best and report.result.best.proof:
        parts.insert(1 + bool(report.files), _proof(report.result.best.proof))
    return [*parts, _what_if(campaign, report.other)] if report.other else parts


def _result(report: ReportData) -> Section:
    checkpoint, best = report.checkpoint, report.result.best
    facts = list(headline(checkpoint, best)) if best else []
    if checkpoint.campaign.policy.enabled:
        facts.append(("Search", search_cost(checkpoint, best)))
    return Section("answer", "Result", [*answer(checkpoint.campaign, report.result)], facts=facts)


def _change(report: ReportData) -> list[Section]:
    title = f"The change: {count(len(report.files), 'file')}"
    listings = [file_lines(report.files), report.diff]
    return [Section("change", title, [], listings=listings)] if report.files else []


def _proof(proof: Proof) -> Section:
    items = proofs.worst_first(proof)[:_MOST_CANDIDATES]
    header, rows = cells.table([proofs.row(proof, item) for item in items])
    lines = [f"{proofs.title(proof)} {proofs.summary(proof)}", *proof.notes[:LISTED]]
    return Section("proof", "Proof", [*lines, proofs.footer(proof)], header, rows)


def _candidates(campaign: Campaign) -> Section:
    costs = ["estimated", "measured"] if campaign.policy.enabled else []
    times = [] if time_building(campaign.nodes) is None else ["building"]
    best, nodes = campaign.best, history.recent(campaign, _MOST_CANDIDATES)
    lines = [] if nodes else ["None yet."]
    factor, unit = plain_unit(campaign.policy.unit)
    if any(node.is_baseline for node in campaign.nodes):
        lines.append(f"A score is the share that is saved. Costs are of verifying, in {unit}.")
    elif costs and nodes:
        lines.append(f"Costs are in {unit}.")
    if len(nodes) < len(campaign.nodes):
        lines.append(f"The best and the latest {len(nodes)}; `kapso-cost history` lists them all.")
        nodes = [best, *nodes] if best and best not in nodes else nodes

    def row(node: Node) -> list[str]:
        seconds, estimated, measured = node.build_seconds, node.estimated_cost, node.measured_cost
        cells = {
            "estimated": rounded(estimated.amount * factor) if estimated else "-",
            "measured": rounded(measured.amount * factor) if measured else "-",
            "building": "-" if seconds is None else duration(seconds),
        }
        figures = [figure(node.score), *(cells[name] for name in (*costs, *times))]
        return [*_identify(node), *figures, "best" if node is best else short_outcome(node)]

    header = ("node", "branch", "score", *costs, *times, "outcome")
    return Section("candidates", "Candidates", lines, header, list(map(row, nodes)))


def _overview(report: ReportData) -> Section:
    campaign = report.checkpoint.campaign
    direction = "higher" if campaign.maximize else "lower"
    lines = [f"Goal: {campaign.goal}"] if campaign.goal else []
    lines.append(f"{count_candidates(campaign.nodes)}; a {direction} score is better.")
    if campaign.policy.enabled:
        lines.append(f"Policy: {_limits(campaign.policy)}")
    if report.checkpoint.setup and not campaign.stopped_reason:
        lines.append("It is still running, or can be resumed.")
    for change in report.raised_limits:
        new = "no limit" if change.to is None else rounded(change.to)
        lines.append(
            f"Raised on {change.at[:10]}: {change.setting}, from {rounded(change.old)} to {new}"
        )
    return Section("overview", "Campaign", lines)


def _ranking(campaign: Campaign) -> Section:
    rows = [[*_identify(node), figure(node.score)] for node in history.top(campaign, LISTED)]
    lines = [] if rows else ["No candidate has a valid score."]
    return Section("ranking", "Best candidates", lines, ("node", "branch", "score"), rows)


def _accuracy(campaign: Campaign) -> Section:
    title = "How good is the estimator?"
    if not (found := analysis.accuracy(campaign)):
        return Section("accuracy", title, ["Unknown: no completed run reported its cost."])
    runs = len(found.misses)
    lines = [
        f"Measured over estimated, for {count(runs, 'completed run')}: "
        f"median {found.median:.3g}, worst {found.misses[0].ratio:.3g}.",
        f"The estimate covered the real cost in {found.covered} of {runs} "
        f"({found.covered / runs:.0%}).",
        f"Bias: {_bias(found.overall)}.",
    ]
    estimates = [node.estimated_cost for node in campaign.nodes if node.estimated_cost]
    if found.runs_low and not any(map(is_calibrated, estimates)):
        lines.append(
            "Limits act on estimates, and these run low. Wrap the estimator in "
            "kapso_cost.campaign.calibrated, and run with --skip-over-budget."
        )
    elif found.runs_low and runs > 1 and not any(map(has_learned, estimates)):
        lines.append(
            "These run low, and calibrated found no run to learn from. "
            "Check that its history names this campaign's folder."
        )
    rows = [
        [
            *_identify(miss.node),
            rounded(miss.estimated),
            rounded(miss.measured),
            f"{miss.ratio:.3g}",
        ]
        for miss in found.worst
    ]
    header = ("node", "branch", "estimated", "measured", "ratio")
    return Section("accuracy", title, [*lines, *["It missed most on:"] * bool(rows)], header, rows)


def _bias(ratio: float) -> str:
    if math.isinf(ratio):
        return "it estimated 0 for runs that had a cost"
    if round(ratio, 3) == 1:
        return "negligible"
    more, low = ("more", "low") if ratio > 1 else ("less", "high")
    return f"it estimates {low}, as the runs cost {abs(ratio - 1):.1%} {more} in all"


def _front(campaign: Campaign) -> Section:
    title = "Which candidates are worth their cost?"
    if not (front := analysis.pareto_front(campaign)):
        return Section("front", title, ["No candidate has a valid score."])
    rows = [
        [
            *_identify(point.node),
            figure(point.node.score),
            rounded(point.cost),
            _range(point.weights),
        ]
        for point in front
    ]
    line = "The Pareto front: no other candidate scores better than these without costing more."
    return Section(
        "front", title, [line], ("node", "branch", "score", "cost", "wins at weight"), rows
    )


def _range(weights: tuple[float, float] | None) -> str:
    if weights is None:
        return "none"
    low, high = weights
    if math.isinf(high):
        return f"{low:.4g} and up" if low else "any"
    return f"{low:.4g} to {high:.4g}"


def _what_if(campaign: Campaign, other: Campaign) -> Section:
    changed = changed_decisions(campaign, other)
    unknown = sum(bool(old.cost_refusal) and decision(new) == "run" for old, new in changed)
    best = describe(other, other.best) if other.best else "none"
    lines = [
        f"Policy: {_limits(other.policy)}",
        f"Platform cost: {_spend(other)}",
        f"Best{' known' if unknown else ''}: {best}",
    ]
    if unknown:
        lines.append(
            f"{count(unknown, 'refused candidate')} would have run. A refused candidate's score is "
            "unknown, so it might have been the best. Its cost here is its estimate."
        )
    lines.append(
        f"{count(len(changed), 'decision')} would change. This replays the same candidates in "
        "the same order; a search would have built others after a different decision."
    )
    rows = [
        [*_identify(old), decision(old), decision(new), _known_score(old)]
        for old, new in changed[:LISTED]
    ]
    lines += [f"The first {LISTED}:"] * (len(changed) > LISTED)
    header = ("node", "branch", "was", "would be", "score")
    return Section("what-if", "What would another policy have decided?", lines, header, rows)


def changed_decisions(campaign: Campaign, other: Campaign) -> list[tuple[Node, Node | None]]:
    pairs = itertools.zip_longest(campaign.nodes, other.nodes)
    return [(old, new) for old, new in pairs if decision(old) != decision(new)]


def decision(node: Node | None) -> str:
    if node is None:
        return "not reached"
    if node.cost_refusal:
        return "over budget" if node.cost_refusal.stops_campaign else "over cap"
    return "run" if node.cost else "not estimated"


def _known_score(node: Node) -> str:
    return "unknown" if node.cost_refusal else figure(node.score)


def _limits(policy: CostPolicy) -> str:
    limits = {"cap": policy.cap_per_candidate, "budget": policy.campaign_budget}
    words = [f"no {name}" if x is None else f"{name} {rounded(x)}" for name, x in limits.items()]
    return f"{', '.join(words)}, weight {figure(policy.weight)}, in {policy.unit}"


def _spend(campaign: Campaign) -> str:
    budget = PlatformBudget.of(campaign)
    return describe_spend(budget, rounded) if budget else ""


def _identify(node: Node) -> list[str]:
    return [str(node.node_id), node.branch_name]
