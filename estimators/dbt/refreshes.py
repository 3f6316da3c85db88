"""Two refs of a project, with all that differs between them built as a full refresh would."""

import contextlib
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.dbt.rehearsal import Rehearsal
from kapso_cost.estimators.dbt.stage import TEMPORARY, Stage, words_of
from kapso_cost.estimators.dbt.theatre import Theatre
from kapso_cost.estimators.sql.overlay import Moment
from kapso_cost.estimators.sql.tokens import lex
from kapso_cost.estimators.values import Name

if TYPE_CHECKING:
    from kapso_cost.estimators.dbt.estimator import Dbt

_BUILT_WHOLE = ("table", "view", "seed", "external", "materialized_view", "dynamic_table")


@dataclass(frozen=True)
class Refreshed:
    """A node that the change reaches, at one ref."""

    name: Name  # of the relation that it builds. Empty for a test or a hook.
    effects: object  # equal at both refs if nothing but its query differs
    stage: Stage
    moment: Moment  # just after it


@dataclass(frozen=True)
class Refreshes:
    queries: Queries
    base: dict[str, Refreshed]  # by label, parents first
    head: dict[str, Refreshed]


@contextlib.contextmanager
def refresh_both(dbt: "Dbt", base_root: Path, root: Path) -> Iterator[Refreshes]:
    """What is above the change is read as it is stored, unless `built_from` built it otherwise."""
    with Theatre(dbt, root.resolve(), others=1) as theatre:
        reached: set[str] = set()
        base, head = (
            Rehearsal(player, theatre.built, theatre.queries, bool(dbt.vars), anew=reached)
            for player in (theatre.player_in(base_root.resolve()), theatre.candidate)
        )
        reached |= _reached(base, head)
        yield Refreshes(theatre.queries, _refreshed(base, reached), _refreshed(head, reached))


def _reached(base: Rehearsal, head: Rehearsal) -> set[str]:
    """Only a run can tell whether a volatile node differs, so those are tried alone."""
    reached = set(base.wanted) ^ set(head.wanted)
    for key in head.keys:
        ours, theirs = head.project.nodes[key], base.project.nodes.get(key)
        is_below = not reached.isdisjoint(ours.parents) and ours.kind != "test"
        differs = not theirs or ours.fingerprint != theirs.fingerprint or is_below
        may_differ = ours.is_volatile and not ours.sends_nothing
        if differs or (may_differ and _tried(base, key) != _tried(head, key)):
            reached.add(key)
    return reached


def _tried(rehearsal: Rehearsal, key: str) -> object:
    stage = rehearsal.play(key, is_anew=True)
    found = stage.problem or (stage.wording(), _effects(rehearsal, key, stage))
    stage.undo()
    return object() if stage.problem else found


def _refreshed(rehearsal: Rehearsal, reached: set[str]) -> dict[str, Refreshed]:
    found, project = {}, rehearsal.project
    rehearsal.look_up(rehearsal.keys)
    for key in rehearsal.keys:
        is_hook = project.nodes[key].kind == "operation"
        stage = rehearsal.follow(key, is_wanted=is_hook or key in reached)
        if stage and key in reached and key in rehearsal.wanted:
            effects = stage.problem or _effects(rehearsal, key, stage)
            found[project.labels[key]] = Refreshed(
                stage.name, effects, stage, rehearsal.overlay.now
            )
    return found


def _effects(rehearsal: Rehearsal, key: str, first: Stage) -> object:
    """All that a node does beside building its relation from nothing."""
    node = rehearsal.project.nodes[key]
    if not first.name:
        return first.wording()
    others = [n for n in first.touched() if n != first.name and not TEMPORARY.search(n[-1])]
    effects: list[object] = [node.hooks, _around_the_query(first) if others else None]
    if node.materialized not in _BUILT_WHOLE:
        second = rehearsal.play(key)
        second.undo()
        effects += [
            second.problem,
            _around_the_query(second),
            _added(_query(first), _query(second)),
        ]
    return effects


def _query(stage: Stage) -> tuple[str, ...]:
    return words_of(lex(stage.code, stage.script.traits))


def _around_the_query(stage: Stage) -> list[str]:
    query = " ".join(_query(stage))
    return [" ".join(words).replace(query, "...") for words in stage.wording()]


def _added(first: Sequence[str], later: Sequence[str]) -> list[Sequence[str]]:
    """What `is_incremental()` changes in a query, each from the FROM that it follows."""
    changes = difflib.SequenceMatcher(None, first, later, autojunk=False).get_opcodes()
    found = []
    for tag, old_start, old_end, start, end in changes:
        if tag != "equal":
            since = max((at for at in range(start) if later[at] == "FROM"), default=0)
            found += [first[old_start:old_end], later[since:end]]
    return found
