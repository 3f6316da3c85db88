"""Building a change's items at both refs, trial by trial, and finding where they differ.

An item is built only when something needs it. One that is unchanged, on inputs that were found to
be the same, is built once for both refs. So its own ties can do no harm.
"""

import contextlib
import datetime
import enum
import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.proof import rules
from kapso_cost.estimators.proof.findings import Finding, Judge, Outcome
from kapso_cost.estimators.proof.items import Item, Project
from kapso_cost.estimators.proof.reach import Change
from kapso_cost.estimators.proof.reading import Stage
from kapso_cost.estimators.proof.scratch import Cost, Scratch
from kapso_cost.estimators.proof.thinning import Thinner, reordered
from kapso_cost.estimators.sql.overlay.entries import Absent, Entry, View
from kapso_cost.estimators.sql.reading.tokens import Sql, render

BASE, HEAD = 0, 1
# An incremental model may count on running each day. A long time shows a day, month, quarter or
# year that is written in the place of the clock.
_YESTERDAY, _LONG_AGO = datetime.timedelta(days=1), datetime.timedelta(days=500)


class Trial(enum.Enum):
    """Each value starts a reason. Today's trial goes on from `EARLIER`.

    `LONG_AGO` is the earlier trial at its harshest, which nothing can go on from: dbt renders as
    for another target, and an item finds empty any table that it has stopped reading.
    """

    EARLIER = "on fewer rows, in another order, "
    LONG_AGO = "on fewer rows, in another order and at an earlier time, "
    TODAY = ""
    STORED = "starting from the stored table, "


class Trials:
    def __init__(self, change: Change, scratch: Scratch, shows_rows: bool) -> None:
        self._change, self._scratch = change, scratch
        self._judge = Judge(scratch, shows_rows)
        now = datetime.datetime.now(datetime.timezone.utc).replace(microsecond=0)
        self._thinner = thinned = Thinner(scratch, change.clues())
        self._stages = {
            Trial.EARLIER: Stage(scratch, now - _YESTERDAY, thinned),
            Trial.LONG_AGO: Stage(scratch, now - _LONG_AGO, thinned, is_another_target=True),
            Trial.TODAY: Stage(scratch, now),
            Trial.STORED: Stage(scratch, now),
        }
        self._outcomes: dict[tuple[int, str, Trial], Outcome] = {}
        self._findings: dict[tuple[str, Trial], Finding] = {}

    def finding(self, key: str) -> Finding:
        """Today's finding or, if that is fine, the first of another trial that is not.

        Ask for the items in the order of a run. Raises `OverLimit`.
        """
        change, today = self._change, self._finding(key, Trial.TODAY)
        if not (today.is_fine and all(change.pair(key))):
            return today
        others = [Trial.EARLIER] * change.needs_both_earlier_runs + [Trial.LONG_AGO]
        for trial in others + [Trial.STORED] * (key in change.on_stored_rows):
            found = self._finding(key, trial)
            is_spare = trial is Trial.LONG_AGO and change.needs_both_earlier_runs
            if not (found.is_fine or (is_spare and self._outcome(BASE, key, trial).failure)):
                return replace(found, reason=trial.value + found.reason)
        return today

    def timed_outcome(self, side: int, key: str) -> Outcome | None:
        """A run of an item on this side's own tables, such as the bill would pay for."""
        if not (item := self._project(side).items.get(key)):
            return None
        trial = Trial.STORED if item.keeps - item.creates else Trial.TODAY
        if side == HEAD and self._is_shared(key, trial):
            return self._run(item, self._before(side, key, trial), self._stages[trial])
        return self._outcome(side, key, trial)

    def _project(self, side: int) -> Project:
        return self._change.projects[side]

    def _finding(self, key: str, trial: Trial) -> Finding:
        trial = self._last_to_build(key, trial)
        if (key, trial) not in self._findings:
            old, new = self._change.pair(key)
            if not new:
                found = Finding("differs", "it is deleted")
            elif not old:
                found = self._judge.new(self._outcome(HEAD, key, trial), self._change.refs.base)
            elif self._is_shared(key, trial):
                found = Finding("same")
            else:
                found = self._compare(key, trial)
            self._findings[key, trial] = found
        return self._findings[key, trial]

    def _compare(self, key: str, trial: Trial) -> Finding:
        base, head = self._outcome(BASE, key, trial), self._outcome(HEAD, key, trial)
        found = self._judge.pair(base, head, self._change.refs.base)
        if found.status == "differs" and found.rows is not None:
            with contextlib.suppress(CannotPriceError):
                return self._explained(found, base)
        return found

    def _explained(self, found: Finding, base: Outcome) -> Finding:
        """Say so if the base differs from itself in the same way, on rows in another order."""
        if not rules.may_hang_on_order(base.item):
            return found
        stage = base.build.stage

        def backwards(source: Sql, name: Name) -> Name:
            if stage.thinned and not self._scratch.holds(name):
                source = self._scratch.named(name := stage.thinned(source, name))
            columns = self._scratch.columns_in(render(source))
            return reordered(self._scratch, f"SELECT * FROM {render(source)}", columns, name)

        turned = Stage(self._scratch, stage.now, functools.cache(backwards), reorders_ours=True)
        own = self._judge.pair(base, self._replay(base, turned), self._change.refs.base)
        counts_differ = found.rows != found.base_rows and own.rows == own.base_rows
        if own.status != "differs" or counts_differ or not {*found.columns} <= {*own.columns}:
            return found
        reason = (
            f"{found.reason}. But the base differs from itself there when its input comes in "
            "another order, so this may be only its own ties; break them at the base first"
        )
        return replace(found, status="unverifiable", reason=reason)

    def _is_shared(self, key: str, trial: Trial) -> bool:
        change = self._change
        if key in change.changed or key in change.collated_anew:
            return False
        if (
            key in change.keepers
            and trial is Trial.TODAY
            and not self._is_shared(key, Trial.EARLIER)
        ):
            return False
        parents = (each for each in change.refs.head.parents[key] if each in change.buildable)
        return all(self._finding(parent, trial).is_identical for parent in parents)

    def _last_to_build(self, key: str, trial: Trial) -> Trial:
        is_as_today = trial is Trial.STORED and key not in self._change.on_stored_rows
        return Trial.TODAY if is_as_today else trial

    def _outcome(self, side: int, key: str, trial: Trial) -> Outcome:
        trial = self._last_to_build(key, trial)
        if side == HEAD and key in self._change.refs.base.items and self._is_shared(key, trial):
            side = BASE
        if (side, key, trial) not in self._outcomes:
            item, before = self._project(side).items[key], self._before(side, key, trial)
            stage, unread = self._stages[trial], self._change.unread.get(key)
            if trial is Trial.LONG_AGO and unread:
                stage = replace(stage, thinned=functools.partial(self._thinner.or_empty, unread))
            self._outcomes[side, key, trial] = self._run(item, before, stage)
        return self._outcomes[side, key, trial]

    def _before(self, side: int, key: str, trial: Trial) -> dict[Name, Entry]:
        """What the last run has left of the tables that keep rows, and this run so far."""
        change, project = self._change, self._project(side)
        above = [each for each in project.above([key]) if each in change.buildable]
        kept = project.items[key].keeps
        entries: dict[Name, Entry] = dict.fromkeys(change.made, Absent())
        if trial is Trial.STORED:
            entries = {name: entry for name, entry in entries.items() if name not in kept}
        elif trial is Trial.TODAY and key in change.refs.base.items:
            for writer in self._writers(project, kept):
                left = self._outcome(side, writer, Trial.EARLIER)
                entries |= {name: left.written[name] for name in kept & left.written.keys()}
        for each in above:
            entries |= self._outcome(side, each, trial).written
        return entries

    def _writers(self, project: Project, names: frozenset[Name]) -> Iterator[str]:
        items = project.items.items() if names else ()
        return (key for key, item in items if item.writes & names and key in self._change.buildable)

    def _run(self, item: Item, before: Mapping[Name, Entry], stage: Stage) -> Outcome:
        build = item.new_build(stage, before)
        failure = Finding("unverifiable", item.problem) if item.problem else None
        if not failure:
            try:
                item.run(build)
            except CannotPriceError as error:
                failure = Finding.of(error)
        return Outcome(item, before, build, failure)

    def _replay(self, outcome: Outcome, stage: Stage) -> Outcome:
        build = outcome.item.new_build(stage, outcome.before)
        for step in outcome.build.steps:
            step(build)
        return Outcome(outcome.item, outcome.before, build)

    def cost(self, outcome: Outcome, side: int, key: str, is_repeat: bool) -> Cost:
        """What a run cost, or costs again. A view that no item reads counts as one read of it."""
        project, stage = self._project(side), outcome.build.stage
        builds = [self._replay(outcome, stage).build] if is_repeat else []
        cost = (builds[0] if builds else outcome.build).cost
        if all(project.items[child].is_check for child in project.children[key]):
            for name in (name for name, each in outcome.written.items() if isinstance(each, View)):
                builds.append(outcome.item.new_build(stage, {**outcome.before, **outcome.written}))
                builds[-1].result(name)
                cost += builds[-1].cost
        self._scratch.drop(name for build in builds for name in build.own)
        return cost
