"""Pricing refs, each after the base that it is compared with."""

import contextlib
import dataclasses
import warnings
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

from kapso_cost.cli.compare.gates import Gates
from kapso_cost.cli.compare.verdict import Verdict
from kapso_cost.contract.errors import WorktreeError
from kapso_cost.contract.text import clip
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import Options
from kapso_cost.engine.trial import Trial
from kapso_cost.worktree.ancestry import merge_base
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository


@dataclass(frozen=True)
class Plan:
    refs: Sequence[str]
    base_of: Mapping[str, str | WorktreeError]  # empty without a base

    @classmethod
    def of(
        cls, repository: Repository, refs: Sequence[str], base: str | None, *, at_fork: bool
    ) -> "Plan":
        if base is None:
            return cls(refs, {})
        forks = _forks(repository, refs, base)
        if at_fork:
            return cls(refs, forks)
        if behind := [ref for ref, fork in forks.items() if isinstance(fork, str) and fork != base]:
            warnings.warn(
                f"{base} has commits that are not in {clip(', '.join(behind), 200)}, so what "
                "they saved or added shows as a change here; --merge-base leaves them out",
                stacklevel=1,
            )
        return cls(refs, dict.fromkeys(refs, base))

    @property
    def bases(self) -> list[str]:
        return list(dict.fromkeys(base for base in self.base_of.values() if isinstance(base, str)))


def _forks(
    repository: Repository, refs: Sequence[str], base: str
) -> dict[str, str | WorktreeError]:
    known = Refs(repository)
    forks: dict[str, str | WorktreeError] = {}
    for ref in refs:
        try:
            forks[ref] = merge_base(repository, known, base, ref)
        except WorktreeError as error:
            forks[ref] = error
    return forks


def price(
    engine: Engine, estimator: str, plan: Plan, options: Options, gates: Gates, jobs: int
) -> Generator[Verdict, None, None]:
    """A verdict for each base, and then for each ref. Closing it ends the estimates under way."""
    bases: dict[str | None, Verdict] = {}
    waiting = plan.bases
    while waiting:
        # Only like units can be compared, so the first estimate sets the unit for all.
        batch = waiting if options.unit else waiting[:1]
        waiting = waiting[len(batch) :]
        committed = dataclasses.replace(options, uncommitted=False)
        with contextlib.closing(engine.estimate_many(estimator, batch, committed, jobs)) as trials:
            for trial in trials:
                bases[trial.ref] = base = Verdict(trial, is_base=True)
                if base.estimate:
                    options = dataclasses.replace(options, unit=base.estimate.unit)
                yield base
    ready = [ref for ref in plan.refs if not isinstance(plan.base_of.get(ref), WorktreeError)]
    with contextlib.closing(engine.estimate_many(estimator, ready, options, jobs)) as trials:
        for ref in plan.refs:
            if isinstance(against := plan.base_of.get(ref), WorktreeError):
                yield Verdict(Trial(ref, None, against), uncommitted=options.uncommitted)
            else:
                yield Verdict(
                    next(trials), bases.get(against), gates, uncommitted=options.uncommitted
                )
