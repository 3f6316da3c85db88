"""`compare_refs`: finding each ref's base, and pricing the two."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kapso_cost.compare.comment import comment
from kapso_cost.compare.gates import Gates
from kapso_cost.compare.items import renamed_items, require_new_files
from kapso_cost.compare.outcome import Outcome, Side
from kapso_cost.contract.context import Estimator
from kapso_cost.contract.errors import KapsoCostError, WorktreeError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import Keywords, Options, from_keywords
from kapso_cost.engine.trial import Trial
from kapso_cost.runner.reply import failure_kind
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.refs import merge_base as find_merge_base
from kapso_cost.worktree.renames import renamed_files
from kapso_cost.worktree.repository import Repository

if TYPE_CHECKING:
    from typing_extensions import Unpack


_EMPTY = {
    "breakdown": {},
    "notes": ["It has nothing to price, so it costs 0, and only limits that are amounts apply."],
}


@dataclass(frozen=True, kw_only=True)
class Comparison(Outcome):
    """A ref beside its base, as `compare_refs` returns it. Their estimates are in one unit."""

    @property
    def markdown(self) -> str:
        """The comment for a pull request. It fits GitHub's limit, and quotes no error."""
        return comment([self])


@dataclass(frozen=True)
class Pairs:
    """The refs to price, and for each its base, or the error that says why it has none."""

    refs: Sequence[str]
    base_of: Mapping[str, str | WorktreeError]  # empty when no base was asked for

    @classmethod
    def find(
        cls,
        repository: Repository,
        refs: Sequence[str],
        base: str | None,
        *,
        merge_base: bool,
        uncommitted: bool = False,
    ) -> "Pairs":
        """Pair each ref with `base`, or with the commit where it left `base`.

        With `uncommitted`, a merge in progress counts as part of the ref's history.
        """
        if base is None:
            return cls(refs, {})
        forks = _merge_bases(repository, refs, base, uncommitted)
        if merge_base:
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


def compare_refs(
    estimator: Estimator,
    *,
    base: str,
    ref: str = "HEAD",
    repo: str | os.PathLike[str] = ".",
    merge_base: bool = False,
    cap: float | None = None,
    max_increase: str | float | Iterable[str | float] = (),
    max_item_increase: str | float | Iterable[str | float] = (),
    ignore_below: float = 0,
    **options: "Unpack[Keywords]",
) -> Comparison:
    """Price `base` and `ref`, and check the change against the limits, as `try --base` does.

    A limit on an increase is an amount, a percentage such as "10%", or a list of
    those. With `merge_base`, the base is the commit where `ref` left `base`. The
    options are those of `estimate_in_worktree`; `uncommitted` applies to `ref` alone.

    A ref that cannot be priced raises nothing: the verdict is "unchecked", and
    `error` says why. Raises `WorktreeError` if `repo` is no repository.
    """
    gates = Gates.parse(cap, max_increase, max_item_increase, ignore_below)
    checked = from_keywords(options)
    with Engine(repo) as engine:
        pairs = Pairs.find(
            engine.repository, [ref], base, merge_base=merge_base, uncommitted=checked.uncommitted
        )
        results = price_pairs(engine, estimator, pairs, checked, gates)
        [comparison] = (result for result in results if isinstance(result, Comparison))
    return comparison


def price_pairs(
    engine: Engine,
    estimator: Estimator,
    pairs: Pairs,
    options: Options,
    gates: Gates,
    jobs: int = 1,
) -> Generator[Side | Comparison, None, None]:
    """Yield each base, then a comparison for each ref. Closing it ends the estimates under way."""
    bases: dict[object, Side] = {}
    empty: list[Side] = []
    with contextlib.closing(_price_bases(engine, estimator, pairs.bases, options, jobs)) as sides:
        for base in sides:
            if _is_empty(base):
                empty.append(base)
                continue
            if base.estimate:
                options = dataclasses.replace(options, unit=base.estimate.unit)
            bases[base.ref] = base
            yield base
    with contextlib.closing(_price_heads(engine, estimator, pairs, options, jobs)) as sides:
        heads = list(sides) if empty else sides  # an empty base takes its unit from them
        for base in empty:
            bases[base.ref] = at_zero(base, options.unit or _first_unit(heads))
            yield bases[base.ref]
        for head in heads:
            yield _compare(engine, head, bases.get(pairs.base_of.get(head.ref)), options, gates)


def _price_bases(
    engine: Engine, estimator: Estimator, refs: Sequence[str], options: Options, jobs: int
) -> Generator[Side, None, None]:
    """Price each ref as committed. The first estimate sets the unit that the rest must have."""
    options = dataclasses.replace(options, uncommitted=False)
    while refs:
        batch = refs if options.unit else refs[:1]
        refs = refs[len(batch) :]
        with contextlib.closing(engine.estimate_many(estimator, batch, options, jobs)) as trials:
            for trial in trials:
                if isinstance(trial.result, CostEstimate):
                    options = dataclasses.replace(options, unit=trial.result.unit)
                yield _side(trial, options)


def _price_heads(
    engine: Engine, estimator: Estimator, pairs: Pairs, options: Options, jobs: int
) -> Generator[Side, None, None]:
    """Price each ref. One whose base could not be found gets that error, and is not priced."""
    errors = {ref: base for ref, base in pairs.base_of.items() if isinstance(base, WorktreeError)}
    ready = [ref for ref in pairs.refs if ref not in errors]
    with contextlib.closing(engine.estimate_many(estimator, ready, options, jobs)) as trials:
        for ref in pairs.refs:
            yield _side(Trial(ref, None, errors[ref]) if ref in errors else next(trials), options)


def _first_unit(sides: Iterable[Side]) -> str:
    return next((side.estimate.unit for side in sides if side.estimate), "units")


def _is_empty(side: Side) -> bool:
    """Whether a ref has nothing to price. Never if a submodule, which may have some, is missing."""
    return failure_kind(side.error) == "empty" and not side._missing_submodules


def at_zero(side: Side, unit: str) -> Side:
    estimate = CostEstimate(0, unit, "Nothing to price", _EMPTY)
    return dataclasses.replace(side, estimate=estimate, error=None, empty=True)


def _compare(
    engine: Engine, head: Side, base: Side | None, options: Options, gates: Gates
) -> Comparison:
    if not (head.estimate and base and base.estimate):
        return Comparison(head=head, base=base, _gates=gates)

    def ask_git() -> dict[str, str]:
        with engine.pinned(head.commit or head.ref, options) as pinned:
            return renamed_files(base.commit or base.ref, pinned)

    try:
        if base.empty:
            require_new_files(head.estimate, ask_git())
        renames = renamed_items(head.estimate, base.estimate, ask_git)
    except KapsoCostError as error:  # a renamed item would look new
        return Comparison(head=dataclasses.replace(head, estimate=None, error=error), base=base)
    return Comparison(head=head, base=base, _gates=gates, _renames=renames)


def _side(trial: Trial[CostEstimate], options: Options) -> Side:
    return Side(
        ref=trial.ref,
        commit=None if options.uncommitted else trial.commit,  # that commit was temporary
        estimate=trial.result if isinstance(trial.result, CostEstimate) else None,
        error=None if isinstance(trial.result, CostEstimate) else trial.result,
        seconds=trial.seconds,
        uncommitted=options.uncommitted,
        _missing_submodules=tuple(dict.fromkeys(trial.observed("lacked"))),
    )


def _merge_bases(
    repository: Repository, refs: Sequence[str], base: str, uncommitted: bool
) -> dict[str, str | WorktreeError]:
    known = Refs(repository)
    found: dict[str, str | WorktreeError] = {}
    for ref in refs:
        try:
            found[ref] = find_merge_base(repository, known, base, ref, uncommitted=uncommitted)
        except WorktreeError as error:
            found[ref] = error
    return found
