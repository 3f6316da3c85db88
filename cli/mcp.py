"""kapso-cost mcp"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import click
from pydantic import Field

from kapso_cost.campaign.model.campaign import Campaign
from kapso_cost.campaign.store.files import folder_of
from kapso_cost.campaign.store.reader import (
    campaign_home,
    read_campaign,
    read_checkpoint,
)
from kapso_cost.campaign.views import history
from kapso_cost.campaign.views.items import dearest_items
from kapso_cost.cli import try_
from kapso_cost.cli.output import needing_extra
from kapso_cost.cli.settings import FILE, Settings
from kapso_cost.compare import compare_refs
from kapso_cost.contract.errors import ConfigError, KapsoCostError
from kapso_cost.worktree.repository import Repository

_Count = Annotated[int, Field(ge=0, description="How many experiments to return")]
_Base = Annotated[str, Field(description="The branch, tag or commit to compare with")]
_LIMITS = ("timeout", "memory_limit", "confine", "writable")


@click.command("mcp", short_help="Let an agent price its edit, and read a campaign's history.")
@click.argument("folder", metavar="[DIR]", default=".",
                type=click.Path(exists=True, file_okay=False, path_type=Path))  # fmt: skip
def command(folder: Path) -> None:
    """Serve the working copy and the campaign in DIR over MCP, on stdin and stdout.

    One tool prices the working copy. The other three are Kapso's, and read the
    campaign afresh on each call, so it need not have begun.
    """
    with needing_extra("mcp"):
        try:
            from mcp.server.mcpserver import MCPServer
            from mcp.server.mcpserver.exceptions import ToolError
        except ImportError:  # mcp 1, which Kapso needs
            from mcp.server.fastmcp import FastMCP as MCPServer  # type: ignore
            from mcp.server.fastmcp.exceptions import ToolError  # type: ignore

    folder = folder_of(folder.absolute()).parent
    home = Path(campaign_home(str(folder)))
    read_checkpoint(home)  # report a damaged campaign now, while a person is watching
    server = MCPServer("kapso-cost", log_level="WARNING")
    one_at_a_time = threading.Lock()  # as pricing changes the current folder

    @contextlib.contextmanager
    def telling_the_agent() -> Iterator[None]:
        try:
            yield
        except KapsoCostError as error:  # mcp 2 shows the agent no other error's message
            raise ToolError(str(error)) from None

    def read() -> Campaign:
        with telling_the_agent():
            return read_campaign(home)

    @server.tool()
    def price_working_copy(base: _Base = "HEAD") -> str:
        """What the files would cost to run, edits included, against a base, item by item.

        Nothing is run. If the files cannot be priced, the error says why.
        """
        with telling_the_agent(), one_at_a_time:
            return _price(folder, home, base)

    @server.tool()
    def get_top_experiments(k: _Count = 5) -> str:
        """The best valid experiments, ranked as the campaign ranks them."""
        campaign = read()
        return history.describe(campaign, history.top(campaign, k))

    @server.tool()
    def get_recent_experiments(k: _Count = 5) -> str:
        """The latest experiments, oldest first, whatever became of them."""
        campaign = read()
        return history.describe(campaign, history.recent(campaign, k))

    @server.tool()
    def search_similar_experiments(query: str, k: _Count = 3) -> str:
        """The experiments whose words best match a query, such as a new idea."""
        campaign = read()
        return history.describe(campaign, history.similar(campaign, query, k), query)

    server.run()


def _price(folder: Path, home: Path, base: str) -> str:
    """Compare the files in `folder` with `base`, as text. `home` would hold the campaign.

    This changes to the folder that the estimator is imported from. Raises `KapsoCostError`.
    """
    estimator, import_from, options = _of_campaign(home) or _of_settings(folder)
    os.chdir(import_from)
    if str(import_from) not in sys.path:
        sys.path.insert(0, str(import_from))
    confine, writable = options.pop("confine", False), options.get("writable", ())
    options["writable"] = writable if confine or writable else None
    comparison = compare_refs(estimator, base=base, repo=folder, uncommitted=True, **options)
    if comparison.error:
        raise comparison.error
    estimate = comparison.head.estimate
    return f"{comparison.markdown}\n\n{dearest_items(estimate) if estimate else ''}".strip()


def _of_campaign(home: Path) -> tuple[str, Path, dict[str, Any]] | None:
    checkpoint = read_checkpoint(home)
    stored = checkpoint.setup.options if checkpoint and checkpoint.setup else None
    if not (checkpoint and stored and (estimator := checkpoint.campaign_policy.estimator)):
        return None
    import_from = Path(os.path.normpath(home / (stored.import_from or os.curdir)))
    return estimator, import_from, {name: getattr(stored, name) for name in _LIMITS}


def _of_settings(folder: Path) -> tuple[str, Path, dict[str, Any]]:
    original = Repository.open(folder).original
    settings, command = Settings.find(original.folder), try_.command
    given = settings.defaults(command) if settings else {}
    if "estimator" not in given:
        raise ConfigError(
            f"{original.folder / FILE} names no estimator; `kapso-cost init` writes one"
        )
    options = {
        str(param.name): param.type_cast_value(click.Context(command), given[str(param.name)])
        for param in command.params
        if param.name in given and param.name in (*_LIMITS, "unit", "paths", "merge_base")
    }
    return given["estimator"], original.folder, options
