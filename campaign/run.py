"""Running a campaign, from its first check to its result."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.executor import opening
from kapso_cost.campaign.executor.briefing import briefing_for
from kapso_cost.campaign.executor.hints import Hints
from kapso_cost.campaign.executor.lane import Lane
from kapso_cost.campaign.executor.ledger import Ledger
from kapso_cost.campaign.executor.queue import Queue
from kapso_cost.campaign.executor.threads import orderly_shutdown, run_all
from kapso_cost.campaign.model.book import Book
from kapso_cost.campaign.model.campaign import Campaign
from kapso_cost.campaign.model.turns import Turns
from kapso_cost.campaign.request import DEFAULT_MAX_COMMIT_SIZE, Request, read_config
from kapso_cost.campaign.steps.build import Builder
from kapso_cost.campaign.steps.command_evaluator import CommandEvaluator
from kapso_cost.campaign.steps.estimate import Pricer
from kapso_cost.campaign.steps.judge import Judge
from kapso_cost.campaign.steps.links import Links
from kapso_cost.campaign.steps.shell import Shell, require_runnable
from kapso_cost.campaign.steps.verifier import Verifier, VerifyingPricer
from kapso_cost.campaign.store.files import FOLDER
from kapso_cost.campaign.store.lock import Lock
from kapso_cost.campaign.store.writer import Store
from kapso_cost.campaign.views import console
from kapso_cost.contract.context import Function
from kapso_cost.contract.errors import ConfigError
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import DEFAULT_MEMORY_LIMIT, DEFAULT_TIMEOUT, Options
from kapso_cost.engine.trial import ESTIMATOR, ITERATION_EVALUATOR, JUDGE, Role
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.pathspecs import Paths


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
    link: Sequence[str | os.PathLike[str]] = (),
    max_commit_size: int | None = DEFAULT_MAX_COMMIT_SIZE,
    max_failures: int | None = None,
    skip_duplicates: bool = False,
    skip_over_budget: bool = False,
    stop_overruns: bool = False,
    cost_per_hour: float | None = None,
    patience: int | None = None,
    writable: Paths | None = None,
    verify: bool = False,
    show_rows: bool = False,
    accept: Sequence[str] = (),
    append_only: bool = False,
) -> Campaign:
    """Estimate, admit, evaluate and rank `refs`, and then what `builder` makes.

    The options are those of `kapso-cost run`, and `on_line` is handed each line
    that it would print, from the lanes' threads. Every estimate is on disk as charged
    before its evaluator starts, so whatever ends this call, `resume=True` goes on.
    Unlike the command, it recalls no option: give them all again. With `verify`,
    `show_rows` lets feedback quote rows that differ, and `accept` and `append_only` are
    those of `verify_refs`.

    Raises `ConfigError`, `CampaignError`, `WorktreeError` or `EstimatorError`,
    and `ValueError` or `TypeError` for a wrong argument.
    """
    policy, params = read_config(config, mode)
    request = Request(
        policy=policy, params=params, goal=goal, maximize=maximize, refs=refs, builder=builder,
        iterations=iterations, evaluator=evaluator, judge=judge, lanes=lanes, deadline=deadline,
        iteration_evaluator=iteration_evaluator, keep_going=keep_going, resume=resume,
        raise_limits=raise_limits, on_line=on_line, link=link, max_commit_size=max_commit_size,
        max_failures=max_failures, skip_duplicates=skip_duplicates, patience=patience,
        config=None if isinstance(config, CostPolicy) else config, mode=mode,
        verify=bool(verify), show_rows=bool(show_rows), accept=accept, append_only=append_only,
        skip_over_budget=skip_over_budget, stop_overruns=stop_overruns, cost_per_hour=cost_per_hour,
        estimating=Options(timeout=timeout, memory_limit=memory_limit, writable=writable),
    )  # fmt: skip
    return execute(repo, request)


def execute(repo: str | os.PathLike[str], request: Request) -> Campaign:
    with orderly_shutdown(), Engine(repo) as engine:
        folder = engine.repository.folder / FOLDER
        with Lock(engine.repository.git_dir, folder) as lock:
            opening.find_ours(folder, required=request.resume)  # before anything is written
            lock.claim_folder()
            book = _run(engine, request, folder, lock)
    if book.is_spent:
        request.on_line(console.BUDGET_SPENT)
    return book.campaign()


def _run(engine: Engine, request: Request, folder: Path, lock: Lock) -> Book:
    commits, stop = Commits(engine.repository), threading.Event()
    campaign, setup, journal_bytes = opening.open_campaign(folder, commits, request)
    _require_importable(engine, request)
    require_runnable(request)
    book, links = Book(campaign), Links(engine.repository, request.link)
    queue = Queue(request, commits, book, setup)
    pricer = (VerifyingPricer if setup.verify else Pricer)(
        engine, commits, request, setup, stop.is_set
    )
    if request.iterations and not setup.baseline_estimate:
        setup = setup.model_copy(update={"baseline_estimate": pricer.baseline()})
    with contextlib.closing(Store(lock, folder, book, setup, journal_bytes)) as store:
        turns = Turns(book, request.guards, request.lanes, queue.planned)
        ledger = Ledger(turns, store, request.on_line)
        hints, briefing = Hints(ledger, links), briefing_for(request, folder, setup, links)
        lanes = [
            Lane(
                request=request, engine=engine, commits=commits, ledger=ledger, queue=queue,
                hints=hints, briefing=briefing, folder=folder / setup.name, stop=stop,
                builder=Builder(shell, commits, links),
                pricer=pricer,
                evaluator=Verifier(pricer, ledger.node, ledger.baseline)
                if isinstance(pricer, VerifyingPricer)
                else CommandEvaluator(shell, engine.trees, commits, setup, links),
                judge=Judge(engine, request, stop.is_set),
            )
            for shell in (Shell(engine.server, request, n, stop) for n in range(request.lanes))
        ]  # fmt: skip
        run_all([lanes[0].catch_up], ledger, stop)  # first, so that the spend is known
        if setup.verify and not ledger.error:
            run_all([lanes[0].measure_baseline], ledger, stop)
        run_all([lane.work for lane in lanes], ledger, stop)
        ledger.close()
    return book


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
