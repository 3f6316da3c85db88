"""kapso-cost check"""

from typing import Any

import click

from kapso_cost.cli import params
from kapso_cost.cli.configured import Configured
from kapso_cost.cli.output import Exit, say, say_json
from kapso_cost.testing.checks import UNREADABLE, check


@click.command("check", cls=Configured, short_help="Test an estimator against the contract.")
@params.estimate_options
@click.option(
    "--tolerance",
    type=params.fraction,
    default="0",
    metavar="1%|0.01",
    help="How far two runs on one commit may differ.  [default: 0]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
def command(
    *,
    estimator: str,
    refs: tuple[str, ...],
    repo: str,
    tolerance: float,
    as_json: bool,
    **given: Any,
) -> int:
    """Run ESTIMATOR twice on each ref, and report every way it breaks the contract.

    A third run shows whether it works with --confine. Exits 1 on a failure.
    Neither that run nor a warning changes the exit code.
    """
    options = params.to_options(**given)
    report = check(estimator, repo, refs or ["HEAD"], options, tolerance, try_confined=True)
    if as_json:
        say_json(report.as_json())
    else:
        say(str(report))
    if any(finding.code == UNREADABLE for finding in report.failures):
        return Exit.USAGE
    return Exit.REFUSED if report.failures else Exit.FINE
