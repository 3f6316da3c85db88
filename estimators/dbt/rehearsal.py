"""dbt's run of a project, node by node, on a warehouse that another ref built.

A node is fresh if the warehouse holds it as this ref would build it. Its readers then get the
stored relation. Any other node stays in the overlay, and so do all that are built on it.

A node is edited if it sends other statements than at `built_from`, whatever is stored. The change
reaches the edited nodes and all that are built on them.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from kapso_cost.estimators.dbt.node_run import NodeRun, words_of
from kapso_cost.estimators.dbt.project import DbtNode
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.dbt.runners import BuiltFrom, Runner
from kapso_cost.estimators.sql.overlay import Absent, Overlay, Query, Stored, Table, View
from kapso_cost.estimators.sql.pricing import Item, total
from kapso_cost.estimators.sql.routines import Routines
from kapso_cost.estimators.sql.state import Work
from kapso_cost.estimators.sql.tokens import bracketed, lex, word_at
from kapso_cost.estimators.values import Relation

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
    changed: set[str] = field(default_factory=set)
    # For a node that the change reaches: itself if it is edited, or else the nearest that are.
    causes: dict[str, list[str]] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)  # the query of each item that is planned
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

    def items(
        self, report: Callable[[int, int], None], measured: Collection[str] = ()
    ) -> dict[str, Item]:
        """One for each selected node, and each of the project's hooks that works. Parents first.

        A `measured` node that the change does not reach gets an empty one, which needs no plan.
        """
        items = {}
        self.look_up(self.keys)
        for done, key in enumerate(self.keys):
            report(done, len(self.keys))
            node, is_wanted = self.project.nodes[key], key in self.wanted
            is_hook = node.kind == "operation"
            run = self.follow(key, is_wanted=is_hook or (is_wanted and key not in measured))
            if not is_wanted:
                continue
            if key in measured and key not in self.causes and key not in self._asks_anew:
                items[key] = Item(notes=self._setting_notes(key))
            elif key in measured and node.language != "sql" and self._is_as_built(key):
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
            if not self._has_same_fingerprint(key) and not self._inlines_an_edit(key):
                self.causes[key] = [key]
            return None
        if not (is_wanted or self._may_have_changed(key)):
            return None
        run = self.rehearse(key, is_anew=key in self.anew)
        was = self._was(key, run)
        if self._is_edited(key, run, was):
            self.causes[key] = [key]
        if was and _charged_for(was) != _charged_for(run):
            self._asks_anew.add(key)
        if run.problem:
            run.undo()
            self._unknown[key] = key
            if not self._stored(node):
                self._missing[key] = key
            return run
        run.tidy()
        if node.kind not in ("test", "operation"):
            self._settle(key, run, was)
        return run

    def _inherit(self, key: str) -> None:
        """Pass on from its parents what has changed, and what could not be rehearsed."""
        node = self.project.nodes[key]
        if key in self.anew or not self.changed.isdisjoint(node.parents):
            self.changed.add(key)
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
            return key in self.changed or node.kind != "function"
        return key in self.changed or (stored.kind == "view" and self.has_vars)

    def _has_same_fingerprint(self, key: str) -> bool:
        old = self.built.project.nodes.get(key)
        return old is not None and old.fingerprint == self.project.nodes[key].fingerprint

    def _is_as_built(self, key: str) -> bool:
        is_volatile = self.runner and self.project.nodes[key].is_volatile
        return self._has_same_fingerprint(key) and not is_volatile

    def _may_have_changed(self, key: str) -> bool:
        is_unsure = key in self.causes or not self._is_as_built(key)
        return is_unsure or self._is_stale(key) or bool(self._changed_functions())

    def _is_outdated(self, key: str, run: NodeRun) -> bool:
        return self._is_stale(key) or any(map(run.mentions, self._changed_functions()))

    def _was(self, key: str, run: NodeRun) -> NodeRun | None:
        """The node's run at `built_from`, if its stored relation may differ from this one's."""
        node, old = self.project.nodes[key], self.built.project.nodes.get(key)
        if not old or run.problem or key in self.anew or node.kind in ("test", "operation"):
            return None
        is_unsure = self._is_outdated(key, run) or not self._is_as_built(key)
        return self._as_built(key, old) if self._stored(node) and is_unsure else None

    def _is_edited(self, key: str, run: NodeRun, was: NodeRun | None) -> bool:
        old = self.built.project.nodes.get(key)
        if not old or key in self.anew or any(map(run.mentions, self._changed_functions())):
            return True
        if self._is_as_built(key) or (not was and self._has_same_fingerprint(key)):
            return False
        was = was or self._as_built(key, old)
        if self._inlines_an_edit(key):
            return _own_words(run) != _own_words(was)
        return bool(run.problem or was.problem) or was.wording() != run.wording()

    def _inlines_an_edit(self, key: str) -> bool:
        parents = filter(self.causes.__contains__, self.project.nodes[key].parents)
        is_old = key in self.built.project.nodes
        return is_old and any(self.project.nodes[parent].sends_nothing for parent in parents)

    def _settle(self, key: str, run: NodeRun, was: NodeRun | None) -> None:
        """Hand a fresh node's readers the stored relation, and keep any other in the overlay."""
        sends_the_same = was and not was.problem and was.wording() == run.wording()
        if not self._is_outdated(key, run) and (sends_the_same or self._is_as_built(key)):
            self.overlay.put(run.name, None)
            self.causes.pop(key, None)
        else:
            self._keep(key, run, was)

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
        if not self.runner or (self._has_same_fingerprint(key) and not is_own):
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

    def _as_built(self, key: str, old: DbtNode) -> NodeRun:
        """What `built_from` sends for the node, with everything under it as it is stored."""
        if old.sends_nothing or old.language != "sql":
            run = self._new_run(old, Overlay(self.session))
            run.problem = "it was not built by SQL"
            return run
        is_anew = old.materialized in _REFRESHED
        return self.built.rehearse(key, lambda: self._new_run(old, Overlay(self.session), is_anew))

    def _keep(self, key: str, run: NodeRun, was: NodeRun | None) -> None:
        self.changed.add(key)
        entry, name = self.overlay.now.get(run.name), run.name
        if isinstance(entry, View):  # whose typo would otherwise show only if something read it
            run.script.work.append(Work(Query(entry.text, self.overlay.now), is_charged=False))
        elif name and was and not was.problem and was.name == name:
            before = was.script.overlay.now.get(name) or Table(Stored(name))
            entry = entry or Table(Stored(name))
            if isinstance(entry, Table) and isinstance(before, Table):
                self.overlay.put(name, replace(entry, was=before))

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
