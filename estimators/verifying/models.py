"""The nodes of a dbt project that a change reaches, as two `Project`s."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.dbt.estimator import Dbt
from kapso_cost.estimators.dbt.refreshes import Refreshed, refresh_both
from kapso_cost.estimators.sql.overlay import Changed, Table, View, history
from kapso_cost.estimators.values import Name
from kapso_cost.estimators.verifying.chance import doubts_about
from kapso_cost.estimators.verifying.lineage import Definitions
from kapso_cost.estimators.verifying.project import Effect, Item, Project, Sides, result_of


@contextlib.contextmanager
def read_models(dbt: Dbt, base: Path | None, root: Path, cap: float | None) -> Iterator[Sides]:
    require_extra("dbt", "dbt.cli", "sqlglot")
    if dbt.query_limit is not None and cap is not None:
        dbt = replace(dbt, query_limit=min(dbt.query_limit, cap))
    with refresh_both(dbt, base, root) as found:
        definitions = Definitions(found.queries.rewriter.session)
        base_nodes, nodes = dict(found.base), dict(found.head)
        for label in base_nodes.keys() & nodes.keys():
            if {base_nodes[label].materialized, nodes[label].materialized} == {"table", "view"}:
                base_nodes[label] = replace(base_nodes[label], layout=nodes[label].layout)
        ours = _project(nodes, found.unselected)
        yield Sides(definitions, _project(base_nodes), ours, found.queries.spent)


def _project(nodes: Mapping[str, Refreshed], unselected: Sequence[str] = ()) -> Project:
    items = {label: _item(node) for label, node in nodes.items()}
    items |= dict.fromkeys(unselected, Item(problem="it has changed, and is not selected"))
    doubts = {
        node.name: f"in {label}, {items[label].doubts[0]}"
        for label, node in nodes.items()
        if items[label].doubts
    }
    return Project(items, doubts)


def _item(node: Refreshed) -> Item:
    run, entry = node.run, node.moment.get(node.name)
    if run.problem:
        return Item(problem=run.problem)
    nothing: frozenset[Name] = frozenset()
    effects = [
        Effect(node.elsewhere, what="a hook or write", touches=None if node.elsewhere else nothing),
        Effect(node.settings, what="a hook, grant or test", touches=nothing),
        Effect(node.later, what="its incremental logic", touches=nothing),
        Effect(node.layout, what="the way that it is built", touches=nothing),
    ]
    if not node.name:
        return Item(effects=effects)
    if not isinstance(entry, Table | View):
        return Item(problem="its materialization leaves no relation that we can follow")
    states = history(entry.contents) if isinstance(entry, Table) else ()
    if any(isinstance(state, Changed) and not state.is_exact for state in states):
        effects.append(Effect(tuple(run.wording()), what="a write to its table"))
    effects.append(
        Effect(node.name, what=f"building {node.name[-1]}", touches=frozenset([node.name]))
    )
    doubts = [note for answered in run.answered for note in answered.notes]
    doubts += [doubt for each in run.script.statements for doubt in doubts_about(*each, run.script)]
    return Item({node.name: result_of(node.name, node.moment)}, effects, doubts)
