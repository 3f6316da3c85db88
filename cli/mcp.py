"""kapso-cost mcp"""

from typing import Annotated

import click
from pydantic import Field

from kapso_cost.campaign.model.campaign import Campaign
from kapso_cost.campaign.store.reader import (
    no_campaign,
    read_campaign,
    read_checkpoint,
    read_status,
)
from kapso_cost.campaign.views import history
from kapso_cost.cli.output import needing_extra
from kapso_cost.contract.errors import KapsoCostError

_Count = Annotated[int, Field(ge=0, description="How many experiments to return")]


@click.command("mcp", short_help="Serve a campaign's history to an agent.")
@click.argument("folder", metavar="DIR")
def command(folder: str) -> None:
    """Serve the history of the campaign in DIR over MCP, on stdin and stdout.

    The tools are Kapso's three, and each call reads the campaign afresh.
    """
    with needing_extra("mcp"):
        try:
            from mcp.server.mcpserver import MCPServer
            from mcp.server.mcpserver.exceptions import ToolError
        except ImportError:  # mcp 1, which Kapso needs
            from mcp.server.fastmcp import FastMCP as MCPServer  # type: ignore
            from mcp.server.fastmcp.exceptions import ToolError  # type: ignore

    if not (read_checkpoint(folder) or read_status(folder)):
        raise no_campaign(folder)
    server = MCPServer("kapso-cost", log_level="WARNING")

    def read() -> Campaign:
        try:
            return read_campaign(folder)
        except KapsoCostError as error:  # mcp 2 shows the agent no other error's message
            raise ToolError(str(error)) from None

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
