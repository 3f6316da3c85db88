"""The adapter that lets an unmodified Kapso call an estimator through us."""

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex, TypedDict, overload

from kapso_cost.contract.context import Estimator, Function
from kapso_cost.contract.errors import EstimatorCrashedError, UnknownRefError
from kapso_cost.contract.estimate import for_caller
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import (
    DEFAULT_MEMORY_LIMIT,
    DEFAULT_TIMEOUT,
    Env,
    Options,
    require_function,
)
from kapso_cost.engine.recovery import Recovery
from kapso_cost.engine.trial import ESTIMATOR, FACTS, Result, Role, Trial
from kapso_cost.runner import invocation
from kapso_cost.worktree.pathspecs import Paths
from kapso_cost.worktree.refs import Pinned, Refs
from kapso_cost.worktree.repository import Repository

if TYPE_CHECKING:
    from typing_extensions import Unpack

Adapted = Callable[[Any], Any]


class _Keywords(TypedDict, total=False):
    timeout: float | None
    memory_limit: int | None
    env: Env | None
    paths: Paths | None
    retries: int
    fallback: Estimator | None
    writable: Paths | None
    unit: str | None
    refuse_at: float | None


@overload
def isolated(estimator: Estimator, **options: "Unpack[_Keywords]") -> Adapted: ...
@overload
def isolated(**options: "Unpack[_Keywords]") -> Callable[[Estimator], Adapted]: ...
def isolated(
    estimator: Estimator | None = None,
    *,
    timeout: float | None = DEFAULT_TIMEOUT,
    memory_limit: int | None = DEFAULT_MEMORY_LIMIT,
    env: Env | None = None,
    paths: Paths | None = None,
    retries: int = 0,
    fallback: Estimator | None = None,
    writable: Paths | None = None,
    unit: str | None = None,
    refuse_at: float | None = None,
) -> Adapted:
    """Give an estimator that Kapso calls every guarantee of `estimate_in_worktree`.

    It does the same under any other caller, within that caller's own limits.
    Use it as a decorator, or on a dotted name that this process should never
    import. A failure is tried again `retries` times, and then raised, unless a
    `fallback` estimator answers: its estimate says why in `metadata["fallback"]`.

    With `refuse_at`, a candidate that is at fault (`CannotPriceError`) gets that
    amount at once, with the reason as its basis. Set it just above the cap.
    """
    options = Options(
        timeout=timeout, memory_limit=memory_limit, env=env, paths=paths, writable=writable,
        unit=unit,
    )  # fmt: skip
    recovery = Recovery(retries, fallback, refuse_at, unit)

    def adapt(function: Estimator) -> Adapted:
        require_function("estimator", function)
        return _Isolated(function, options, dataclasses.replace(recovery))

    return adapt if estimator is None else adapt(estimator)


class _Isolated:
    def __init__(self, estimator: Estimator, options: Options, recovery: Recovery) -> None:
        if not isinstance(estimator, str):
            functools.update_wrapper(self, estimator, updated=())
        self._estimator = estimator
        self._options = options
        self._recovery = recovery

    def __call__(self, context: Any) -> Any:
        attempt = _attempts(ESTIMATOR, context, self._options)
        return for_caller(self._recovery.estimate(attempt, self._for_child()), context)

    def forward_call(
        self, role: Role[Result], bind: Callable[[Estimator], Function], context: Any
    ) -> Result:
        """Call `bind(estimator)` in isolation, with no retry and no timeout of its own."""
        options = dataclasses.replace(self._options, timeout=None)
        return _attempts(role, context, options)(bind(self._for_child()))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return self._importable_name() or super().__reduce_ex__(protocol)

    def _for_child(self) -> Estimator:
        """The estimator in picklable form. A decorated function's name now means this wrapper."""
        name = self._importable_name()
        return f"{self.__module__}:{name}.__wrapped__" if name else self._estimator

    def _importable_name(self) -> str | None:
        name = getattr(self, "__qualname__", "")
        found = getattr(sys.modules.get(self.__module__), name, None)
        return name if found is self and self.__module__ != "__main__" else None


def _attempts(role: Role[Result], context: Any, options: Options) -> Callable[[Function], Result]:
    """Return `attempt(function)`, which calls it in a child, on the caller's commit."""
    theirs = Repository.open(context.workspace_dir)
    pinned = _pin(Refs(theirs), context)
    engine = _engine_of(theirs.common_dir, os.getpid())
    options = dataclasses.replace(
        options,
        iteration=context.iteration,
        goal=context.goal,
        node=context.node,
        timeout=None if _is_debugged() else options.timeout,
        paths=theirs.loan.paths if theirs.loan and options.paths is None else options.paths,
    )

    def attempt(function: Function) -> Result:
        trial = engine.call(role, function, context.git_ref, pinned, options)
        if invocation.current:
            _report_to_outer_call(trial, options)
        return trial.unwrap()

    return attempt


def _report_to_outer_call(trial: Trial[Any], options: Options) -> None:
    """Pass on what happened, for the contract checks, even where a fallback hides it."""
    invocation.observe(each for each in trial.observations if each[0] in FACTS)
    invocation.observe(("path", str(path)) for path in options.paths or ())
    if isinstance(trial.result, EstimatorCrashedError):
        invocation.observe([("crash", str(trial.result))])


def _is_debugged() -> bool:
    return bool(invocation.current and invocation.current.debug)


def _pin(refs: Refs, context: Any) -> Pinned:
    """Pin the commit that the caller checked out, under the caller's names."""
    head = refs.pin("HEAD")
    git_ref = head.commit
    with contextlib.suppress(UnknownRefError):
        if refs.pin(context.git_ref).commit == head.commit:
            git_ref = context.git_ref
    # Kapso says "main" for a first candidate's parent, whether or not there is one.
    return dataclasses.replace(head, git_ref=git_ref, parent_ref=context.parent_ref)


@functools.lru_cache(maxsize=2)  # an evicted engine removes its trees when collected
def _engine_of(common_dir: Path, pid: int) -> Engine:
    # In a nested call, the inner child's output counts as the outer call's.
    echo = (lambda: functools.partial(os.write, 2)) if invocation.current else None
    return Engine(common_dir, echo=echo, debug=_is_debugged())
