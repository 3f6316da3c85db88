"""kapso-cost try"""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from kapso_cost.cli import params
from kapso_cost.cli.comparisons import explain_failure, show
from kapso_cost.cli.configured import Configured
from kapso_cost.cli.output import Exit, complain, say, say_json, to_stderr
from kapso_cost.compare import Comparison, Side
from kapso_cost.compare.comment import comment
from kapso_cost.compare.comparison import Pairs, price_pairs
from kapso_cost.compare.gates import Gates, Limit
from kapso_cost.compare.records import base_record, record
from kapso_cost.contract.errors import UnknownRefError
from kapso_cost.engine.core import Engine
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.uncommitted import has_changes


def _limit(text: str) -> Limit:
    try:
        return Limit.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_options = params.stack(
    click.option("--branches", multiple=True, metavar="GLOB", help="Add the branches that match."),
    click.option("--uncommitted", is_flag=True,
                 help="Price the working copy, as `git add -A` would take it."),
    click.option("--jobs", type=click.IntRange(1), default=1, metavar="N",
                 help="Price N refs at a time."),
    click.option("--cap", type=params.amount, metavar="AMOUNT",
                 help="Exit 1 if a ref costs more."),
    click.option("--base", metavar="REF", help="Show each ref's change in cost from this one."),
    click.option("--merge-base", is_flag=True,
                 help="Compare each ref with the commit where it left --base."),
    click.option("--max-increase", type=_limit, multiple=True, metavar="10%|AMOUNT",
                 help="Exit 1 if a ref's total rises by more. Repeatable."),
    click.option("--max-item-increase", type=_limit, multiple=True, metavar="50%|AMOUNT",
                 help="Exit 1 if any one file or model rises by more. Repeatable."),
    click.option("--ignore-below", type=params.amount, metavar="AMOUNT",
                 help="Percentage limits ignore a rise of up to this amount."),
    click.option("--approved", is_flag=True,
                 help="Show which limits are exceeded, but pass anyway."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object per ref."),
    click.option("--markdown", is_flag=True, help="Print a comment for a pull request."),
    click.option("--pdb", "debug", is_flag=True,
                 help="Stop at breakpoint() and on an exception. Lifts --timeout."),
)  # fmt: skip


@click.command("try", cls=Configured, short_help="Price refs with an estimator.")
@params.estimate_options
@_options
def command(
    *,
    estimator: str,
    refs: tuple[str, ...],
    repo: str,
    branches: tuple[str, ...],
    uncommitted: bool,
    jobs: int,
    cap: float | None,
    base: str | None,
    merge_base: bool,
    max_increase: tuple[Limit, ...],
    max_item_increase: tuple[Limit, ...],
    ignore_below: float | None,
    approved: bool,
    as_json: bool,
    markdown: bool,
    debug: bool,
    **given: Any,
) -> int:
    """Price refs with ESTIMATOR, a dotted name such as costs.estimate.

    The estimator is imported from the current folder, never from the ref, and
    what it prints goes to stderr. Flags can also be set in kapso-cost.toml.
    """
    if base is None:
        _refuse_without_base("merge_base", "max_increase", "max_item_increase", "ignore_below")
    as_json, markdown = params.either("--json or --markdown", as_json=as_json, markdown=markdown)
    for name, others in {"refs": set(refs) - {"HEAD"}, "branches": branches}.items():
        rivals = {"uncommitted": uncommitted, name: bool(others)}
        uncommitted, _ = params.either("--uncommitted or refs to price", **rivals)
    if uncommitted:
        refs, branches = (), ()
    gates = (
        Gates(cap, approved=approved)
        if base is None
        else Gates(cap, max_increase, max_item_increase, ignore_below or 0, approved)
    )
    options = params.to_options(uncommitted=uncommitted, **given)
    if debug:
        options, jobs = dataclasses.replace(options, timeout=None), 1
    several = len(refs) > 1 or bool(branches) or base is not None
    with Engine(repo, reuse=several, echo=to_stderr, debug=debug) as engine:
        wanted = [*refs, *_matching_branches(engine.repository, branches)] or ["HEAD"]
        if "HEAD" in wanted and not uncommitted and has_changes(engine.repository):
            complain("note: your uncommitted changes are not priced; --uncommitted prices them")
        pairs = Pairs.find(
            engine.repository, wanted, base, merge_base=merge_base, uncommitted=uncommitted
        )
        count = len(pairs.bases) + len(pairs.refs)
        comparisons: list[Comparison] = []
        with (
            _progress(count, shown=count > 1 and not debug) as advance,
            contextlib.closing(
                price_pairs(engine, estimator, pairs, options, gates, jobs)
            ) as results,
        ):
            for result in results:
                explain_failure(result)
                advance()
                if isinstance(result, Comparison):
                    comparisons.append(result)
                if as_json:
                    say_json(base_record(result) if isinstance(result, Side) else record(result))
    if markdown:
        say(comment(comparisons))
    elif not as_json:
        show(comparisons)
    return max(map(_exit_code, comparisons))


def _exit_code(comparison: Comparison) -> Exit:
    errors = (comparison.error, comparison.base.error if comparison.base else None)
    priced = Exit.REFUSED if comparison.verdict == "refused" else Exit.FINE
    return max((Exit.of(error) for error in errors if error), default=priced)


def _refuse_without_base(*names: str) -> None:
    """Refuse any of these flags on the command line. In the settings file, they are allowed."""
    given = click.get_current_context().params
    for name in filter(params.was_typed, names):
        if given[name] is not False:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --base to compare with")


def _matching_branches(repository: Repository, patterns: tuple[str, ...]) -> list[str]:
    names: list[str] = []
    for pattern in patterns:
        if not (found := Refs(repository).branches(pattern)):
            raise UnknownRefError(f"no branch matches {pattern!r}; see `git branch --all`")
        names += found
    return list(dict.fromkeys(names))


@contextlib.contextmanager
def _progress(total: int, *, shown: bool) -> Iterator[Callable[[], None]]:
    """Show a progress bar on a terminal. Yields the function that advances it."""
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
