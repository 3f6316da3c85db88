"""The engine behind every estimate."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kapso_cost.contract.context import Function, IterationEvaluationContext, NodeFields, PlainNode
from kapso_cost.contract.errors import EstimatorError, WorktreeError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.engine.options import Options, require_count, require_function
from kapso_cost.engine.trial import (
    ESTIMATOR,
    Result,
    Role,
    Trial,
    explain_denied_write,
    explain_missing_file,
)
from kapso_cost.estimators.confinement import (
    remove_abandoned_folders,
    rules,
    shared_memory,
    writable_here,
)
from kapso_cost.runner.call import Conditions, call
from kapso_cost.runner.client import (
    ForkServer,
    Sink,
    Stop,
    absolute_sys_path,
    do_nothing,
    never,
    shared_server,
)
from kapso_cost.runner.reply import Reply
from kapso_cost.worktree import uncommitted
from kapso_cost.worktree.batch import Batches
from kapso_cost.worktree.command import clean_environment
from kapso_cost.worktree.latest import LatestRefs
from kapso_cost.worktree.refs import GitQueries, Pinned, Refs
from kapso_cost.worktree.repository import Repository, git_in
from kapso_cost.worktree.trees import Trees, Worktree

_MOST_PATHS = 200  # the most written paths to report for one call


class Engine:
    """A repository, its worktrees and a fork server. Thread-safe. Use it in a `with` block.

    With `reuse`, checked-out files are kept between calls. Without it, the first
    call sees the refs as they were when the engine was made. `echo` makes a sink
    for each child's output, and `debug` hands the children our terminal.
    """

    def __init__(
        self,
        repo: str | os.PathLike[str],
        *,
        reuse: bool = True,
        own_server: bool = False,
        echo: Callable[[], Sink] | None = None,
        debug: bool = False,
    ) -> None:
        with contextlib.ExitStack() as resources:
            self.server = ForkServer() if own_server else shared_server()
            if own_server:
                resources.callback(self.server.close)
            self.server.start()  # it starts up while we wait for git
            batches = resources.enter_context(contextlib.closing(Batches())) if reuse else None
            # These run while another git finds the repository.
            early = (
                [] if reuse else [resources.enter_context(GitQueries(git_in(repo), look_up=True))]
            )
            self.repository = dataclasses.replace(Repository.open(repo), batches=batches)
            self._early_queries = [] if self.repository.needs_own_git else early
            self._latest_refs = LatestRefs(self.repository) if reuse else None
            self.trees = Trees(self.repository, reuse=reuse)
            resources.callback(self.trees.close)
            self._resources = resources.pop_all()
        self._echo = echo
        self._debug = debug
        self._owner = os.getpid()
        self._closed = False
        self._calls = 0
        self._lock = threading.Condition()

    def estimate(
        self, estimator: Function, ref: str, options: Options, stop: Stop = never
    ) -> Trial[CostEstimate]:
        """Price one ref. A failure is the trial's result, and is not raised."""
        require_function("estimator", estimator)
        start, commit = time.monotonic(), None
        try:
            with self.pinned(ref, options) as pinned:
                commit = pinned.commit
                trial = self.call(ESTIMATOR, estimator, ref, pinned, options, stop)
        except WorktreeError as error:
            trial = Trial(ref, commit, error)
        return dataclasses.replace(trial, seconds=time.monotonic() - start)

    def estimate_many(
        self, estimator: Function, refs: Iterable[str], options: Options, jobs: int
    ) -> Generator[Trial[CostEstimate], None, None]:
        """Yield a trial for each ref, in order. Closing the generator ends those under way."""
        require_count("jobs", jobs, least=1)
        abandoned = threading.Event()
        executor = ThreadPoolExecutor(jobs)
        try:
            yield from executor.map(
                lambda ref: self.estimate(estimator, ref, options, abandoned.is_set), refs
            )
        finally:
            abandoned.set()
            executor.shutdown(cancel_futures=True)

    def pinned(self, ref: str, options: Options) -> contextlib.AbstractContextManager[Pinned]:
        """Resolve `ref` to a commit. A commit of uncommitted changes lasts only for the block."""
        parent_ref = options.parent_ref
        if options.uncommitted:
            if ref != "HEAD":
                raise ValueError(f"uncommitted changes are on top of HEAD, so leave out {ref!r}")
            return uncommitted.pin(self.repository, parent_ref)
        if self._latest_refs:
            return contextlib.nullcontext(self._latest_refs().pin(ref, parent_ref))
        with self._lock:
            started = self._early_queries.pop() if self._early_queries else None
        return contextlib.nullcontext(Refs.pin_once(self.repository, ref, parent_ref, started))

    def call(
        self,
        role: Role[Result],
        function: Function,
        ref: str,
        pinned: Pinned,
        options: Options,
        stop: Stop = never,
    ) -> Trial[Result]:
        """Check `pinned` out, call `function` on it in a child. Raises `WorktreeError`."""
        reply = None
        while reply is None:
            with self._in_use(), self.trees.lend(pinned, options.paths) as worktree:
                context = _context(pinned, worktree.path, options)
                reply = self._in_child(role, function, context, options, stop, worktree)
                seen = [("wrote", path) for path in worktree.touched()[:_MOST_PATHS]]
        reply = explain_missing_file(reply, worktree.path, ref, pinned, options)
        seen += [("lacked", path) for path in worktree.empty_submodules]
        seen += [("worktree", str(worktree.path)), *reply.observations]
        result = role.validate(reply, function, ref, options.unit)
        return Trial(ref, pinned.commit, result, observations=seen)

    def ask(
        self,
        role: Role[Result],
        function: Function,
        ref: str,
        argument: object,
        options: Options,
        stop: Stop = never,
    ) -> Result | EstimatorError:
        """Call a function about `ref` in a child, with no worktree."""
        reply = self._without_tree(role, function, argument, options, stop)
        return role.validate(reply, function, ref)

    def import_error(
        self, role: Role[Result], function: Function, options: Options
    ) -> EstimatorError | None:
        """Load a function in a child without calling it, and return the error, if any."""
        reply = self._without_tree(role, function, None, options, never)
        return reply.error(function, "", role.name) if reply.failure else None

    def require_open(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("a pool cannot cross a fork; open one in each process")
        if self._closed:
            raise RuntimeError("this pool is closed")

    def close(self) -> None:
        """End the calls under way, and leave no folder or process of our own behind."""
        with self._lock:
            self._closed = True
            self._lock.wait_for(lambda: not self._calls)
        self._resources.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _without_tree(
        self, role: Role[Result], function: Function, argument: object, options: Options, stop: Stop
    ) -> Reply:
        reply = None
        while reply is None:
            reply = self._in_child(role, function, argument, options, stop)
        return reply

    def _in_child(
        self,
        role: Role[Result],
        function: Function,
        argument: object,
        options: Options,
        stop: Stop,
        worktree: Worktree | None = None,
    ) -> Reply | None:
        """Make one call. Returns None if it must be made again, after the server's import."""
        conditions = Conditions(
            options.environment(clean_environment()),
            [*filter(None, [options.import_from]), *absolute_sys_path()],
            options.timeout,
            options.memory_limit,
            stop=lambda: self._closed or stop(),
            echo=self._echo() if self._echo else None,
            debug=self._debug,
            meanwhile=worktree.remove_previous if worktree else do_nothing,
        )
        lent = (worktree.path, worktree.git_dir) if worktree else ()
        if options.writable is not None:
            with confined(conditions, [*options.writable, *lent], self.repository) as conditions:
                reply = call(self.server, function, argument, conditions, role.accept)
            return reply and explain_denied_write(reply)
        conditions = _with_writable(conditions, [*writable_here(), *lent], self.repository)
        may_be_killed = True
        try:
            reply = call(self.server, function, argument, conditions, role.accept)
            may_be_killed = bool(reply and reply.failure)
        finally:
            if may_be_killed:
                remove_abandoned_folders()
        return reply

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self.require_open()  # after a fork, the lock may be held for ever
        with self._lock:
            self.require_open()
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                self._lock.notify_all()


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


def _with_writable(
    conditions: Conditions, writable: Iterable[str | os.PathLike[str]], repository: Repository
) -> Conditions:
    """Let a candidate's code write to `writable`. The child itself is not confined."""
    original = repository.original
    shared = shared_memory([original.folder, original.common_dir, os.getcwd()])
    return dataclasses.replace(conditions, writable=(*map(str, writable), *shared))


@contextlib.contextmanager
def confined(
    conditions: Conditions, writable: Iterable[str | os.PathLike[str]], repository: Repository
) -> Iterator[Conditions]:
    """Yield conditions that let a child write only to `writable`, devices and its TMPDIR."""
    allowed = _with_writable(conditions, writable, repository).writable
    with rules(allowed) as (ruleset, temporary):
        env = {**conditions.env, "TMPDIR": temporary}
        yield dataclasses.replace(
            conditions, env=env, ruleset=ruleset, writable=(*allowed, temporary)
        )
