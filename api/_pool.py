"""The way of one estimate: pin, check out, call, validate, discard."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from kapso_cost._options import Options, require_count, require_function
from kapso_cost.contract.context import Estimator, IterationEvaluationContext, NodeFields, PlainNode
from kapso_cost.contract.errors import KapsoCostError, WorktreeError
from kapso_cost.contract.estimate import CostEstimate, as_estimate
from kapso_cost.runner.call import Conditions, Reply, StartAgain, call
from kapso_cost.runner.client import ForkServer, Sink, Stop, absolute_sys_path
from kapso_cost.worktree.command import GitFailure, clean_environment
from kapso_cost.worktree.refs import Pinned, Refs
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.trees import Trees


@dataclass(frozen=True)
class Trial:
    """One estimator on one ref: the estimate or the error, and what else was seen."""

    ref: str
    commit: str | None
    result: CostEstimate | KapsoCostError
    seconds: float = 0.0
    workspace: str = ""
    touched: Sequence[str] = ()
    leftovers: Sequence[str] = ()
    objections: Sequence[str] = ()

    def unwrap(self) -> CostEstimate:
        if isinstance(self.result, KapsoCostError):
            raise self.result
        return self.result


class Pool:
    """A repository's worktrees and a fork server, behind every entry point."""

    def __init__(
        self,
        repository: Repository,
        server: ForkServer,
        *,
        reuse: bool = True,
        echo: Callable[[], Sink] | None = None,
        debug: bool = False,
    ) -> None:
        self.repository = repository
        self.server = server
        self.trees = Trees(repository, reuse=reuse)
        self._echo = echo
        self._debug = debug
        self._owner = os.getpid()
        self._closed = False
        self._calls = 0
        self._idle = threading.Condition()

    def trial(
        self, estimator: Estimator, ref: str, options: Options, stop: Stop = lambda: False
    ) -> Trial:
        """Estimate one ref. A failure is the trial's result, and is not raised."""
        require_function("estimator", estimator)
        start, commit = time.monotonic(), None
        try:
            pinned = Refs(self.repository).pin(ref, options.parent_ref)
            commit = pinned.commit
            trial = self.trial_at(estimator, ref, pinned, options, stop)
        except WorktreeError as error:
            trial = Trial(ref, commit, error)
        return dataclasses.replace(trial, seconds=time.monotonic() - start)

    def trial_at(
        self,
        estimator: Estimator,
        ref: str,
        pinned: Pinned,
        options: Options,
        stop: Stop = lambda: False,
    ) -> Trial:
        reply, workspace, touched = self.call(estimator, pinned, options, stop)
        if reply.missing:
            hint = self._hint(Path(reply.missing), workspace, ref, pinned, options)
            reply = dataclasses.replace(
                reply, problem=reply.problem.replace(f"{workspace}/", "") + hint
            )
        result = _validate(reply, options.unit)
        return Trial(
            ref,
            pinned.commit,
            result.error(estimator, ref) if isinstance(result, Reply) else result,
            workspace=str(workspace),
            touched=touched,
            leftovers=reply.leftovers,
            objections=reply.objections,
        )

    def trials(
        self, estimator: Estimator, refs: Iterable[str], options: Options, jobs: int
    ) -> Generator[Trial, None, None]:
        """A trial for each ref, in order. Closing the generator ends those under way."""
        require_count("jobs", jobs, least=1)
        abandoned = threading.Event()
        executor = ThreadPoolExecutor(jobs)
        try:
            yield from executor.map(
                lambda ref: self.trial(estimator, ref, options, abandoned.is_set), refs
            )
        finally:
            abandoned.set()
            executor.shutdown(cancel_futures=True)

    def call(
        self,
        function: Estimator,
        pinned: Pinned,
        options: Options,
        stop: Stop,
        accept: Callable[[object], BaseModel] = as_estimate,
    ) -> tuple[Reply, Path, list[str]]:
        """Call a function on a worktree. Also returns where that was, and what was written."""
        conditions = self._conditions(options, stop)
        while True:
            with (
                contextlib.suppress(StartAgain),
                self._in_use(),
                self.trees.lend(pinned, options.paths) as worktree,
            ):
                context = _context(pinned, worktree.path, options)
                reply = call(self.server, function, context, conditions, accept)
                return reply, worktree.path, worktree.touched()

    def ask(
        self,
        function: Estimator,
        argument: object,
        options: Options,
        stop: Stop = lambda: False,
        accept: Callable[[object], BaseModel] = as_estimate,
    ) -> Reply:
        """Call a function in a child, with no worktree. With no argument, only import it."""
        conditions = self._conditions(options, stop)
        while True:
            with contextlib.suppress(StartAgain):
                return call(self.server, function, argument, conditions, accept)

    def close(self) -> None:
        """End the calls under way, and remove the trees. The server is its owner's to close."""
        with self._idle:
            self._closed = True
            self._idle.wait_for(lambda: not self._calls)
        self.trees.close()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        if os.getpid() != self._owner:
            raise RuntimeError("a pool cannot cross a fork; open one in each process")
        with self._idle:
            if self._closed:
                raise RuntimeError("this pool is closed")
            self._calls += 1
        try:
            yield
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def _conditions(self, options: Options, stop: Stop) -> Conditions:
        return Conditions(
            options.environment(clean_environment()),
            [*filter(None, [options.import_from]), *absolute_sys_path()],
            options.timeout,
            options.memory_limit,
            stop=lambda: self._closed or stop(),
            echo=self._echo() if self._echo else None,
            debug=self._debug,
        )

    def _hint(
        self, missing: Path, workspace: Path, ref: str, pinned: Pinned, options: Options
    ) -> str:
        """Why a file that the user expected was not in the worktree."""
        if workspace not in missing.parents:
            return ""
        path, working_copy = str(missing.relative_to(workspace)), self.repository.working_copy
        if options.paths is not None and "*" in path:
            return f". Only these paths were checked out: {', '.join(map(str, options.paths))}"
        with contextlib.suppress(GitFailure):  # a partial clone may lack the trees
            if self.repository.entry(pinned.commit, path):
                if options.paths is not None:
                    return f". {path} exists at {ref!r}, but is outside paths; add it there"
            elif working_copy and (working_copy / path).exists():
                return f". {path} is in your working copy, but is not committed at {ref!r}"
        return ""


def _context(pinned: Pinned, workspace: Path, options: Options) -> IterationEvaluationContext:
    node = options.node
    if node is None or isinstance(node, NodeFields):
        plain = PlainNode(options.iteration - 1, pinned.git_ref, pinned.parent_ref)
        vars(plain).update(node or {})
        node = plain
    return IterationEvaluationContext(
        iteration=options.iteration,
        goal=options.goal,
        workspace_dir=workspace,
        git_ref=pinned.git_ref,
        parent_ref=pinned.parent_ref,
        node=node,
        commit=pinned.commit,
    )


def _validate(reply: Reply, unit: str | None) -> CostEstimate | Reply:
    """The estimate, or the reply as a failure."""
    estimate = reply.validated(CostEstimate)
    if isinstance(estimate, CostEstimate) and unit is not None and estimate.unit != unit:
        problem = f"its unit is {estimate.unit!r:.200}, but {unit!r} is expected"
        return dataclasses.replace(reply, failure="invalid", problem=problem)
    return estimate
