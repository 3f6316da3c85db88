"""Finding the user's own folder from a builder's worktree."""

import contextlib
import os
from pathlib import Path

import click

from kapso_cost.campaign.store.files import folder_of
from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree.repository import Repository


def campaign_home(given: str) -> str:
    """The folder that would hold the campaign meant by a DIR.

    From a builder's worktree, that is the user's repository, and from `.`, the top of it.
    """
    if not folder_of(given).exists() and Path(given).is_dir():
        with contextlib.suppress(WorktreeError):
            *borrowers, users = Repository.open(given).with_lenders()
            if borrowers or (given == os.curdir and folder_of(users.folder).exists()):
                return str(users.folder)
    return given


folder_argument = click.argument("folder", metavar="[DIR]", default=".", type=campaign_home)
