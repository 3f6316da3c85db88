"""A report's plots. Candidates appear by number, so none of their text is drawn."""

import io
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kapso_cost.admission import cost_used
from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.views import analysis, history
from kapso_cost.contract.text import clip, one_line

_Point = tuple[float, float, Node]

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d9662b", "#8d99a6"
_MAX_LABELS = 12
_LABEL_PIXELS = 26
_STYLE: Any = {  # each matplotlib types these keys in its own way
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "kapso-cost",
    "text.parse_math": False,
}


def plots(section: str, campaign: Campaign, other: Campaign | None) -> Iterator[tuple[str, bytes]]:
    """The title and SVG of each of a section's plots. Empty plots are skipped."""
    drawings: dict[str, list[Callable[[Axes, Campaign], None]]] = {
        "overview": [_spend_over_time] if campaign.policy.enabled else [_scores],
        "accuracy": [_accuracy],
        "front": [_front, _weights],
        "what-if": [lambda axes, actual: _spend_compared(axes, actual, other or actual)],
    }
    for draw in drawings.get(section, []):
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
            figure = Figure(figsize=(7.4, 3.4), layout="constrained")
            draw(axes := figure.subplots(), campaign)
            if not axes.has_data():
                continue
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="outside lower center", ncols=4)
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        yield axes.get_title("left"), svg.getvalue()


def _spend_over_time(axes: Axes, campaign: Campaign) -> None:
    if not campaign.nodes:
        return
    label, moments = _moments(campaign.nodes)
    order = sorted(zip(moments, campaign.nodes, strict=True), key=lambda pair: pair[0])
    times, spend = [moment for moment, _ in order], _running(campaign, [node for _, node in order])
    axes.step([0, *times], [0, *spend], where="post", color=_BLUE, label="spent")
    if refused := [i for i, (_, node) in enumerate(order) if node.cost_refusal]:
        places = [times[i] for i in refused], [spend[i] for i in refused]
        axes.plot(*places, "x", color=_ORANGE, label="refused", clip_on=False)
    if (budget := campaign.policy.campaign_budget) is not None:
        axes.axhline(budget, color=_GREY, linestyle="--", label="budget")
    _name(axes, "Spend over time", label, _unit(campaign))
    axes.set(xlim=(0, None), ylim=(0, None))


def _spend_compared(axes: Axes, actual: Campaign, other: Campaign) -> None:
    for campaign, label, color in ((actual, "as run", _BLUE), (other, "other policy", _ORANGE)):
        if campaign.nodes:
            ids = [node.node_id for node in campaign.nodes]
            spend = _running(campaign, campaign.nodes)
            marker = "o" if len(ids) <= _MAX_LABELS else ""
            axes.step(ids, spend, where="post", marker=marker, color=color, label=label)
    _name(axes, "Spend under each policy", "node", _unit(actual))
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _scores(axes: Axes, campaign: Campaign) -> None:
    if nodes := history.top(campaign):
        axes.plot([n.node_id for n in nodes], [n.score or 0 for n in nodes], "o", color=_BLUE)
    _name(axes, "Scores", "node", "score")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _accuracy(axes: Axes, campaign: Campaign) -> None:
    if not (found := analysis.accuracy(campaign)):
        return
    points = [(miss.estimated, miss.measured, miss.node) for miss in found.misses]
    amounts = [amount for point in points for amount in point[:2]]
    is_wide = _scale(axes, amounts, "xy")
    ends = [min(amounts) if is_wide else 0, max(amounts)]
    axes.plot(ends, ends, "--", color=_GREY, label="a perfect estimate")
    _scatter(axes, points, _BLUE, "completed run")
    _number(axes, points[: _MAX_LABELS if len(points) <= _MAX_LABELS else 5])
    unit = _unit(campaign)
    _name(axes, "Measured against estimated", f"estimated {unit}", f"measured {unit}")


def _front(axes: Axes, campaign: Campaign) -> None:
    front = [(p.cost, p.node.score or 0, p.node) for p in analysis.pareto_front(campaign)]
    ids = {node.node_id for _, _, node in front}
    rest = [
        (node.cost.amount, node.score or 0, node)
        for node in history.top(campaign)
        if node.cost and node.node_id not in ids
    ]
    if front:
        _scale(axes, [cost for cost, _, _ in (*front, *rest)], "x")
        axes.step([p[0] for p in front], [p[1] for p in front], where="post", color=_BLUE, lw=1)
        _scatter(axes, rest, _GREY, "beaten")
        _scatter(axes, front, _BLUE, "Pareto front")
        _number(axes, front + rest if len(rest) <= _MAX_LABELS else front)
    _name(axes, "Score against cost", _unit(campaign), "score")


def _weights(axes: Axes, campaign: Campaign) -> None:
    ranges = {p.node.node_id: p.weights for p in analysis.pareto_front(campaign) if p.weights}
    weight = campaign.policy.weight
    marks = [mark for mark in (weight, *(low for low, _ in ranges.values())) if mark]
    if len(ranges) < 2 or not marks:
        return
    is_wide = _scale(axes, marks, "x")
    start, end = (min(marks) / 3, max(marks) * 3) if is_wide else (0, max(marks) * 1.4)
    for row, (low, high) in enumerate(ranges.values()):
        axes.barh(row, min(high, end) - max(low, start), 0.5, max(low, start), color=_BLUE)
    ticks = list(enumerate(ranges))[:: -(-len(ranges) // _MAX_LABELS)]
    axes.set_yticks([row for row, _ in ticks], [f"node {number}" for _, number in ticks])
    axes.axvline(max(weight, start), color=_ORANGE, label=f"the campaign's weight, {weight}")
    axes.set_xlim(start, end)
    _name(axes, "The winner at each weight", "weight", "")


def _scatter(axes: Axes, points: Sequence[_Point], color: str, label: str) -> None:
    if points:
        places = [point[0] for point in points], [point[1] for point in points]
        axes.plot(*places, "o", ms=6 if len(points) < 50 else 3, color=color, label=label)


def _number(axes: Axes, points: Sequence[_Point]) -> None:
    """Put each node's number by its point, unless an earlier number is in the way."""
    axes.margins(0.08, 0.12)
    axes.autoscale_view()
    taken: list[Sequence[float]] = []
    for x, y, node in points:
        pixel = axes.transData.transform((x, y)).tolist()
        if all(math.dist(pixel, other) > _LABEL_PIXELS for other in taken):
            taken.append(pixel)
            axes.annotate(
                str(node.node_id), (x, y), (0, 6), textcoords="offset points", ha="center"
            )


def _scale(axes: Axes, values: Sequence[float], which: str) -> bool:
    """Make axes logarithmic if the values span orders of magnitude, and say whether they do."""
    is_wide = min(values) > 0 and max(values) > 50 * min(values)
    if is_wide:
        axes.set(**{f"{axis}scale": "log" for axis in which})
        for axis in which:
            getattr(axes, f"{axis}axis").set_major_formatter("{x:g}")
    return is_wide


def _name(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set(title=title, xlabel=x, ylabel=y)


def _unit(campaign: Campaign) -> str:
    return clip(one_line(campaign.policy.unit), 30)


def _running(campaign: Campaign, nodes: Sequence[Node]) -> list[float]:
    return list(itertools.accumulate(cost_used(campaign.policy, [node]) for node in nodes))


def _moments(nodes: Sequence[Node]) -> tuple[str, list[float]]:
    """The x axis: when each node ended, or its position if the times are missing."""
    try:
        starts = [datetime.fromisoformat(node.started_at).timestamp() for node in nodes]
    except ValueError:
        return "candidates", [float(number + 1) for number in range(len(nodes))]
    first = min(starts)
    ends = [
        start - first + (n.duration_seconds or 0) for start, n in zip(starts, nodes, strict=True)
    ]
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if max(ends) > 3 * length:
            return unit, [end / length for end in ends]
    return "seconds", ends
