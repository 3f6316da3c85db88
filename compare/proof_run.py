"""Building a ref beside its base, to prove that it gives the same tables for less."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from kapso_cost.compare.comparison import Comparison, Pairs, at_zero
from kapso_cost.compare.items import renamed_items, require_new_files
from kapso_cost.compare.outcome import Side
from kapso_cost.contract import errors
from kapso_cost.contract.context import Estimator
from kapso_cost.contract.errors import KapsoCostError, WorktreeError
from kapso_cost.contract.proof import Terms, Verification
from kapso_cost.contract.values import require_non_negative
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import Keywords, Options, from_keywords, require_limit
from kapso_cost.engine.trial import Role
from kapso_cost.runner.client import Stop, never
from kapso_cost.runner.loading import load, name_of
from kapso_cost.worktree.refs import Pinned
from kapso_cost.worktree.renames import renamed_files

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_DEADLINE = 3600.0

_SWEEP_SECONDS = 60
_VERIFIER = Role("estimator", Verification, Verification.model_validate)
_KILLED = (errors.EstimatorTimeoutError, errors.EstimatorMemoryError, errors.EstimatorCrashedError)


def verify_refs(
    estimator: Estimator,
    *,
    base: str,
    cap: float,
    ref: str = "HEAD",
    repo: str | os.PathLike[str] = ".",
    merge_base: bool = False,
    show_rows: bool = False,
    deadline: float = DEFAULT_DEADLINE,
    accept: str | Iterable[str] = (),
    append_only: bool = False,
    **options: "Unpack[Keywords]",
) -> Comparison:
    """Build what the change reaches at both refs, and compare the tables, as `verify` does.

    `estimator` is a SQL estimator or `Dbt`, bare or in `isolated` or `calibrated`. If all that
    might be sent is priced over `cap`, nothing is built. `accept` has globs for the items that are
    meant to differ. `append_only` declares that source rows arrive in time order and never change.
    The result's `proof` has rows of the user's data only with `show_rows`. `deadline` is in
    seconds, and the rest is as for `compare_refs`.

    The verdict is "passed" only if the results are the same. It is "unchecked", with no `proof`,
    if a ref cannot be priced or the warehouse fails, and then `error` says why.
    """
    require_limit("deadline", deadline)
    terms = Terms(
        cap=require_non_negative("cap", cap),
        seconds=deadline or DEFAULT_DEADLINE,
        show_rows=bool(show_rows),
        accept=(accept,) if isinstance(accept, str) else tuple(accept),
        append_only=append_only,
    )
    checked = from_keywords(options)
    with Engine(repo) as engine:
        return verify_pair(engine, estimator, ref, base, merge_base, checked, terms)


def verify_pair(
    engine: Engine,
    estimator: Estimator,
    ref: str,
    base: str,
    merge_base: bool,
    options: Options,
    terms: Terms,
) -> Comparison:
    pairs = Pairs.find(
        engine.repository, [ref], base, merge_base=merge_base, uncommitted=options.uncommitted
    )
    head, old = Side(ref=ref, uncommitted=options.uncommitted), None
    try:
        if isinstance(fork := pairs.base_of[ref], WorktreeError):
            raise fork
        with engine.pinned(fork, replace(options, uncommitted=False)) as pinned:
            old = Side(ref=fork, commit=pinned.commit)
        with engine.pinned(ref, options) as pinned:
            head = replace(head, commit=None if options.uncommitted else pinned.commit)
            found = verify(engine, estimator, head.name, pinned, old.commit, options, terms)
            renamed = renamed_files(old.commit or fork, pinned)
        return _compared(found, head, old, renamed)
    except KapsoCostError as error:
        return Comparison(head=replace(head, error=error), base=old, _is_verified=True)


def _compared(found: Verification, head: Side, base: Side, renamed: dict[str, str]) -> Comparison:
    ours, theirs = found.head, found.base
    head, base = replace(head, estimate=ours), replace(base, estimate=theirs)
    if ours and found.is_base_empty:
        require_new_files(ours, renamed)
        base = at_zero(base, ours.unit)
    elif theirs and not ours:
        head = at_zero(head, theirs.unit)
    renames = renamed_items(ours, theirs, lambda: renamed) if ours and theirs else {}
    return Comparison(head=head, base=base, proof=found.proof, _renames=renames)


def verify(
    engine: Engine,
    estimator: Estimator,
    ref: str,
    pinned: Pinned,
    base: str | None,
    options: Options,
    terms: Terms,
    stop: Stop = never,
) -> Verification:
    """Price a commit, and prove it against the commit `base`, in one child.

    With no base, every item is new. Raises `EstimatorError` or `WorktreeError`.
    """
    memory = int(options.memory_limit // 2) if options.memory_limit else None
    renamed = renamed_files(base, pinned) if base else {}
    task = _Task(base, replace(terms, memory=memory, pricing_seconds=options.timeout), renamed)
    try:
        child, limits = _Verifier(estimator, task), replace(options, timeout=terms.seconds)
        return engine.call(_VERIFIER, child, ref, pinned, limits, stop).unwrap()
    except _KILLED:
        with contextlib.suppress(KapsoCostError):
            sweeper = _Verifier(estimator, None)
            engine.call(_VERIFIER, sweeper, ref, pinned, replace(options, timeout=_SWEEP_SECONDS))
        raise


class _Task(NamedTuple):
    base: str | None
    terms: Terms
    renamed: dict[str, str]


class _Verifier:
    """Runs in the child instead of the estimator, and takes its name for error messages.

    With no task, it drops the tables that a killed child has left.
    """

    def __init__(self, estimator: Estimator, task: _Task | None) -> None:
        self._estimator, self._task = estimator, task
        self.__module__, self.__qualname__ = re.split(r"[.:](?=[^.:]*$)", name_of(estimator))

    def __call__(self, context: Any) -> Verification:
        from kapso_cost.estimators.proof import task

        estimator = load(self._estimator)
        if forward := getattr(type(estimator), "forward_call", None):  # `isolated`, `calibrated`
            found: Verification = forward(estimator, _VERIFIER, self._for, context)
            return found
        if self._task:
            return task.verify(estimator, context.workspace_dir, *self._task)
        task.sweep(estimator)
        return Verification()

    def _for(self, estimator: Estimator) -> "_Verifier":
        return _Verifier(estimator, self._task)
