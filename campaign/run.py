"""Running a campaign, from its first check to its last word."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from kapso_cost.admission import CostPolicy, budget_spent
from kapso_cost.campaign.executor import opening
from kapso_cost.campaign.executor import queue as _queue
from kapso_cost.campaign.executor.lane import Lane
from kapso_cost.campaign.executor.ledger import Halted, Ledger
from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.request import Request, read_config
from kapso_cost.campaign.steps.evaluate import Evaluator
from kapso_cost.campaign.steps.shell import Shell, require_runnable
from kapso_cost.campaign.store import files
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.status import StatusWriter
from kapso_cost.contract.context import Function
from kapso_cost.contract.errors import CampaignError, ConfigError
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import DEFAULT_MEMORY_LIMIT, DEFAULT_TIMEOUT, Options
from kapso_cost.engine.trial import ESTIMATOR, ITERATION_EVALUATOR, JUDGE, Role
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository

_STATUS_SECONDS = 0.25


def run_campaign(
    repo: str | os.PathLike[str],
    config: str | os.PathLike[str] | CostPolicy,
    *,
    refs: Sequence[str] = (),
    builder: str | None = None,
    iterations: int | None = None,
    mode: str | None = None,
    goal: str = "",
    maximize: bool = True,
    evaluator: str | None = None,
    judge: Function | None = None,
    iteration_evaluator: Function | None = None,
    lanes: int = 1,
    deadline: float | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    memory_limit: int | None = DEFAULT_MEMORY_LIMIT,
    keep_going: bool = False,
    resume: bool = False,
    raise_limits: bool = False,
    on_line: Callable[[str], object] = lambda line: None,
) -> Campaign:
    """Estimate, admit, evaluate and rank `refs`, or `iterations` candidates from `builder`.

    The options are those of `kapso-cost run`, and `on_line` is handed each line
    that it would print, from the lanes' threads. Every estimate is on disk as charged
    before its evaluator starts, so whatever ends this call, `resume=True` goes on.

    Raises `ConfigError`, `CampaignError`, `WorktreeError` or `EstimatorError`,
    and `ValueError` or `TypeError` for a wrong argument.
    """
    policy, params = read_config(config, mode)
    request = Request(
        policy=policy, params=params, goal=goal, maximize=maximize, refs=refs, builder=builder,
        iterations=iterations, evaluator=evaluator, judge=judge, lanes=lanes, deadline=deadline,
        iteration_evaluator=iteration_evaluator, keep_going=keep_going, resume=resume,
        raise_limits=raise_limits, on_line=on_line,
        estimating=Options(timeout=timeout, memory_limit=memory_limit),
    )  # fmt: skip
    return execute(repo, request)


def execute(repo: str | os.PathLike[str], request: Request) -> Campaign:
    with Engine(repo) as engine:
        return _execute_with(engine, request)


def _execute_with(engine: Engine, request: Request) -> Campaign:
    repository = engine.repository
    folder = repository.folder / files.FOLDER
    if not opening.find_ours(folder) and request.resume:
        raise CampaignError(f"{repository.folder} has no campaign to resume; start one instead")
    with files.locked(folder):
        commits, stop = Commits(repository), threading.Event()
        campaign, setup = _open(folder, repository, request, commits)
        _require_importable(engine, request)
        require_runnable(request)
        queue, pins = _queue.plan_queue(repository, request, campaign, setup)
        ledger = Ledger(folder / files.CHECKPOINT, campaign, setup)
        status = StatusWriter(folder / files.STATUS)
        evaluator, logs = Evaluator(repository, setup), folder / setup.name
        shells = (Shell(engine.server, request, n, stop.is_set) for n in range(request.lanes))
        lanes = [
            Lane(request, engine, ledger, status, evaluator, commits, pins, logs, shell)
            for shell in shells
        ]
        with _reporting(status, ledger):
            _run_all([lambda: _catch_up(lanes[0])], ledger, status, stop)
            _run_all([_working(lane, queue) for lane in lanes], ledger, status, stop)
            ledger.close()
    if budget_spent(ledger.campaign.policy, ledger.campaign.nodes):
        request.on_line("[Orchestrator] Stopping: platform budget spent")
    return ledger.campaign


def _open(
    folder: Path, repository: Repository, request: Request, commits: Commits
) -> tuple[Campaign, Setup]:
    refs, existing = Refs(repository), opening.find_ours(folder)
    if existing is None:
        return opening.start(repository, refs, request)
    if not request.resume:
        raise CampaignError(f"{folder} holds a campaign; add --resume, or move that folder away")
    campaign, setup = opening.resume(repository, refs, request, *existing)
    _queue.restore_branches(campaign, setup, refs, commits)
    return campaign, setup


def _require_importable(engine: Engine, request: Request) -> None:
    estimator = request.policy.estimator if request.policy.enabled else None
    functions: dict[Role[Any], Function | None] = {
        dataclasses.replace(ESTIMATOR, name="cost.estimator"): estimator,
        JUDGE: request.judge,
        ITERATION_EVALUATOR: request.iteration_evaluator,
    }
    for role, function in functions.items():
        if function and (error := engine.import_error(role, function, request.estimating)):
            raise ConfigError(str(error))


def _catch_up(lane: Lane) -> None:
    """Finish the candidates that were past admission when the last run ended."""
    for node in lane.ledger.campaign.nodes:
        if node.stage in ("evaluating", "evaluated"):
            lane.finish(lane.recover(node) if node.stage == "evaluating" else node)


def _working(lane: Lane, queue: Iterator[Node]) -> Callable[[], None]:
    def work() -> None:
        try:
            with contextlib.suppress(Halted):
                lane.work_through(queue)
        except BaseException:
            lane.ledger.halt()
            raise

    return work


def _run_all(
    tasks: Sequence[Callable[[], None]], ledger: Ledger, status: StatusWriter, stop: threading.Event
) -> None:
    """Run each task in a thread, while this one keeps the heartbeat and waits for Ctrl-C."""
    with futures.ThreadPoolExecutor(len(tasks)) as threads:
        try:
            running = [threads.submit(task) for task in tasks]
            while futures.wait(running, _STATUS_SECONDS).not_done:
                with contextlib.suppress(CampaignError):  # no reason to end a paid evaluation
                    status.write(ledger.campaign)
        except BaseException:
            ledger.halt()
            stop.set()
            raise
    for task in running:
        task.result()


@contextlib.contextmanager
def _reporting(status: StatusWriter, ledger: Ledger) -> Iterator[None]:
    status.write(ledger.campaign)
    try:
        yield
    except BaseException as error:
        reason = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
        status.end(ledger.campaign, reason.partition("\n")[0])
        with contextlib.suppress(CampaignError):
            status.write(ledger.campaign)
        raise
    status.end(ledger.campaign, None)
    status.write(ledger.campaign)
