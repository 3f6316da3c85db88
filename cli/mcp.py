"""kapso-cost mcp"""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import click
from pydantic import Field

from kapso_cost.campaign.model.campaign import Campaign
from kapso_cost.campaign.store.files import folder_of
from kapso_cost.campaign.store.reader import (
    read_campaign,
    read_checkpoint,
)
from kapso_cost.campaign.views import history
from kapso_cost.cli import mcp_pricing
from kapso_cost.cli.location import campaign_home
from kapso_cost.cli.output import needing_extra
from kapso_cost.contract.errors import KapsoCostError

_Count = Annotated[int, Field(ge=0, description="How many experiments to return")]
_Base = Annotated[str, Field(description="The branch, tag or commit to compare with")]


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
    read_checkpoint(home)  # a damaged one is named now, to a person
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
            return mcp_pricing.price_working_copy(folder, home, base)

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
        """The experiments that share the most telling words with a query, such as a new idea."""
        campaign = read()
        return history.describe(campaign, history.similar(campaign, query, k), query)

    server.run()
