"""kapso-cost try"""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from kapso_cost.cli import _params
from kapso_cost.cli._output import complain, say_json, to_stderr
from kapso_cost.cli._verdicts import Increase, Verdict, show
from kapso_cost.contract.errors import EstimatorError, KapsoCostError, UnknownRefError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.engine.core import Engine
from kapso_cost.engine.trial import Trial
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository


@click.command("try", short_help="Price refs with an estimator.")
@_params.estimate_options
@click.option("--branches", multiple=True, metavar="GLOB", help="Add the branches that match.")
@click.option(
    "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Price N refs at a time."
)
@click.option("--cap", type=_params.amount, metavar="AMOUNT", help="Exit 1 if a ref costs more.")
@click.option("--base", metavar="REF", help="Show each ref's change in cost from this one.")
@click.option(
    "--max-increase",
    type=Increase.parse,
    metavar="10%|AMOUNT",
    help="Exit 1 if a ref's change is more.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per ref.")
@click.option("--markdown", is_flag=True, help="Print a Markdown table.")
@click.option(
    "--pdb",
    "debug",
    is_flag=True,
    help="Stop at breakpoint() and on an exception. Lifts --timeout.",
)
def command(
    *,
    estimator: str,
    refs: tuple[str, ...],
    repo: str,
    branches: tuple[str, ...],
    jobs: int,
    cap: float | None,
    base: str | None,
    max_increase: Increase | None,
    as_json: bool,
    markdown: bool,
    debug: bool,
    **given: Any,
) -> int:
    """Price refs with ESTIMATOR, a dotted name such as costs.estimate.

    The estimator is imported from the current folder, never from the ref, and
    what it prints goes to stderr. Only committed files are priced.
    """
    if max_increase and base is None:
        raise click.UsageError("--max-increase needs --base to compare with")
    if as_json and markdown:
        raise click.UsageError("give --json or --markdown, not both")
    options = _params.to_options(**given)
    if debug:
        options, jobs = dataclasses.replace(options, timeout=None), 1
    several = len(refs) > 1 or bool(branches) or base is not None
    verdicts: list[Verdict] = []
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(Engine(repo, reuse=several, echo=to_stderr, debug=debug))
        wanted = [*refs, *_matching(engine.repository, branches)] or ["HEAD"]
        count = len(wanted) + (base is not None)
        advance = stack.enter_context(_progress(count, shown=count > 1 and not debug))

        def report(verdict: Verdict) -> None:
            verdicts.append(verdict)
            _explain_failure(verdict.trial)
            advance()
            if as_json:
                say_json(verdict.as_json())

        baseline = None
        if base is not None:
            baseline = engine.estimate(estimator, base, options)
            report(Verdict(baseline, is_base=True))
            if isinstance(baseline.result, CostEstimate):  # only like units can be compared
                options = dataclasses.replace(options, unit=baseline.result.unit)
        trials = engine.estimate_many(estimator, wanted, options, jobs)
        for trial in stack.enter_context(contextlib.closing(trials)):
            report(Verdict(trial, base=baseline, cap=cap, max_increase=max_increase))
    if not as_json:
        show(verdicts, markdown=markdown)
    return max(verdict.exit for verdict in verdicts)


def _matching(repository: Repository, patterns: tuple[str, ...]) -> list[str]:
    names: list[str] = []
    for pattern in patterns:
        if not (found := Refs(repository).branches(pattern)):
            raise UnknownRefError(f"no branch matches {pattern!r}; see `git branch --all`")
        names += found
    return list(dict.fromkeys(names))


def _explain_failure(trial: Trial[CostEstimate]) -> None:
    if isinstance(error := trial.result, EstimatorError):  # its output has been shown already
        complain(f"error: {error.message}\n{error.traceback}".rstrip())
        if "BdbQuit" in error.message:
            complain("Add --pdb to stop at a breakpoint.")
    elif isinstance(error, KapsoCostError):
        complain(f"error: {error}")


@contextlib.contextmanager
def _progress(total: int, *, shown: bool) -> Iterator[Callable[[], None]]:
    if not shown or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("pricing", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    # On a terminal, stdout is drawn above the bar too. A pipe is left alone.
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as progress:
        task = progress.add_task("", total=total)
        yield lambda: progress.advance(task)
