"""The estimate of a ref that dbt has open: from its plans alone, or from its history as well."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kapso_cost.contract.errors import NothingToPriceError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.estimators.dbt.forecast import Forecast, Planned, Time, monthly, renamed
from kapso_cost.estimators.dbt.history import History
from kapso_cost.estimators.dbt.node_run import TEMPORARY
from kapso_cost.estimators.dbt.options import DbtOptions
from kapso_cost.estimators.dbt.project import Project
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.dbt.rehearsal import Rehearsal
from kapso_cost.estimators.dbt.run_results import files_in
from kapso_cost.estimators.dbt.runners import Runner
from kapso_cost.estimators.sql.planning.items import (
    Item,
    amount_of,
    estimate_of,
    price_items,
    require_prices,
    total,
)
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.warehouses.duckdb.engine import DuckDB
from kapso_cost.worktree import export

_REMEDY = "To price the rest, leave nodes out with exclude=[...], which takes dbt's selectors."
_UNSEEN = "Its SQL changed in a way that this engine's plans may not show; `verify` measures it."


class Pricer:
    """Prices the refs that `refs` has open. Make it before anything else uses `refs.queries`.

    `unit` is the estimate's. `per_second` is what a second of the warehouse's time costs in it, or
    of a slot's on BigQuery, and None if the unit is not one of time.
    """

    def __init__(self, dbt: DbtOptions, refs: DbtRefs) -> None:
        self._dbt, self._refs = dbt, refs
        self._session = refs.queries.rewriter.session
        if isinstance(self._session.warehouse, DuckDB) and not dbt.engine:
            self._give_warehouse(weighted=dbt.weighted or dbt.history is not None)
        has_slots = self._session.traits.is_the_bill
        self._history = (
            None
            if dbt.history is None
            else History(
                _find(dbt, refs._root), in_slots=has_slots and dbt.cost_per_hour is not None
            )
        )
        self.unit, self.per_second = self._session.warehouse.unit, None
        self._forecast = None
        if self._history and (dbt.cost_per_hour is not None or not has_slots):
            self.unit = _unit_of_time(dbt)
            self.per_second = 1.0 if dbt.cost_per_hour is None else dbt.cost_per_hour / 3600
            self._forecast = Forecast(
                self._history, refs.built.project, dbt.full_refresh, self._as_built
            )
        self._limit_queries()

    def per_figure(self) -> float:
        """What one of the engine's own figure costs in `unit`. With history, the project's median.

        From then on, `amount_of` and `figure_of` convert at that rate too. The first call plans a
        few nodes at `built_from`, so make it while no node is being rehearsed.
        """
        if self._forecast and self.per_second is not None:
            rate = self._forecast.rate() * self.per_second * self._session.traits.per
            self._give_warehouse(rate=rate, unit=self.unit)
        return amount_of(self._session, 1)

    def estimate(self, runner: Runner) -> CostEstimate:
        """Raises `CannotPriceError`, with every node that has no price."""
        dbt, refs, project = self._dbt, self._refs, runner.project
        if not project.selected:
            chosen = f"select={dbt.select!r}, exclude={dbt.exclude!r}"
            raise NothingToPriceError(f"no model matches {chosen}")
        measured = self._forecast.measured if self._forecast else {}
        rehearsal = Rehearsal(runner, refs.built, refs.queries, bool(dbt.vars))
        items = self._priced(rehearsal, measured)
        plans = _plans(rehearsal, items)
        old_keys = self._old_keys(project, plans)
        if self._forecast:
            times = self._forecast.times(project, items, plans, old_keys)
            priced = self._by_history(rehearsal, items, times)
        else:
            priced = self._by_plans(project, items)
        labels, names = project.labels, priced.metadata["breakdown"]
        paths = {labels[key]: node.path for key, node in project.nodes.items() if node.path}
        causes = {labels[key]: [labels[c] for c in own] for key, own in rehearsal.causes.items()}
        metadata = priced.metadata | {
            "causes": {name: causes[name] for name in names if name in causes},
            "dbt_version": project.dbt_version,
            "spent_on_pricing": refs.queries.spent,
            "paths": {n: paths[n] for n in names if n in paths},
        }
        if self._history:
            amounts = {key: names[labels[key]] for key in items}
            metadata |= self._over_time(self._history, project, amounts, old_keys)
        return CostEstimate(priced.amount, priced.unit, priced.basis, metadata)

    def _priced(self, rehearsal: Rehearsal, measured: Collection[str]) -> dict[str, Item]:
        """By key, parents first, each with its plan's figure. Raises if any has a problem."""
        items = rehearsal.items(measured)
        items = price_items(self._refs.queries.rewriter, items, counts_writing=True)
        project = rehearsal.project
        named = {project.labels[key]: item for key, item in items.items()}
        require_prices(named, "nodes", _REMEDY, _failed_above(project, rehearsal.keys, items))
        return {key: _without_temporary_names(items[key]) for key in items}

    def _by_plans(self, project: Project, items: Mapping[str, Item]) -> CostEstimate:
        named = dict(sorted((project.labels[key], item) for key, item in items.items()))
        priced = estimate_of(self._refs.queries.rewriter, named, self._notes(project))
        basis = f"dbt {self._dbt.command}, by {priced.basis}"
        if not self._history:
            basis += ": the planner's guess, with no history of real runs"
        metadata = priced.metadata | {"confidence": dict.fromkeys(named, "planned")}
        return CostEstimate(priced.amount, priced.unit, basis, metadata)

    def _by_history(
        self, rehearsal: Rehearsal, items: Mapping[str, Item], times: Mapping[str, Time]
    ) -> CostEstimate:
        project, traits, per_second = rehearsal.project, self._session.traits, self.per_second or 0
        unseen = _unseen(rehearsal.causes, times, sees_joins=traits.estimates_rows)
        keys = {project.labels[key]: key for key in sorted(items, key=project.labels.__getitem__)}
        breakdown = {name: _rounded(times[key].seconds * per_second) for name, key in keys.items()}
        notes = [
            f"{name}: {note}"
            for name, key in keys.items()
            for note in [_UNSEEN] * (key in unseen) + items[key].notes
        ]
        metadata = {
            "breakdown": breakdown,
            "confidence": {name: times[key].confidence for name, key in keys.items()},
            "notes": [*self._notes(project), *notes],
        }
        basis = f"dbt {self._dbt.command}, by real runs, with changes scaled by their plans"
        return CostEstimate(total(breakdown.values()), self.unit, basis, metadata)

    def _over_time(
        self,
        history: History,
        project: Project,
        amounts: Mapping[str, float],
        old_keys: Mapping[str, str],
    ) -> dict[str, dict[str, float]]:
        """The metadata that only several runs can give."""
        tables = {"trend": self._forecast.trends(amounts)} if self._forecast else {}
        if history.has_a_week:
            tables["runs_a_month"], tables["monthly"] = monthly(
                history, project, amounts, old_keys, self._dbt.full_refresh, self.per_second
            )
        return {
            title: {project.labels[key]: _rounded(value) for key, value in table.items()}
            for title, table in tables.items()
        }

    def _as_built(self, keys: Collection[str]) -> dict[str, Planned]:
        """The plans of these nodes at `built_from`. One that has none is left out."""
        if not keys:
            return {}
        queries = self._refs.queries
        rehearsal = Rehearsal(None, self._refs.built, queries, bool(self._dbt.vars), only=keys)
        items = price_items(queries.rewriter, rehearsal.items(), counts_writing=True)
        return _plans(rehearsal, items)

    def _old_keys(self, project: Project, plans: Mapping[str, Planned]) -> dict[str, str]:
        """For each renamed node, the key under which the history has it."""
        built, history = self._refs.built.project.nodes, self._history or ()
        new = {key: plan for key, plan in plans.items() if key not in built}
        gone = [key for key in built if key in history and key not in project.nodes]
        return renamed(new, self._as_built(gone)) if new else {}

    def _limit_queries(self) -> None:
        """`query_limit` is in the estimate's unit, so no query over data runs before the rate."""
        refs, limit = self._refs, self._dbt.query_limit
        refs.queries = Queries(Rewriter(self._session), None)
        if self._forecast and limit is not None and not self._forecast.rates:
            limit = None
        if limit is not None:
            self.per_figure()
            refs.queries = Queries(refs.queries.rewriter, limit)

    def _give_warehouse(self, **settings: Any) -> None:
        self._session.warehouse = replace(self._session.warehouse, **settings)
        self._session.traits = self._session.warehouse.traits

    def _notes(self, project: Project) -> list[str]:
        names = sorted(project.labels[key] for key in project.excluded if key in project.nodes)
        notes = []
        if self._dbt.exclude:
            notes.append(f"Excluded, and not priced: {', '.join(names) or 'no node matches'}.")
        if problem := self._refs.built.problem:
            why = f"built_from={self._dbt.built_from!r} does not parse"
            notes.append(f"Every model counts as changed, since {why}: {problem}")
        return notes


def _find(dbt: DbtOptions, root: Path) -> Path:
    """The history, in a working copy of the caller's. A candidate must not bring its own."""
    copies = [each for each in export.working_copies(root) if each.resolve() != root] or [root]
    places = [copy / Path(dbt.history or "").expanduser() for copy in copies]
    return next((place for place in places if place.exists() or files_in(place)), places[0])


def _plans(rehearsal: Rehearsal, items: Mapping[str, Item]) -> dict[str, Planned]:
    codes = rehearsal.code.items()
    return {key: Planned(items[key].figure, code) for key, code in codes if not items[key].problem}


def _unit_of_time(dbt: DbtOptions) -> str:
    if dbt.cost_per_hour is None and dbt.unit not in (None, "seconds"):
        raise ValueError(
            f"with history, the unit is 'seconds'; for {dbt.unit!r}, give cost_per_hour too"
        )
    return dbt.unit or "seconds"


def _failed_above(
    project: Project, parents_first: Collection[str], items: Mapping[str, Item]
) -> dict[str, str]:
    """For each node that fails below another that does, the topmost. Both are by label."""
    top: dict[str, str] = {}
    for key in parents_first:
        above = next((top[parent] for parent in project.nodes[key].parents if parent in top), "")
        if key in items and items[key].problem:
            top[key] = above or key
        elif above and (key not in items or project.nodes[key].sends_nothing):
            top[key] = above
    return {project.labels[key]: project.labels[top[key]] for key in top if top[key] != key}


def _unseen(
    causes: Mapping[str, Collection[str]], times: Mapping[str, Time], sees_joins: bool
) -> set[str]:
    """The edited nodes that moved no plan, or all of them if plans show only what is scanned."""
    reached = [(times[key], cause) for key in times for cause in causes.get(key, ())]
    edited = {cause for time, cause in reached if time.now}
    return edited - {cause for time, cause in reached if sees_joins and time.now != time.before}


def _rounded(amount: float) -> float:
    return float(f"{amount:.6g}")


def _without_temporary_names(item: Item) -> Item:
    """They end in the time of day. The size of a node's own temporary table needs no note."""
    kept = (n for n in item.notes if not (TEMPORARY.search(n) and "at its estimated size" in n))
    return replace(item, notes=list(dict.fromkeys(TEMPORARY.sub("__dbt_tmp", n) for n in kept)))
