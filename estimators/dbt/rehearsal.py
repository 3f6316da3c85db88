"""dbt's run of a project, node by node, on a warehouse that another ref built.

A node has changed if it sends other statements than at `built_from`: see `_has_changed`. It is
stale if it has changed, is not stored, or is built on a stale node. A stale node stays in the
overlay, and the readers of any other get the stored relation.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from kapso_cost.estimators.dbt.node_run import NodeRun, words_of
from kapso_cost.estimators.dbt.project import DbtNode
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.dbt.runners import BuiltFrom, Runner
from kapso_cost.estimators.interface import Relation
from kapso_cost.estimators.sql.overlay.entries import Absent, Overlay, Query, Stored, Table, View
from kapso_cost.estimators.sql.overlay.state import Work
from kapso_cost.estimators.sql.planning.items import Item, total
from kapso_cost.estimators.sql.reading.routines import Routines
from kapso_cost.estimators.sql.reading.tokens import bracketed, lex, word_at
from kapso_cost.runner import progress

# The warehouse refreshes these by itself, and dbt sends nothing for one that exists.
_REFRESHED = ("materialized_view", "dynamic_table")
_MOST_CAUSES = 5


@dataclass
class Rehearsal:
    runner: Runner | None  # None for `built_from` itself
    built: BuiltFrom
    queries: Queries
    has_vars: bool  # the caller's, which need not be those that the stored views were made with
    anew: Collection[str] = ()  # the nodes to build from nothing, whatever is stored
    only: Collection[str] | None = None  # the nodes to run, in the place of the command's
    # For a node that the change reaches: itself if it has changed, or else the nearest that have.
    causes: dict[str, list[str]] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)  # the query of each item that is planned
    _stale: set[str] = field(default_factory=set)
    # For a node that failed or rests on one that did: that node. The missing are not stored either.
    _unknown: dict[str, str] = field(default_factory=dict)
    _missing: dict[str, str] = field(default_factory=dict)
    _charged: set[str] = field(default_factory=set)  # the queries that some node has paid for
    _asks_anew: set[str] = field(default_factory=set)  # nodes whose queries over data have changed

    def __post_init__(self) -> None:
        self.project = (self.runner or self.built).project
        self.session = self.queries.rewriter.session
        self.overlay, self._routines = Overlay(self.session), Routines(self.session.traits)
        first, selected, last = self.project.first, self.project.selected, self.project.last
        wanted = [*first, *selected, *last]
        if self.only is not None:
            wanted, last = list(self.only), [key for key in last if key in self.only]
            selected = [key for key in self.only if key not in (*first, *last)]
        self.keys = [*first, *self.project.lineage(selected), *last]
        self.wanted = set(wanted).intersection(self.keys)

    def items(self, measured: Collection[str] = ()) -> dict[str, Item]:
        """One for each selected node, and each of the project's hooks that works. Parents first.

        A `measured` node that the change does not reach gets an empty one, which needs no plan.
        """
        items = {}
        self.look_up(self.keys)
        for done, key in enumerate(self.keys):
            progress.report("rehearsing dbt's nodes", done, len(self.keys))
            node, is_wanted = self.project.nodes[key], key in self.wanted
            is_hook = node.kind == "operation"
            run = self.follow(key, is_wanted=is_hook or (is_wanted and key not in measured))
            if not is_wanted:
                continue
            if key in measured and key not in self.causes and key not in self._asks_anew:
                items[key] = Item(notes=self._setting_notes(key))
            elif key in measured and node.language != "sql" and self._matches(key):
                items[key] = Item(notes=["A Python model has no plan, so it costs what it did."])
            else:
                item = self._item(key, run)
                if not is_hook or key in measured or item.work or item.figure or item.problem:
                    items[key] = item
                    self.code |= {key: run.code} if run else {}
        return items

    def look_up(self, keys: Collection[str]) -> None:
        """Describe their relations in one go, which spares many short connections."""
        names = [self._new_run(self.project.nodes[key]).name for key in keys]
        self.session.map(self.session.describe, filter(None, names))

    def follow(self, key: str, is_wanted: bool) -> NodeRun | None:
        """Leave a node's effects in the overlay. Returns its run, if dbt ran it."""
        node = self.project.nodes[key]
        self._inherit(key)
        if node.sends_nothing:
            if not self._matches(key) and not self._inlines_a_change(key):
                self.causes[key] = [key]
            return None
        is_reached = key in self.causes or self._may_have_changed(key)
        if not (is_wanted or is_reached or self._is_stale(key)):
            return None
        run = self.rehearse(key, is_anew=key in self.anew)
        before = functools.cache(lambda: self._run_as_built(key))
        has_changed = self._has_changed(key, run, before)
        if has_changed and not self._only_inlines_a_change(key, run, before):
            self.causes[key] = [key]
        is_edited = key in self.built.project.nodes and not self._matches(key)
        if is_edited and _charged_for(before()) != _charged_for(run):
            self._asks_anew.add(key)
        if run.problem:
            run.undo()
            self._unknown[key] = key
            if not self._stored(node):
                self._missing[key] = key
            return run
        run.tidy()
        if node.kind in ("test", "operation"):
            return run
        if has_changed or self._is_stale(key):
            self._keep(key, run, before)
        else:
            self.overlay.put(run.name, None)
            self.causes.pop(key, None)
        return run

    def _has_changed(self, key: str, run: NodeRun, before: Callable[[], NodeRun]) -> bool:
        """Whether `run` sends other statements than `before()`, the node's run at `built_from`."""
        if key not in self.built.project.nodes or key in self.anew:
            return True
        if any(map(run.mentions, self._changed_functions())):
            return True
        if self._matches(key):  # so only a volatile node can differ, and only a stored one matters
            node = self.project.nodes[key]
            if not (self.runner and node.is_volatile and self._stored(node)) or run.problem:
                return False
        return bool(run.problem or before().problem) or before().wording() != run.wording()

    def _may_have_changed(self, key: str) -> bool:
        """False where `_has_changed` would be, whatever the node sends, so that it need not run."""
        is_volatile = self.runner and self.project.nodes[key].is_volatile
        return not self._matches(key) or bool(is_volatile or self._changed_functions())

    def _matches(self, key: str) -> bool:
        return self.project.matches(self.built.project, key)

    def _inherit(self, key: str) -> None:
        """Pass on from its parents what has changed, and what could not be rehearsed."""
        node = self.project.nodes[key]
        if key in self.anew or not self._stale.isdisjoint(node.parents):
            self._stale.add(key)
        if causes := [cause for parent in node.parents for cause in self.causes.get(parent, ())]:
            self.causes[key] = list(dict.fromkeys(causes))[:_MOST_CAUSES]
        for parent in node.parents:
            if parent in self._unknown:
                self._unknown.setdefault(key, self._unknown[parent])
            if parent in self._missing and node.sends_nothing:
                self._missing.setdefault(key, self._missing[parent])

    def _is_stale(self, key: str) -> bool:
        """Whether the warehouse lacks what the node would build, whatever it sends."""
        node = self.project.nodes[key]
        if not (stored := self._stored(node)):
            return key in self._stale or node.kind != "function"
        return key in self._stale or (stored.kind == "view" and self.has_vars)

    def _inlines_a_change(self, key: str) -> bool:
        parents = filter(self.causes.__contains__, self.project.nodes[key].parents)
        is_old = key in self.built.project.nodes
        return is_old and any(self.project.nodes[parent].sends_nothing for parent in parents)

    def _only_inlines_a_change(self, key: str, run: NodeRun, before: Callable[[], NodeRun]) -> bool:
        return self._inlines_a_change(key) and _own_words(run) == _own_words(before())

    def _stored(self, node: DbtNode) -> Relation | None:
        return self.session.describe(self._new_run(node).name)

    def rehearse(self, key: str, is_anew: bool = False) -> NodeRun:
        node = self.project.nodes[key]
        new_run = functools.partial(
            self._new_run, node, is_anew=is_anew or node.materialized in _REFRESHED
        )
        if node.language != "sql":
            run = self._new_run(node)
            run.problem = "a Python model has no plan"
            return run
        is_own = node.is_volatile or node.kind == "operation"
        if not self.runner or (self._matches(key) and not is_own):
            return self.built.rehearse(key, new_run)
        self.runner.rehearse(key, run := new_run())
        return run

    def _new_run(
        self, node: DbtNode, overlay: Overlay | None = None, is_anew: bool = False
    ) -> NodeRun:
        routines = Routines(self.session.traits) if overlay else self._routines
        relation = "" if node.kind in ("test", "operation", "function") else node.relation
        run = NodeRun(overlay or self.overlay, routines, self.queries, relation)
        if is_anew and run.name:
            run.script.overlay.put(run.name, Absent())
        return run

    def _run_as_built(self, key: str) -> NodeRun:
        """What `built_from` sends for the node, with everything under it as it is stored."""
        old = self.built.project.nodes[key]
        if old.sends_nothing or old.language != "sql":
            run = self._new_run(old, Overlay(self.session))
            run.problem = "it was not built by SQL"
            return run
        is_anew = old.materialized in _REFRESHED
        return self.built.rehearse(key, lambda: self._new_run(old, Overlay(self.session), is_anew))

    def _keep(self, key: str, run: NodeRun, before: Callable[[], NodeRun]) -> None:
        self._stale.add(key)
        was_built = key in self.built.project.nodes and key not in self.anew
        entry, name = self.overlay.now.get(run.name), run.name
        if isinstance(entry, View):  # whose typo would otherwise show only if something read it
            run.script.work.append(Work(Query(entry.text, self.overlay.now), is_charged=False))
        elif was_built and self.session.describe(name) and not before().problem:
            old = before().script.overlay.now.get(name) or Table(Stored(name))
            entry = entry or Table(Stored(name))
            if before().name == name and isinstance(entry, Table) and isinstance(old, Table):
                self.overlay.put(name, replace(entry, was=old))

    def _changed_functions(self) -> set[str]:
        """Those that an on-run-start hook defines, unless `built_from` has the same hooks."""
        projects = self.project, self.built.project
        ours, theirs = ([p.nodes[key].fingerprint for key in p.first] for p in projects)
        return set(self._routines.functions) if ours != theirs else set()

    def _item(self, key: str, run: NodeRun | None) -> Item:
        node, notes = self.project.nodes[key], self._setting_notes(key)
        if not run:
            return Item(notes=notes)
        unpaid = {a.key: a.figure for a in run.answered if a.key and a.key not in self._charged}
        self._charged |= unpaid.keys()
        notes += [*run.script.notes, *(note for a in run.answered for note in a.notes)]
        problem = run.problem
        labels = self.project.labels
        if missing := [self._missing[parent] for parent in node.parents if parent in self._missing]:
            problem = f"it reads {labels[missing[0]]}, which is not stored and has no price"
        elif (unknown := self._unknown.get(key, key)) != key:
            notes.append(
                f"It rests on {labels[unknown]}, which has no price and is read as stored."
            )
        work = [] if problem else run.script.work
        return Item(work, notes, total([run.figure, *unpaid.values()]), problem)

    def _setting_notes(self, key: str) -> list[str]:
        ours, old = self.project.nodes[key].settings, self.built.project.nodes.get(key)
        theirs = old.settings if old else {}
        return [
            f"Its {name} is {'new' if name in ours else 'gone'}, which a plan may not show."
            for name in sorted({*ours, *theirs})
            if ours.get(name) != theirs.get(name)
        ]


def _charged_for(run: NodeRun) -> set[str]:
    return {answered.key for answered in run.answered if answered.figure}


def _own_words(run: NodeRun) -> tuple[str, ...]:
    """Those of a node's query, without the queries of the ephemeral models that dbt put in it."""
    sql = lex(run.code, run.script.traits)
    for at in reversed(range(len(sql))):
        if "__dbt__cte__" in sql[at].text.lower() and word_at(sql, at + 2) == "(":
            sql = (*sql[: at + 3], *sql[at + 3 + len(bracketed(sql, at + 2)) :])
    return words_of(sql)
