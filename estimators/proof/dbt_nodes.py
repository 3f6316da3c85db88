"""A dbt project at two refs, as the items of a proof."""

import collections
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kapso_cost.contract.proof import ItemProof
from kapso_cost.estimators.dbt.estimator import Dbt
from kapso_cost.estimators.dbt.node_run import TEMPORARY, NodeRun, words_of
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.dbt.rehearsal import Rehearsal
from kapso_cost.estimators.dbt.runners import Runner
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.proof import dbt_rules, statements
from kapso_cost.estimators.proof.dbt_builds import build_node
from kapso_cost.estimators.proof.dbt_rules import Written
from kapso_cost.estimators.proof.items import (
    Item,
    Project,
    Refs,
    compared_words,
    through_views,
    walk,
    ways_to_pick_rows,
    work_and_reads,
)
from kapso_cost.estimators.sql.reading.tokens import Sql, lex

_BUILT_WHOLE = ("table", "view", "seed", "materialized_view", "dynamic_table", "external")
_PICKS_ROWS = (
    *("unique_key", "incremental_predicates", "predicates", "lookback", "batch_size"),
    *("merge_update_columns", "merge_exclude_columns", "strategy", "check_cols", "updated_at"),
)
_SEES_THE_PROJECT = re.compile(r"\b(graph|selected_resources|context)\b")
_COMPARED_TARGET = re.compile(r"""target\.name\W{1,8}(?:not )?(?:in)?\W*['"](\w+)['"]""")


@dataclass(frozen=True)
class Side:
    runner: Runner
    written: Written

    @classmethod
    def of(cls, runner: Runner, root: Path) -> "Side":
        assert runner.project  # which starts dbt's command
        return cls(runner, Written(root, runner.process.request("templates")))


def read_nodes(
    dbt: Dbt,
    refs: DbtRefs,
    base: Side | None,
    head: Side,
    changed: Sequence[str],
    renamed_files: Mapping[str, str],
) -> Refs:
    """With no base, every node is new."""
    targets = head.written.target, _another_target(head.written)
    if not base:
        return Refs(Project(), _Survey(dbt, refs, head, targets).project({}, set()))
    renamed = dict(_renamed(base.written, head.written, renamed_files))
    edited = set(_edited(base, head))
    old, new = (_Survey(dbt, refs, side, targets) for side in (base, head))
    before, after = old.project(renamed, edited), new.project({}, edited)
    was = {now: then for then, now in renamed.items()}
    doubts: dict[str, str] = {}
    unbuilt = [
        *dbt_rules.tests(base.written, head.written, renamed),
        *dbt_rules.overrides(base.written, head.written),
        *dbt_rules.files(base.written, head.written, changed),
    ]
    for key, node in {**base.written.nodes, **head.written.nodes}.items():
        if node["kind"] in ("test", "unit_test", "source", "analysis") or key in renamed:
            continue
        is_built = key in before.items or key in after.items
        doubt = _doubt(key, was.get(key, key), base.written, head.written, is_built, changed)
        doubt = doubt or new.named_outright(key, old, was.get(key, key))
        if doubt and key in after.items:
            doubts[key] = doubt
        elif doubt:
            unbuilt.append(
                (node["path"], ItemProof(name=node["name"], status="unverifiable", reason=doubt))
            )
    both = {
        key: item
        for key, item in after.items.items()
        if key in before.items or not key.startswith("test.")
    }
    after = replace(
        after, items={k: replace(i, words=object()) if k in doubts else i for k, i in both.items()}
    )
    before = replace(
        before,
        items={k: i for k, i in before.items.items() if k in both or not k.startswith("test.")},
    )
    others = [path for path in changed if path not in dict(unbuilt)]
    return Refs(before, after, doubts, unbuilt, others)


def _doubt(
    key: str, old_key: str, base: Written, head: Written, is_built: bool, changed: Sequence[str]
) -> str:
    old, new = base.nodes.get(old_key), head.nodes.get(key)
    is_edited = not (old and new) or base.source(old_key) != head.source(key)
    is_edited = is_edited or bool(new and new["kind"] == "seed" and new["path"] in changed)
    node = new or old or {}
    is_inlined = node["config"].get("materialized") == "ephemeral" and node["config"]["enabled"]
    if is_edited and not (is_built or is_inlined):
        return "it has changed, and is not selected, or is disabled on this target"
    is_moved = (
        old
        and new
        and (old["config"], old["written_config"]) != (new["config"], new["written_config"])
    )
    return (
        dbt_rules.doubt_about(key, old_key, base, head) if new and (is_edited or is_moved) else ""
    )


def _edited(base: Side, head: Side) -> Iterator[str]:
    """The nodes that may send other statements. Only those are told apart by what they send."""
    old, new = base.runner.project.nodes, head.runner.project.nodes
    for key in old.keys() & new.keys():
        node, written = new[key], head.written.nodes[key]
        if node.kind == "test":
            continue
        if not written["is_own"] and node.kind == "operation":
            is_edited = base.written.source(key) != head.written.source(key)
        else:
            sees = (
                node.is_volatile
                and written["is_own"]
                and _SEES_THE_PROJECT.search(head.written.source(key))
            )
            is_edited = bool(sees) or not head.runner.project.matches(base.runner.project, key)
        yield from [key] * is_edited


def _renamed(base: Written, head: Written, files: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The old and the new key of each node that is the only one to change in a renamed file."""

    def only(ours: Written, theirs: Written, path: str) -> list[str]:
        keys = ours.nodes.keys() - theirs.nodes.keys()
        return [
            k for k in keys if ours.nodes[k]["path"] == path and "test" not in ours.nodes[k]["kind"]
        ]

    for now, was in files.items():
        old, new = only(base, head, was), only(head, base, now)
        if len(old) == len(new) == 1:
            yield old[0], new[0]


def _another_target(project: Written) -> str:
    """A name for which the project's Jinja takes the branches that this target does not."""
    code = " ".join(each["code"] for each in (*project.nodes.values(), *project.macros.macros))
    names = collections.Counter(_COMPARED_TARGET.findall(code))
    others = [name for name, _ in names.most_common() if name != project.target]
    return others[0] if others else "another" if names else project.target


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


class _Survey:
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

    def project(self, renamed: Mapping[str, str], edited: set[str]) -> Project:
        items: dict[str, Item] = {}
        settings: list[Sql] = []
        names = {
            key: self._name(node["relation"])
            for key, node in self._side.written.nodes.items()
            if "test" not in node["kind"]
        }
        self._relations = {key: name for key, name in names.items() if name}
        built = {name for key, name in self._relations.items() if key in self._keys}
        for key in self._keys:
            start = len(self._rehearsal.overlay.log)
            if run := self._rehearsal.follow(key, is_wanted=True):
                item = self._item(key, run, start, built)
                words = (item.words if key in edited else (), *map(words_of, settings))
                items[renamed.get(key, key)] = replace(
                    item, settings=tuple(settings), words=object() if key in renamed else words
                )
                if key in self._project.first:
                    settings += [
                        sql for kind, sql in item.statements if statements.is_setting(kind, sql)
                    ]
        written = self._side.written.nodes
        return Project(items, {name: written[key]["time"] for key, name in self._relations.items()})

    def named_outright(self, key: str, old: "_Survey", old_key: str) -> str:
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
