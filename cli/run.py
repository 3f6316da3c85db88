"""kapso-cost run"""

import contextlib
import dataclasses
import os
import shlex
import warnings
from pathlib import Path
from typing import Any

import click

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.executor.opening import find_ours
from kapso_cost.campaign.model.campaign import FAILURE_STOP, Campaign, time_building
from kapso_cost.campaign.model.state import PlatformBudget
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.run import execute
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.files import FOLDER, folder_of
from kapso_cost.campaign.views.wording import count_candidates, describe_spend, duration, no_winner
from kapso_cost.cli import params, verify
from kapso_cost.cli.configured import Configured, grouped, is_from_file
from kapso_cost.cli.output import Exit, complain, discard_stdout, say
from kapso_cost.cli.settings import FILE, Settings
from kapso_cost.compare import proofs
from kapso_cost.compare.figures import percent
from kapso_cost.contract.errors import EstimatorError
from kapso_cost.contract.text import count, one_line
from kapso_cost.worktree.repository import Repository

_TOGETHER = {"confine": "writable", "writable": "confine"}


def _deadline(text: str) -> float:
    if (seconds := params.seconds(text)) is None:
        raise click.BadParameter("give a number of seconds")
    return seconds


_GROUPS = {
    "Candidates": (
        click.option("--ref", "refs", multiple=True, metavar="REF",
                     help="An existing candidate. Repeatable."),
        click.option("--builder", metavar="CMD",
                     help="A shell command that builds each candidate."),
        click.option("--iterations", type=click.IntRange(1), metavar="N",
                     help="Build until the campaign has N candidates in all."),
        click.option("--goal", default="", help="Told to the builder, estimator and judge."),
        click.option("--max-commit-size", type=params.size, default="50MiB", show_default=True,
                     metavar="SIZE", help="Commit at most this much of a build, or 'none'."),
    ),
    "Scoring": (
        click.option("--verify", is_flag=True,
                     help="Score by time saved. A candidate must build the baseline's tables."),
        params.proof_terms,
        click.option("--evaluator", metavar="CMD",
                     help="A shell command.  [default: each one's kapso_evaluation/evaluate.py]"),
        click.option("--minimize", is_flag=True, help="A lower score is better."),
        click.option("--judge", metavar="NAME",
                     help="A function that scores a run.  [default: the manifest's score]"),
        click.option("--iteration-evaluator", metavar="NAME",
                     help="A function that adds metrics, which never affect selection."),
    ),
    "Cost": (
        click.option("--config", metavar="FILE",
                     help=f"A Kapso config, or a `cost:` block.  [default: [cost] of {FILE}]"),
        click.option("--mode", metavar="NAME",
                     help="The config's mode.  [default: its default_mode]"),
        click.option("--skip-duplicates", is_flag=True,
                     help="Do not run a candidate whose files have already run."),
        click.option("--skip-over-budget", is_flag=True,
                     help="Refuse a candidate that does not fit what is left, and go on."),
        click.option("--stop-overruns", is_flag=True,
                     help="End a run whose running total passes the cap or the budget."),
        click.option("--cost-per-hour", type=params.amount, metavar="RATE",
                     help="Charge a run that reports no cost for its time, at this rate."),
    ),
    "Stopping and resuming": (
        click.option("--keep-going", is_flag=True,
                     help="Record a failure of the estimator or judge, and go on."),
        click.option("--max-failures", type=click.IntRange(1), metavar="N",
                     help="Stop, with exit code 2, after N failed candidates in a row."),
        click.option("--patience", type=click.IntRange(1), metavar="N",
                     help="Stop after N candidates in a row that do not beat the best."),
        click.option("--resume", is_flag=True,
                     help="Go on with the campaign in REPO, and recall its options. "
                          "It builds only with --iterations."),
        click.option("--raise-limits", is_flag=True,
                     help="With --resume, accept a higher cap or budget."),
    ),
    "Processes": (
        click.option("--lanes", type=click.IntRange(1), default=1, metavar="N",
                     help="Work on N candidates at a time."),
        click.option("--deadline", type=_deadline, metavar="SECONDS",
                     help="For each build and run.  [default: implementation_timeout, or 3600]"),
        click.option("--link", multiple=True, metavar="PATH",
                     help="Put an ignored path of REPO, such as data or .env, in each worktree. "
                          "A command can change the real files through it. Repeatable."),
        params.estimator_limits,
        params.confinement,
    ),
}  # fmt: skip


@grouped(_GROUPS)
@click.command("run", cls=Configured, short_help="Run a campaign within a budget.")
@click.argument("repo", default=".")
def command(*, repo: str, **given: Any) -> int:
    """Estimate, admit, evaluate and rank candidates in REPO, by default the current folder.

    Candidates are existing refs (--ref), which run first, or are built (--builder,
    --iterations). The campaign is kept in REPO/.kapso. A stop on budget is a normal end.
    """
    settings: Settings | None = click.get_current_context().obj
    policy = settings.policy() if settings else None
    proving = settings.defaults(verify.command) if settings else {}
    for name in proving.keys() & {"accept", "append_only"} if given["verify"] else ():
        given[name] = given[name] if params.was_typed(name) or is_from_file(name) else proving[name]
    given = (
        _recall(repo, given, policy) if given["resume"] else given | {"typed": _typed_parameters()}
    )
    folder = given.pop("import_from", None)
    if folder and os.path.isdir(folder) and not os.path.samefile(folder, os.curdir):
        repo = os.path.abspath(repo)
        os.chdir(folder)  # where the campaign's estimator and judge were imported from
    given["config"] = given["config"] or policy
    request = _request(repo=repo, show_rows=proving.get("show_rows"), **given)
    try:
        campaign = execute(request)
    except EstimatorError as error:
        complain(f"error: {error}\n")
        complain("The candidate is kept. Add --resume to go on, and --keep-going to skip it.")
        return Exit.ESTIMATOR
    except KeyboardInterrupt:
        complain("What was recorded is kept. Add --resume to go on.")
        raise
    for line in _summary(campaign, repo):
        _say_unless_closed(line)
    if campaign.stopped_reason == FAILURE_STOP:
        failures = count(request.max_failures or 0, "failure")
        complain(f"error: {failures} in a row. Fix the cause, and add --resume to go on.")
        return Exit.USAGE
    return Exit.FINE


def _request(
    *, minimize: bool, confine: bool, writable: tuple[str, ...], typed: set[str], **given: Any
) -> Request:
    if given["config"] is None:
        raise click.UsageError(
            f"give --config, or a [cost] table in {FILE}, which `kapso-cost init` writes"
        )
    if isinstance(given["config"], CostPolicy) and params.was_typed("mode"):
        raise click.UsageError("--mode names a part of the file that --config gives")
    try:
        return Request(
            maximize=not minimize,
            writable=params.writable_paths(confine, writable),
            on_line=_say_unless_closed,
            import_from=os.getcwd(),
            typed=tuple(sorted(typed)),
            **given,
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _summary(campaign: Campaign, repo: str) -> list[str]:
    lines = [f"Stopped: {campaign.stopped_reason}, at {count_candidates(campaign.nodes)}"]
    if best := campaign.best:
        lines.append(f"Best: {best.branch_name} (node {best.node_id}), score {best.score}")
        if best.proof:
            lines.append(f"{proofs.title(best.proof)} It saves {percent(best.score or 0)}.")
    else:
        lines.append(f"Best: none, as {no_winner(campaign.nodes)}")
    if budget := PlatformBudget.of(campaign):
        lines.append(f"Platform cost: {describe_spend(budget)}")
    if (seconds := time_building(campaign.nodes)) is not None:
        lines.append(f"Time building: {duration(seconds)}")
    lines = [one_line(line) for line in lines]
    if campaign.nodes:  # the command must keep the path's white space
        node = [] if best else [str(campaign.nodes[-1].node_id)]
        home = repo if folder_of(repo).exists() else str(Repository.open(repo).folder)
        show = shlex.join(["kapso-cost", "show", home, *node])
        lines.append(f"To see {'the best' if best else 'the last'}: {show}")
    return lines


def _say_unless_closed(line: str) -> None:
    """Print a line, and ignore a closed stdout, so that a run that is paid for goes on."""
    try:
        say(line)
    except OSError:
        with contextlib.suppress(OSError):
            discard_stdout()


def _typed_parameters() -> set[str]:
    """The names of the running command's parameters that its command line gave."""
    return set(filter(params.was_typed, click.get_current_context().params))


def _recall(repo: str, given: dict[str, Any], policy: CostPolicy | None) -> dict[str, Any]:
    """The parameters to resume with, and `typed`. `policy` is the settings file's, if it has one.

    In order of priority: this command line, earlier command lines, the settings file, and the last
    run's other options. `config` is a path or a policy. `import_from` is set if `config` is
    recalled.
    """
    home = Repository.open(repo).folder
    found = find_ours(home / FOLDER, required=True)
    assert found
    campaign, setup, _ = found
    stored = {"goal": campaign.goal, "minimize": not campaign.maximize, **_stored(setup, home)}
    import_from, typed_before = stored.pop("import_from", None), stored.pop("typed", ())
    typed_before = set(stored if typed_before is None else typed_before)
    typed = _typed_parameters()
    in_file = set(filter(is_from_file, given)) | ({"config"} if policy else set())
    recalled = {}
    for name, value in stored.items():
        names = {name, _TOGETHER.get(name, name)}
        if not names & typed and (names & typed_before or not names & in_file):
            recalled[name] = value
    if "config" in recalled:
        recalled |= {"config": recalled["config"] or campaign.policy, "import_from": import_from}
        if not setup.options:
            warnings.warn(
                "an earlier version began this campaign, and stored neither its config's "
                "search_strategy.params nor most options; give again those that it needs",
                stacklevel=1,
            )
    return given | recalled | {"typed": typed | typed_before}


def _stored(setup: Setup, home: Path) -> dict[str, Any]:
    options = dataclasses.asdict(setup.options) if setup.options else {"config": None}
    for name in ("config", "import_from"):
        if path := options.get(name):
            options[name] = os.path.normpath(home / path)
    fixed = {"evaluator", "judge", "cost_per_hour", "verify", "accept", "append_only"}
    return options | setup.model_dump(include={*fixed, "skip_over_budget"})
