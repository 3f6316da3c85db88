"""kapso-cost report"""

import shutil
import sys
import textwrap
from pathlib import Path

import click

from kapso_cost.campaign.store.files import CHECKPOINT, JOURNAL, STATUS, folder_of
from kapso_cost.campaign.store.reader import require_checkpoint
from kapso_cost.campaign.views.analysis import replay
from kapso_cost.campaign.views.result import result_of
from kapso_cost.cli import params
from kapso_cost.cli.headline import changed_files, short_diff
from kapso_cost.cli.history import folder_argument
from kapso_cost.cli.output import needing_extra, say, say_json, say_table
from kapso_cost.cli.report.facts import facts
from kapso_cost.cli.report.sections import NUMBERS, ReportData, Section, sections
from kapso_cost.contract.text import one_line

_NO_LIMIT = float("inf")


def _limit(text: str) -> float:
    return _NO_LIMIT if text.lower() == "none" else params.amount(text)


@click.command("report", short_help="Show where a campaign's money went.")
@folder_argument
@click.option("--cap", "cap_per_candidate", type=_limit, metavar="AMOUNT|none",
              help="Show what this cap would have decided.")  # fmt: skip
@click.option("--budget", "campaign_budget", type=_limit, metavar="AMOUNT|none",
              help="Show what this budget would have decided.")  # fmt: skip
@click.option("--weight", type=params.amount, metavar="NUMBER",
              help="Show what this weight would have decided.")  # fmt: skip
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE",
              help="Also write one page with plots.")  # fmt: skip
@click.option("--json", "as_json", is_flag=True, help="Print the same facts as one JSON object.")
def command(*, folder: str, html: Path | None, as_json: bool, **settings: float | None) -> None:
    """Say what the campaign in DIR, ours or Kapso's, came to, and judge its estimator."""
    checkpoint = require_checkpoint(folder)
    campaign, setup, other = checkpoint.campaign, checkpoint.setup, None
    if given := {key: value for key, value in settings.items() if value is not None}:
        if not campaign.policy.enabled:
            raise click.UsageError("this campaign ran with cost disabled, so it has no estimates")
        changes = {key: None if value == _NO_LIMIT else value for key, value in given.items()}
        policy = campaign.policy.model_copy(update=changes)
        other = replay(campaign, policy, skip_over_budget=bool(setup and setup.skip_over_budget))
    result = result_of(campaign, setup.baseline_commit if setup else None)
    repo, best = folder_of(folder).parent, result.best
    files = changed_files(repo, checkpoint, best) if best else {}
    diff = short_diff(repo, checkpoint, best) if best else []
    report = ReportData(checkpoint, result, files, diff, other)
    parts = sections(report)
    if html:
        if html.name in (CHECKPOINT, JOURNAL, STATUS):
            raise click.UsageError(f"--html would overwrite {html}; name an HTML file")
        with needing_extra("html"):
            from kapso_cost.cli.report.page import page
        try:
            html.write_text(page(parts, campaign, other), "utf-8")
        except OSError as error:
            raise click.ClickException(f"cannot write {html}: {error.strerror}") from None
    if as_json:
        say_json(facts(report))
        return
    for part in parts:
        if part is not parts[0]:
            say()
        _say_section(part)


def _say_section(section: Section) -> None:
    say(f"{section.title}\n{'-' * len(section.title)}")
    facts = [f"{label}: {text}." for label, text in section.facts]
    for paragraph in map(one_line, [*facts, *section.paragraphs]):
        width = min(shutil.get_terminal_size().columns, 100)
        say(textwrap.fill(paragraph, width) if sys.stdout.isatty() else paragraph)
    for listing in section.listings:
        say("".join(f"\n    {line}" for line in listing))
    if section.rows:
        say()
        say_table(section.header, section.rows, numbers=NUMBERS)
