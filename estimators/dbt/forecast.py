"""Each node's time at a ref, from its history and its plans. It knows no engine.

A key is one of dbt's unique ids, and a figure is the engine's own.
"""

import functools
import re
import statistics
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from kapso_cost.estimators.dbt import scaling
from kapso_cost.estimators.dbt.history import History
from kapso_cost.estimators.dbt.project import DbtNode, Project

_ALWAYS_WHOLE = ("table", "view", "test", "snapshot", "seed")  # a full refresh costs them the same
_ALIKE = 0.8  # of their words, which a renamed node shares with its old self


@dataclass(frozen=True)
class Planned:
    figure: float
    code: str


@dataclass(frozen=True)
class Time:
    seconds: float
    confidence: Literal["measured", "scaled", "planned"]
    before: float = 0  # the figure of its plan at `built_from`
    now: float = 0


class Forecast:
    """`as_built` plans nodes at `built_from`, and leaves out those that have no plan."""

    def __init__(
        self,
        history: History,
        built: Project,
        full_refresh: bool,
        as_built: Callable[[Collection[str]], Mapping[str, Planned]],
    ) -> None:
        self._history, self._built, self._as_built = history, built, as_built
        self._modes = {key: _mode(node, full_refresh) for key, node in built.nodes.items()}
        took = {key: history.seconds(key, mode) for key, mode in self._modes.items()}
        self.measured = {key: seconds for key, seconds in took.items() if seconds is not None}
        views = {key for key in self.measured if _is_view(built.nodes[key])}
        self._working = {
            key: seconds
            for key, seconds in self.measured.items()
            if key not in views and built.nodes[key].kind in ("model", "snapshot", "test")
        }
        self._fixed = scaling.fixed_time(
            [self.measured[key] for key in views], list(self._working.values())
        )

    def times(
        self,
        project: Project,
        keys: Collection[str],
        plans: Mapping[str, Planned],
        old_keys: Mapping[str, str],
    ) -> dict[str, Time]:
        """`plans` has the nodes that the change reaches, and those that were never measured."""
        before = self._as_built(self.measured.keys() & {old_keys.get(key, key) for key in plans})

        def time_of(key: str) -> Time:
            if key not in plans:
                took = 0.0 if project.nodes[key].sends_nothing else self.measured[key]
                return Time(took, "measured")
            now, old = plans[key].figure, old_keys.get(key, key)
            if old not in before:
                return Time(self._fixed + (now and now * self.rate()), "planned", now=now)
            was = before[old].figure
            seconds = scaling.scaled(self.measured[old], self._fixed, was, now, self.rate)
            return Time(seconds, "scaled" if was or now else "measured", was, now)

        return {key: time_of(key) for key in keys}

    def rate(self) -> float:
        """The project's median seconds for one of the engine's figure."""
        if not self.rates:
            raise ValueError(
                "a node that never ran is priced at the rate of those that did, but no table or "
                "test at built_from has both a plan and a run in the history; add such a run"
            )
        return statistics.median(self.rates)

    @functools.cached_property
    def rates(self) -> list[float]:
        """Those of a sample of the nodes."""
        variable = {key: scaling.variable_time(t, self._fixed) for key, t in self._working.items()}
        plans = self._as_built(scaling.sample(variable))
        return [variable[key] / plan.figure for key, plan in plans.items() if plan.figure]

    def trends(self, keys: Collection[str]) -> dict[str, float]:
        found = {k: self._history.trend(k, self._modes[k]) for k in keys if k in self.measured}
        return {key: trend for key, trend in found.items() if trend is not None}


def monthly(
    history: History,
    project: Project,
    amounts: Mapping[str, float],
    old_keys: Mapping[str, str],
    full_refresh: bool,
    per_second: float | None,
) -> tuple[dict[str, float], dict[str, float]]:
    """Each node's runs in 30 days, and their cost. `amounts` are for one run.

    A node that has never run will do so as often as its busiest parent, or else the median node.
    """
    runs = {
        key: history.runs_a_month(old, False) + history.runs_a_month(old, True)
        for key in project.nodes
        if (old := old_keys.get(key, key)) in history
    }
    usual = statistics.median(runs.values() or [0])
    for key in project.lineage(amounts):
        if key not in runs:
            parents = project.nodes[key].parents
            runs[key] = max((runs[parent] for parent in parents if parent in runs), default=usual)
    costs = {key: amount * runs[key] for key, amount in amounts.items()}
    for key, amount in amounts.items():
        old, is_apart = old_keys.get(key, key), _mode(project.nodes[key], full_refresh) is not None
        if is_apart and per_second and (other := history.seconds(old, not full_refresh)):
            more = other * per_second - amount
            costs[key] = max(costs[key] + more * history.runs_a_month(old, not full_refresh), 0)
    return {key: runs[key] for key in amounts}, costs


def _mode(node: DbtNode, full_refresh: bool) -> bool | None:
    """Which of a node's runs count: full refreshes, the others, or with None both."""
    return None if node.materialized in _ALWAYS_WHOLE else full_refresh


def _is_view(node: DbtNode) -> bool:
    return node.kind == "model" and node.materialized == "view"


def renamed(new: Mapping[str, Planned], gone: Mapping[str, Planned]) -> dict[str, str]:
    """For a new node, the removed one that had nearly its SQL."""
    words = {key: set(re.findall(r"\w+", plan.code)) for key, plan in {**new, **gone}.items()}

    def likeness(key: str, other: str) -> float:
        return len(words[key] & words[other]) / max(len(words[key] | words[other]), 1)

    nearest = {key: max(gone, key=functools.partial(likeness, key)) for key in new if gone}
    return {key: old for key, old in nearest.items() if likeness(key, old) >= _ALIKE}
