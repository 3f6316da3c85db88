"""The nodes of a dbt project that a change reaches, as two `ProjectAtRef`s."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.dbt.estimator import Dbt
from kapso_cost.estimators.dbt.refreshes import Refreshed, refresh_both
from kapso_cost.estimators.sql.overlay import Changed, Table, View, history
from kapso_cost.estimators.sql.tokens import Sql, lex
from kapso_cost.estimators.values import Name
from kapso_cost.estimators.verifying.chance import doubts_about
from kapso_cost.estimators.verifying.lineage import DefiningRewriter
from kapso_cost.estimators.verifying.project import (
    Effect,
    ItemAtRef,
    ProjectAtRef,
    Sides,
    noting_others,
    result_of,
)
from kapso_cost.estimators.verifying.templates import TEMPLATES, changed_branches, data_readers

_BRINGS_ROWS_TOGETHER = re.compile(
    r"FROM|JOIN|OVER|WINDOW|GROUP|QUALIFY|LIMIT|UNION|INTERSECT|EXCEPT"
)


@contextlib.contextmanager
def read_models(
    dbt: Dbt, base: Path | None, root: Path, cap: float | None, changed: Sequence[str]
) -> Iterator[Sides]:
    require_extra("dbt", "dbt.cli", "sqlglot")
    if dbt.query_limit is not None and cap is not None:
        dbt = replace(dbt, query_limit=min(dbt.query_limit, cap))
    with refresh_both(dbt, base, root) as found:
        definitions = DefiningRewriter(found.queries.rewriter.session)
        base_nodes, nodes = dict(found.base), dict(found.head)
        for label in base_nodes.keys() & nodes.keys():
            if {base_nodes[label].materialized, nodes[label].materialized} == {"table", "view"}:
                base_nodes[label] = replace(base_nodes[label], layout=nodes[label].layout)
        ours = _project(nodes, found.lost_history, found.unselected)
        seeds = {
            label for label, node in (base_nodes | nodes).items() if node.materialized == "seed"
        }
        others = [p for p in changed if not (p.endswith(TEMPLATES) or Path(p).stem in seeds)]
        unseen = data_readers(root, Path(dbt.project_dir), others)
        unseen |= changed_branches(base, root, changed) if base else {}
        ours = replace(ours, items={**ours.items, **unseen}, notes=noting_others(others))
        yield Sides(definitions, _project(base_nodes, {}), ours, found.queries.spent)


def _project(
    nodes: Mapping[str, Refreshed], lost_history: Mapping[str, str], unselected: Sequence[str] = ()
) -> ProjectAtRef:
    items = {label: _item(node, lost_history.get(label)) for label, node in nodes.items()}
    items |= dict.fromkeys(unselected, ItemAtRef(problem="it has changed, and is not selected"))
    doubts = {
        node.name: f"in {label}, {items[label].doubts[0]}"
        for label, node in nodes.items()
        if items[label].doubts
    }
    return ProjectAtRef(items, doubts)


def _item(node: Refreshed, lost_history: str | None) -> ItemAtRef:
    run, entry = node.run, node.moment.get(node.name)
    if run.problem:
        return ItemAtRef(problem=run.problem)
    nothing: frozenset[Name] = frozenset()
    effects = [
        Effect(node.elsewhere, what="a hook or write", touches=None if node.elsewhere else nothing),
        Effect(node.settings, what="a hook, grant, test or full_refresh", touches=nothing),
        Effect(node.later, what="its incremental logic", touches=nothing),
        Effect(node.layout, what="the way that it is built", touches=nothing),
    ]
    if any(isinstance(part, tuple) for part in node.later):  # `is_incremental()` changes its query
        shape = tuple(_shape(lex(run.code, run.script.traits)))
        effects.append(Effect(shape, what="what its incremental runs read", touches=nothing))
    if not node.name:
        return ItemAtRef(effects=effects)
    if not isinstance(entry, Table | View):
        return ItemAtRef(problem="its materialization leaves no relation that we can follow")
    states = history(entry.contents) if isinstance(entry, Table) else ()
    if any(isinstance(state, Changed) and not state.is_exact for state in states):
        effects.append(Effect(tuple(run.wording()), what="a write to its table"))
    effects.append(
        Effect(node.name, what=f"building {node.name[-1]}", touches=frozenset([node.name]))
    )
    doubts = [note for answered in run.answered for note in answered.notes]
    doubts += [doubt for each in run.script.statements for doubt in doubts_about(*each, run.script)]
    if lost_history:
        doubts.append(
            f"it rests on the history in {lost_history}, which the change reaches too; "
            "verify the two changes apart"
        )
    return ItemAtRef({node.name: result_of(node.name, node.moment)}, effects, doubts)


def _shape(sql: Sql) -> Iterator[str]:
    """The clauses of a query that read, join, group or window rows.

    Two queries can agree on all the rows, and not on the few that an incremental run reads, as
    where a window takes the place of a subquery.
    """
    is_kept = [False]  # for each open bracket
    for token in sql:
        if token.word == "(":
            is_kept.append(is_kept[-1])
        elif token.word == ")" and len(is_kept) > 1:
            is_kept.pop()
        elif _BRINGS_ROWS_TOGETHER.fullmatch(token.word):
            is_kept[-1] = True
        elif token.word in ("SELECT", "WHERE"):
            is_kept[-1] = False
        if is_kept[-1]:
            yield token.text.lower()
