"""kapso-cost verify"""

from typing import Any

import click

from kapso_cost.cli import params
from kapso_cost.cli.comparisons import explain_failure, show_proof
from kapso_cost.cli.configured import Configured, is_from_file
from kapso_cost.cli.output import Exit, complain, say, say_json, to_stderr
from kapso_cost.compare import Comparison
from kapso_cost.compare.proof_run import DEFAULT_DEADLINE, verify_pair
from kapso_cost.compare.records import proof_record
from kapso_cost.contract.proof import Terms
from kapso_cost.engine.core import Engine
from kapso_cost.worktree.uncommitted import has_changes

_options = params.stack(
    click.argument("estimator"),
    click.option("--base", required=True, metavar="REF", help="The ref whose rows are right."),
    click.option("--ref", metavar="REF", help="The ref to verify.  [default: HEAD]"),
    click.option("--uncommitted", is_flag=True,
                 help="Verify the working copy, as `git add -A` would take it."),
    click.option("--merge-base", is_flag=True,
                 help="Compare with the commit where the ref left --base."),
    click.option("--cap", type=params.amount, required=True, metavar="AMOUNT",
                 help="Build nothing if verifying may cost more than this."),
    params.proof_terms,
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option("--markdown", is_flag=True, help="Print a comment for a pull request."),
    click.option("--show-rows", is_flag=True,
                 help="Show a few rows that differ.  [default: only in plain text]"),
    click.option("--repo", default=".", metavar="DIR", help="The repository.  [default: .]"),
    click.option("--deadline", type=params.seconds, default=f"{DEFAULT_DEADLINE:g}",
                 show_default=True, metavar="SECONDS", help="The time limit for the whole run."),
    params.estimator_limits,
    params.confinement,
)  # fmt: skip


@click.command("verify", cls=Configured, short_help="Prove that a ref gives the same tables.")
@_options
def command(
    *,
    estimator: str,
    base: str,
    ref: str | None,
    uncommitted: bool,
    merge_base: bool,
    cap: float,
    accept: tuple[str, ...],
    append_only: bool,
    as_json: bool,
    markdown: bool,
    show_rows: bool,
    repo: str,
    deadline: float | None,
    **given: Any,
) -> int:
    """Build what a change reaches at both refs, in scratch tables. Compare them, and time it.

    ESTIMATOR is the dotted name of a SQL estimator or of Dbt. It exits with 0 if
    the results are the same, and with 1 if they differ, cannot be verified, or
    would cost more than --cap. Flags can also be set in kapso-cost.toml.
    """
    as_json, markdown = params.either("--json or --markdown", as_json=as_json, markdown=markdown)
    rivals = {"uncommitted": uncommitted, "ref": ref not in (None, "HEAD")}
    uncommitted, has_ref = params.either("--uncommitted or --ref", **rivals)
    if deadline is None:
        raise click.UsageError("--deadline must be a number of seconds: no query runs without one")
    if not (params.was_typed("show_rows") or is_from_file("show_rows")):
        show_rows = not (as_json or markdown)
    options = params.to_options(uncommitted=uncommitted, **given)
    terms = Terms(
        cap=cap, seconds=deadline, show_rows=show_rows, accept=accept, append_only=append_only
    )
    with Engine(repo, echo=to_stderr) as engine:
        if not (has_ref or uncommitted) and has_changes(engine.repository):
            complain("note: your uncommitted changes are left out; --uncommitted verifies them")
        head = ref if has_ref and ref is not None else "HEAD"
        comparison = verify_pair(engine, estimator, head, base, merge_base, options, terms)
    explain_failure(comparison)
    if as_json:
        say_json(proof_record(comparison))
    elif markdown:
        say(comparison.markdown)
    elif comparison.proof:
        show_proof(comparison.proof)
    return _exit_code(comparison)


def _exit_code(comparison: Comparison) -> Exit:
    if comparison.error:
        return Exit.of(comparison.error)
    return Exit.FINE if comparison.proof and comparison.proof.same_results else Exit.REFUSED
