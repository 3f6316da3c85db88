"""The statements that `dbt run` would send, followed on the overlay.

Models are taken parents first. One is fresh if the warehouse holds it as the candidate would
build it, and is then read as it is.
"""

from dataclasses import dataclass, field, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.dbt.project import Project
from kapso_cost.estimators.dbt.warehouse import Holdings
from kapso_cost.estimators.sql.creates import Create
from kapso_cost.estimators.sql.overlay import Overlay, Table
from kapso_cost.estimators.sql.pricing import Item
from kapso_cost.estimators.sql.script import Script
from kapso_cost.estimators.sql.tokens import compose


@dataclass
class Run:
    project: Project
    selected: frozenset[str]
    warehouse: Holdings
    next_runs: frozenset[str]
    has_vars: bool  # the caller's, which need not be those that the stored views were made with
    overlay: Overlay
    _changed: set[str] = field(default_factory=set)

    def items(self) -> dict[str, Item]:
        """For each model that is selected, and each of the project's hooks that does work."""
        items, old = {}, Script(Overlay(self.overlay.session))
        hooks = self.project.hooks
        for key in [
            *hooks("on-run-start"),
            *self.project.lineage(self.selected),
            *hooks("on-run-end"),
        ]:
            script, problem = Script(self.overlay), ""
            try:
                if key.startswith("model."):
                    self._model(key, script, old)
                else:
                    script.follow(self.project.code[key].query)
            except CannotPriceError as error:
                problem = error.message
            if key in self.selected or problem or (script.work and not key.startswith("model.")):
                items[self.project.label(key)] = Item(script.work, script.notes, problem=problem)
        return dict(sorted(items.items()))

    def _model(self, key: str, script: Script, old: Script) -> None:
        node, code, traits = self.project.nodes[key], self.project.code[key], script.traits
        if not self._is_fresh(key):
            self._changed.add(key)
        if not (node.is_view or node.is_table) and (key in self.selected or key in self._changed):
            raise CannotPriceError(
                f"the work of its materialization, {node.materialized}, is not known"
            )
        is_run, table = key in self.selected and not node.is_ephemeral, node.name(traits)
        script.follow(code.before if is_run else "")
        if key in self.next_runs:
            script.charge(code.statement(traits), stores_rows=True)
            self._merge(key, script)
        else:
            script.create(_create(self.project, key, script), must_parse=False)
        if key in self.warehouse.built.code and node.is_ephemeral:
            old.create(_create(self.warehouse.built, key, old), must_parse=False)
        if is_run and traits.checks_constraints and node.is_table and key not in self.next_runs:
            for index in node.indexes or ():
                script.follow(f"CREATE INDEX ON {node.relation} ({', '.join(index['columns'])})")
        name = script.resolve(table)
        entry = self.overlay.now.get(name)
        if key not in self._changed and not node.is_ephemeral:
            self.overlay.put(name, None)
        elif isinstance(entry, Table) and key in self.warehouse.built.code:
            old.create(_create(self.warehouse.built, key, old), must_parse=False)
            was = old.overlay.now.get(name)
            old.overlay.put(name, None)
            self.overlay.put(name, replace(entry, was=was if isinstance(was, Table) else None))
        script.follow(code.after if is_run else "")

    def _merge(self, key: str, script: Script) -> None:
        node = self.project.nodes[key]
        strategy = node.incremental_strategy
        if strategy == "microbatch":
            script.notes.append("It is priced as one batch of all its input: an upper bound.")
        is_keyed = node.unique_key and strategy != "append"
        if is_keyed or strategy in ("insert_overwrite", "microbatch"):
            script.charge(compose("SELECT * FROM {}", node.name(script.traits)))
            script.notes.append("Its merge is counted as one read of its whole table.")

    def _is_fresh(self, key: str) -> bool:
        node, built = self.project.nodes[key], self.warehouse.built
        traits = self.overlay.session.traits
        is_there = key in self.warehouse.stored or node.is_ephemeral
        if not is_there or key not in built.code or self._changed.intersection(node.parents):
            return False
        if self.has_vars and node.materialized == "view":
            return False
        old = built.nodes[key]
        return (node.is_view, node.layout) == (old.is_view, old.layout) and (
            self.project.code[key].essence(traits) == built.code[key].essence(traits)
        )


def _create(project: Project, key: str, script: Script) -> Create:
    node, query = project.nodes[key], project.code[key].statement(script.traits)
    kind = "view" if node.is_view else "table"
    return Create(node.name(script.traits), query, kind, node.is_table, node.is_ephemeral)
