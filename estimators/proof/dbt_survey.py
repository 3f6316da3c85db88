"""The dbt nodes of one ref as items: what each would send, read and write, with no build."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kapso_cost.estimators.dbt.estimator import Dbt
from kapso_cost.estimators.dbt.node_run import TEMPORARY, NodeRun, words_of
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.dbt.rehearsal import Rehearsal
from kapso_cost.estimators.dbt.runners import Runner
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.proof.dbt_builds import build_node
from kapso_cost.estimators.proof.dbt_rules import Written
from kapso_cost.estimators.proof.items import (
    Item,
    compared_words,
    through_views,
    walk,
    ways_to_pick_rows,
    work_and_reads,
)
from kapso_cost.estimators.proof.statements import is_setting
from kapso_cost.estimators.sql.reading.tokens import Sql, lex

_BUILT_WHOLE = ("table", "view", "seed", "materialized_view", "dynamic_table", "external")
_PICKS_ROWS = (
    *("unique_key", "incremental_predicates", "predicates", "lookback", "batch_size"),
    *("merge_update_columns", "merge_exclude_columns", "strategy", "check_cols", "updated_at"),
)


@dataclass(frozen=True)
class Side:
    runner: Runner
    written: Written

    @classmethod
    def of(cls, runner: Runner, root: Path) -> "Side":
        assert runner.project  # which starts dbt's command
        return cls(runner, Written(root, runner.process.request("templates")))


class Survey:
    """One ref's nodes, followed with no build. One that keeps rows is followed from nothing."""

    def __init__(self, dbt: Dbt, refs: DbtRefs, side: Side, targets: tuple[str, str]) -> None:
        self._side, self._targets, self._built = side, targets, refs.built.project
        self._project = project = side.runner.project
        self._keepers = {
            key
            for key, node in project.nodes.items()
            if node.kind in ("model", "snapshot")
            and node.materialized not in (*_BUILT_WHOLE, "ephemeral")
        }
        self._rehearsal = Rehearsal(
            side.runner, refs.built, refs.queries, bool(dbt.vars), self._keepers
        )
        self._session = refs.queries.rewriter.session
        others = [k for k, n in project.nodes.items() if n.kind in ("seed", "snapshot")]
        wanted = [*project.selected, *(() if dbt.select or dbt.exclude else others)]
        self._keys = [*project.first, *project.lineage(wanted), *project.last]
        self._reads: dict[str, frozenset[Name]] = {}
        nodes = side.written.nodes
        names = {k: self._name(n["relation"]) for k, n in nodes.items() if "test" not in n["kind"]}
        self._relations = {key: name for key, name in names.items() if name}
        self.times = {name: nodes[key]["time"] for key, name in self._relations.items()}

    def items(self, renamed: Mapping[str, str], edited: set[str]) -> dict[str, Item]:
        """Each node's item, under its key at the head. Only an `edited` one goes by its words."""
        items: dict[str, Item] = {}
        settings: list[Sql] = []
        built = {name for key, name in self._relations.items() if key in self._keys}
        for key in self._keys:
            start = len(self._rehearsal.overlay.log)
            if not (run := self._rehearsal.follow(key, is_wanted=True)):
                continue
            item = self._item(key, run, start, built)
            words = (item.words if key in edited else (), *map(words_of, settings))
            item = replace(item, settings=tuple(settings), words=words)
            items[renamed.get(key, key)] = item.as_changed() if key in renamed else item
            if key in self._project.first:
                settings += [sql for kind, sql in item.statements if is_setting(kind, sql)]
        return items

    def named_outright(self, key: str, old: "Survey", old_key: str) -> str:
        """A doubt, if a node now names a table in the place of a `ref` or a `source`."""
        for name in sorted(self._outright(key) - old._outright(old_key)):
            return f"it names {name[-1]} outright, and that is not the same table on every target"
        return ""

    def _outright(self, key: str) -> frozenset[Name]:
        nodes = self._side.written.nodes
        inlined = {k: n["parents"] for k, n in nodes.items() if k == key or not n["relation"]}
        given = {self._relations.get(each, ()) for each in (key, *walk([key], inlined))}
        return self._reads.get(key, frozenset()).intersection(self._relations.values()) - given

    def _name(self, relation: str) -> Name:
        return NodeRun(self._rehearsal.overlay, None, self._rehearsal.queries, relation).name  # type: ignore[arg-type]

    def _item(self, key: str, run: NodeRun, start: int, built: set[Name]) -> Item:
        node, written = self._project.nodes[key], self._side.written.nodes[key]
        now = self._rehearsal.overlay.now
        work, reads = work_and_reads(run.script, start)
        self._reads[key] = reads
        own = frozenset([run.name] if run.name else ())
        others = {
            name
            for name in run.touched() - own
            if len(name) == 3 and not TEMPORARY.search(name[-1]) and now.get(name)
        }
        keeps = own if key in self._keepers else frozenset()
        later = self._later(key) if keeps and not run.problem else run
        parents = (self._relations.get(parent) for parent in written["parents"])
        return Item(
            name=self._project.labels[key],
            path=written["path"],
            files=frozenset([written["path"], *self._side.written.macro_files(key)]),
            run=functools.partial(
                build_node,
                self._side.runner,
                key,
                (run.name and node.relation) or "",
                self._targets,
            ),
            words=(
                run.problem,
                *run.wording(),
                *later.wording(),
                *(words_of(sql) for _, sql in run.script.statements),
            ),
            statements=run.script.statements,
            work=work,
            routines=run.script.routines,
            reads=frozenset(
                through_views({*reads, *filter(None, parents)} - own, self._session, built)
            ),
            writes=own | others,
            creates=own | {name for name in others if not self._session.describe(name)},
            keeps=keeps | {name for name in others if self._session.describe(name)},
            filters=frozenset(_filters(run, later, written["config"]) if keeps else ()),
            compared=compared_words(later.code) if keeps else frozenset(),
            asks_for_values=any(each.key for each in run.answered),
            is_view=node.materialized == "view",
            is_check=node.kind in ("test", "operation"),
            is_stale=bool(own)
            and not (self._project.matches(self._built, key) and self._session.describe(run.name)),
            problem=run.problem,
        )

    def _later(self, key: str) -> NodeRun:
        """What a node sends once its table exists."""
        run = self._rehearsal.rehearse(key)
        run.undo()
        return run


def _filters(first: NodeRun, later: NodeRun, config: Mapping[str, Any]) -> Iterator[str]:
    """How a node picks the rows of a later run, and merges them into those that it has."""
    once, again = (lex(run.code, run.script.traits) for run in (first, later))
    yield from ways_to_pick_rows(again) - ways_to_pick_rows(once)
    yield f"has a filter: {words_of(once) != words_of(again)}"
    strategy = config.get("incremental_strategy")
    yield "upserts" if strategy in (None, "merge", "delete+insert") else str(strategy)
    for name in _PICKS_ROWS:
        listed = config[name] if isinstance(config.get(name), list) else [config.get(name)]
        yield from (f"{name}: {each}" for each in listed if each is not None)
