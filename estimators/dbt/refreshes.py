"""Two refs of a project, with all that differs between them built as a full refresh would."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from kapso_cost.estimators.dbt.node_run import TEMPORARY, NodeRun, words_of
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.dbt.rehearsal import Rehearsal
from kapso_cost.estimators.dbt.runners import Runner
from kapso_cost.estimators.sql.overlay import Moment
from kapso_cost.estimators.sql.tokens import lex, starting
from kapso_cost.estimators.values import Name

if TYPE_CHECKING:
    from kapso_cost.estimators.dbt.estimator import Dbt

_BUILT_WHOLE = ("table", "view", "seed", "materialized_view", "dynamic_table")
_HOUSEKEEPING = r"BEGIN|COMMIT|CREATE SCHEMA|USE WAREHOUSE|ALTER SESSION (UN)?SET QUERY_TAG"


@dataclass(frozen=True)
class Refreshed:
    """A node that the change reaches, at one ref. Its query is left out of the tuples."""

    name: Name  # of the relation that it builds. Empty for a test or a hook.
    run: NodeRun
    moment: Moment  # just after it
    materialized: str
    layout: tuple[object, ...] = ()  # how it builds its relation, as with an index or a partition
    settings: tuple[object, ...] = ()  # its hooks, grants and `full_refresh`, or a test's query
    elsewhere: tuple[object, ...] = ()  # what it does to other relations
    later: tuple[object, ...] = ()  # what it does once its relation exists


@dataclass(frozen=True)
class Refreshes:
    queries: Queries
    base: dict[str, Refreshed]  # by label, parents first
    head: dict[str, Refreshed]
    unselected: Sequence[str] = ()  # the labels of changed nodes that the command leaves out
    # For a changed node, one above it that was built anew here, and that dbt never would.
    lost_history: Mapping[str, str] = field(default_factory=dict)


@contextlib.contextmanager
def refresh_both(dbt: "Dbt", base_root: Path | None, root: Path) -> Iterator[Refreshes]:
    """Rehearse both refs. With no base, every selected node is reached.

    What is above the change is read as it is stored, unless `built_from` built it otherwise.
    """
    dbt = replace(dbt, full_refresh=False)  # which would hide the incremental logic
    with DbtRefs(dbt, root.resolve(), others=int(bool(base_root))) as refs:
        reached: set[str] = set()

        def rehearsal(runner: Runner) -> Rehearsal:
            return Rehearsal(runner, refs.built, refs.queries, bool(dbt.vars), anew=reached)

        head = rehearsal(refs.candidate)
        if not base_root:
            reached |= head.wanted
            yield Refreshes(refs.queries, {}, _refreshed(head, reached))
            return
        base = rehearsal(refs.runner_in(base_root.resolve()))
        reached |= _reached(base, head)
        lost_history = _lost_history(base, head, reached)
        both = _refreshed(base, reached), _refreshed(head, reached)
        yield Refreshes(refs.queries, *both, sorted(_unselected(base, head)), lost_history)


def _reached(base: Rehearsal, head: Rehearsal) -> set[str]:
    reached = set(base.wanted) ^ set(head.wanted)
    for key in head.keys:
        node = head.project.nodes[key]
        is_below = not reached.isdisjoint(node.parents) and node.kind != "test"
        if is_below or _is_edited(base, head, key):
            reached.add(key)
    return reached


def _is_edited(base: Rehearsal, head: Rehearsal, key: str) -> bool:
    """Only a run can tell whether a volatile node differs, so one is tried alone."""
    ours, theirs = head.project.nodes.get(key), base.project.nodes.get(key)
    if not ours or not theirs or ours.fingerprint != theirs.fingerprint:
        return True
    return ours.is_volatile and not ours.sends_nothing and _tried(base, key) != _tried(head, key)


def _lost_history(base: Rehearsal, head: Rehearsal, reached: set[str]) -> dict[str, str]:
    """Two queries can agree on a snapshot that is built anew, and not on the real one.

    One query on the same input gives the same rows with any history, so only edits count.
    """
    found = {}
    for project, keys in ((base.project, base.keys), (head.project, head.keys)):
        above: dict[str, str] = {}  # for each node that hands its readers too few rows, whose
        for key in keys:
            node, label = project.nodes[key], project.labels[key]
            if lost := next((above[parent] for parent in node.parents if parent in above), ""):
                above[key] = lost
                if _is_edited(base, head, key):
                    found[label] = lost
            elif node.keeps_history and key in reached:
                above[key] = label
    return found


def _unselected(base: Rehearsal, head: Rehearsal) -> Iterator[str]:
    for key in {*base.project.nodes, *head.project.nodes} - {*base.wanted, *head.keys}:
        old, new = base.project.nodes.get(key), head.project.nodes.get(key)
        builds = any(node and node.kind != "test" and not node.sends_nothing for node in (old, new))
        if builds and not (old and new and old.fingerprint == new.fingerprint):
            yield (head if new else base).project.labels[key]


def _tried(rehearsal: Rehearsal, key: str) -> object:
    run = rehearsal.rehearse(key, is_anew=True)
    node = _described(rehearsal, key, run)
    run.undo()
    return object() if run.problem else (run.wording(), node.elsewhere, node.later)


def _refreshed(rehearsal: Rehearsal, reached: set[str]) -> dict[str, Refreshed]:
    found, project = {}, rehearsal.project
    rehearsal.look_up(rehearsal.keys)
    for key in rehearsal.keys:
        is_hook = project.nodes[key].kind == "operation"
        run = rehearsal.follow(key, is_wanted=is_hook or key in reached)
        if run and key in reached:
            found[project.labels[key]] = _described(rehearsal, key, run)
    return found


def _described(rehearsal: Rehearsal, key: str, first: NodeRun) -> Refreshed:
    node = rehearsal.project.nodes[key]
    found = Refreshed(first.name, first, rehearsal.overlay.now, node.materialized)
    if first.problem:
        return found
    if node.kind == "test":
        return replace(found, settings=tuple(first.wording()))
    layout = () if node.kind == "seed" else tuple(_around_the_query(first))
    found = replace(
        found, layout=layout, settings=(node.hooks,), elsewhere=tuple(_elsewhere(first))
    )
    if not first.name or node.materialized in _BUILT_WHOLE:
        return found
    second = rehearsal.rehearse(key)
    second.undo()
    added = _added(_query(first), _query(second))
    return replace(found, later=(second.problem, *_around_the_query(second), *added))


def _elsewhere(run: NodeRun) -> Iterator[object]:
    own = run.name[-1].lower() if run.name else None
    if any(name != run.name and not TEMPORARY.search(name[-1]) for name in run.touched()):
        yield from _around_the_query(run)
    for _, sql in run.script.statements:
        names = {TEMPORARY.sub("", token.text.strip('"`').lower()) for token in sql}
        if own not in names and not starting(sql, _HOUSEKEEPING):
            yield words_of(sql)


def _query(run: NodeRun) -> tuple[str, ...]:
    return words_of(lex(run.code, run.script.traits))


def _around_the_query(run: NodeRun) -> list[str]:
    query = " ".join(_query(run)) or "..."
    return [" ".join(words).replace(query, "...") for words in run.wording()]


def _added(first: Sequence[str], later: Sequence[str]) -> list[Sequence[str]]:
    """What `is_incremental()` changes in a query, each from the FROM that it follows."""
    changes = difflib.SequenceMatcher(None, first, later, autojunk=False).get_opcodes()
    found = []
    for tag, old_start, old_end, start, end in changes:
        if tag != "equal":
            since = max((at for at in range(start) if later[at] == "FROM"), default=0)
            found += [first[old_start:old_end], later[since:end]]
    return found
