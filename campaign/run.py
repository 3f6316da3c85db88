"""Running a campaign, from its first check to its result."""

import contextlib
import dataclasses
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec

from kapso_cost.campaign.executor import opening
from kapso_cost.campaign.executor.hints import Hints
from kapso_cost.campaign.executor.lane import Lane, orderly_shutdown, run_all
from kapso_cost.campaign.executor.ledger import Ledger
from kapso_cost.campaign.executor.queue import Queue
from kapso_cost.campaign.model.campaign import Campaign
from kapso_cost.campaign.model.options import CampaignOptions
from kapso_cost.campaign.model.scheduler import Scheduler
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps.build import Builder, briefing_for
from kapso_cost.campaign.steps.estimate import Pricer
from kapso_cost.campaign.steps.evaluator import CommandEvaluator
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
from kapso_cost.engine.trial import ESTIMATOR, ITERATION_EVALUATOR, JUDGE, Role
from kapso_cost.worktree.commits import Commits

_Arguments = ParamSpec("_Arguments")


def _with_arguments_of(
    options: Callable[_Arguments, object],
) -> Callable[[Callable[..., Campaign]], Callable[_Arguments, Campaign]]:
    """Give a function the parameters of a dataclass, for type checkers and for `help`."""

    def decorate(function: Callable[..., Campaign]) -> Callable[_Arguments, Campaign]:
        signature = inspect.signature(options).replace(return_annotation=Campaign)
        vars(function)["__signature__"] = signature
        return function

    return decorate


@_with_arguments_of(CampaignOptions)
def run_campaign(*args: Any, **kwargs: Any) -> Campaign:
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
    return execute(Request(**vars(CampaignOptions(*args, **kwargs))))


def execute(request: Request) -> Campaign:
    with orderly_shutdown(), Engine(request.repo) as engine:
        folder = engine.repository.folder / FOLDER
        with Lock(engine.repository.git_dir, folder) as lock:
            opening.find_ours(folder, required=request.resume)  # before anything is written
            lock.claim_folder()
            state = _run(engine, request, folder, lock)
    if state.is_spent:
        request.on_line(console.BUDGET_SPENT)
    return state.campaign()


def _run(engine: Engine, request: Request, folder: Path, lock: Lock) -> CampaignState:
    commits, stop = Commits(engine.repository), threading.Event()
    campaign, setup, journal_bytes = opening.open_campaign(folder, commits, request)
    _require_importable(engine, request)
    require_runnable(request)
    state, links = CampaignState(campaign), Links(engine.repository, request.link)
    queue = Queue(request, commits, state, setup)
    pricer = (VerifyingPricer if setup.verify else Pricer)(
        engine, commits, request, setup, stop.is_set
    )
    if request.iterations and not setup.baseline_estimate:
        setup = setup.model_copy(update={"baseline_estimate": pricer.baseline()})
    with contextlib.closing(Store(lock, folder, state, setup, journal_bytes)) as store:
        scheduler = Scheduler(state, request, queue.planned)
        ledger = Ledger(scheduler, store, request.on_line)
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
    return state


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
