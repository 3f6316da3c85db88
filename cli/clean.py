"""kapso-cost clean"""

import os

import click

from kapso_cost.campaign.cleaning import clean
from kapso_cost.cli.output import say
from kapso_cost.contract.text import one_line


@click.command("clean", short_help="Delete the branches and files of candidates that lost.")
@click.argument("folder", metavar="[DIR]", default=".")
@click.option("--keep", type=click.IntRange(1), default=1, show_default=True, metavar="N",
              help="Keep the N best candidates.")  # fmt: skip
@click.option("--yes", is_flag=True, help="Delete them. Without this, they are only listed.")
def command(*, folder: str, keep: int, yes: bool) -> None:
    """List the branches that the campaign in DIR built and that lost, with their files.

    The record of every candidate stays, and so does any branch that you named
    with --ref, have moved, or have checked out.
    """
    if (losers := clean(folder, keep=keep, delete=yes)) is None:
        say("No scored candidate still has its commit, so nothing is deleted.")
        return
    for loser in losers:
        if loser.spared:
            say(one_line(f"Keeping {loser.name}: {loser.spared}"))
    to_delete = [loser for loser in losers if not loser.spared]
    for loser in to_delete:
        say(f"{loser.name} ({f'at {loser.commit[:12]}' if loser.commit else 'no branch'})")
        for path in loser.paths:
            say(f"  {one_line(os.path.relpath(path))}")
    if not to_delete:
        say("Nothing to delete.")
    else:
        say("Deleted these." if yes else "Nothing was deleted. Add --yes to delete these.")
