"""`estimate_in_worktree` for one estimate, and `EstimatorPool` for many."""

import contextlib
import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from kapso_cost.contract.context import Estimator
from kapso_cost.contract.errors import KapsoCostError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import (
    DEFAULT_MEMORY_LIMIT,
    DEFAULT_TIMEOUT,
    Env,
    Keywords,
    Options,
    from_keywords,
)
from kapso_cost.kapso_host import OFFLINE
from kapso_cost.worktree.command import clean_environment
from kapso_cost.worktree.pathspecs import Paths

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_ASYNC_CALLS = 32


def estimate_in_worktree(
    estimator: Estimator,
    *,
    repo: str | os.PathLike[str] = ".",
    ref: str = "HEAD",
    parent_ref: str | None = None,
    iteration: int = 1,
    goal: str = "",
    node: object = None,
    unit: str | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    memory_limit: int | None = DEFAULT_MEMORY_LIMIT,
    env: Env | None = None,
    paths: Paths | None = None,
    uncommitted: bool = False,
    writable: Paths | None = None,
) -> CostEstimate:
    """Check `ref` out in a temporary worktree, and price it in an isolated child.

    `estimator` is a callable, or a dotted name that the child imports from this
    process's `sys.path`. `parent_ref` defaults to the commit's first parent.
    `timeout` is in seconds and `memory_limit` in bytes; None is no limit. `env`
    overrides variables, and removes those set to None. `paths` limits the
    checkout to those files, folders or globs. `uncommitted` prices the working
    copy, as `git add -A` would take it. With `writable`, even an empty list, the
    child can write only there, in its worktree and in a temporary folder.

    Whatever the estimator does, the repository is unchanged, and its worktree
    and processes are gone when this returns or raises. Raises `WorktreeError`
    for the repository or ref, and `EstimatorError` for the estimator.
    """
    options = Options(
        parent_ref=parent_ref, iteration=iteration, goal=goal, node=node, unit=unit,
        timeout=timeout, memory_limit=memory_limit, env=env, paths=paths,
        uncommitted=uncommitted, writable=writable,
    )  # fmt: skip
    with Engine(repo, reuse=False) as engine:
        return engine.estimate(estimator, ref, options).unwrap()


class EstimatorPool:
    """Makes many estimates on one repository, checking out only the files that differ.

    Checked-out files are reused, and the `preload` modules are imported once.
    Every call still has a new child, a new path and new git state, and all the
    guarantees of `estimate_in_worktree`. Thread-safe. Use it in a `with` block.
    """

    def __init__(self, repo: str | os.PathLike[str] = ".", *, preload: Iterable[str] = ()) -> None:
        if isinstance(preload, str):
            raise TypeError(f"preload must be a list; write preload=[{preload!r}]")
        self._engine = Engine(repo, own_server=True)
        self._threads = ThreadPoolExecutor(_MOST_ASYNC_CALLS)  # asyncio's own are for short work
        try:
            self._engine.server.preload(preload, {**OFFLINE, **clean_environment()})
        except BaseException:
            self.close()
            raise

    def estimate(
        self, estimator: Estimator, *, ref: str = "HEAD", **options: "Unpack[Keywords]"
    ) -> CostEstimate:
        """Price a ref of this pool's repository. The options are `estimate_in_worktree`'s."""
        return self._engine.estimate(estimator, ref, from_keywords(options)).unwrap()

    async def estimate_async(
        self, estimator: Estimator, *, ref: str = "HEAD", **options: "Unpack[Keywords]"
    ) -> CostEstimate:
        """Price a ref without blocking asyncio's loop. 32 run at a time, and the rest wait.

        Cancelling it ends the child before the cancellation is raised.
        """
        import asyncio

        self._engine.require_open()
        cancelled = threading.Event()
        call = self._threads.submit(
            self._engine.estimate, estimator, ref, from_keywords(options), cancelled.is_set
        )
        try:
            return (await asyncio.wrap_future(call)).unwrap()
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.gather(asyncio.wrap_future(call), return_exceptions=True)
            raise

    def estimate_many(
        self,
        estimator: Estimator,
        refs: Iterable[str],
        *,
        jobs: int = 1,
        **options: "Unpack[Keywords]",
    ) -> list[CostEstimate | KapsoCostError]:
        """Price refs, `jobs` at a time, and return an estimate or an error for each, in order."""
        if isinstance(refs, str):
            raise TypeError(f"refs must be a list; write [{refs!r}]")
        trials = self._engine.estimate_many(estimator, refs, from_keywords(options), jobs)
        with contextlib.closing(trials):
            return [trial.result for trial in trials]

    def close(self) -> None:
        """End any calls under way, and leave no folder or process behind."""
        self._engine.close()
        self._threads.shutdown()

    def __enter__(self) -> "EstimatorPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
