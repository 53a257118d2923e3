"""The state of MCP servers, and adding one."""

import asyncio

from agent.mcp.config import ConfigError, add_server
from agent.mcp.toolset import Mcp
from commands.voice import later
from hub.api.types.mcp import McpServer, McpServers, NewMcpServer
from hub.services.commanding import refused
from hub.services.core import Actor, Hub, Problem, note, require_owner

MOST_BLOCK_CHARACTERS = 16_000


async def every(hub: Hub, actor: Actor) -> McpServers:
    require_owner(actor)
    await (toolset := hub.toolset(Mcp)).refresh()
    items = []
    for name, server in toolset.servers.items():
        links = [link for link in toolset.links.values() if link.name == name]
        shown = McpServer(
            name=name,
            type=server.type,
            state="personal" if server.personal or not links else links[0].state,
            reason=next((link.reason for link in links if link.state == "down"), ""),
            tools=[*links[0].catalogue.tools] if links else [],
        )
        items.append(shown)
    return McpServers(items=items, problem=toolset.problem)


async def add(hub: Hub, actor: Actor, new: NewMcpServer) -> McpServers:
    """It takes the place of one that was added under that name before."""
    require_owner(actor)
    if len(str(new.server)) > MOST_BLOCK_CHARACTERS:
        raise Problem(422, later("This may have at most {count} characters."), "server", count=MOST_BLOCK_CHARACTERS)
    try:
        await asyncio.to_thread(add_server, hub.home.root, hub.config.settings.mcp, new.name, new.server)
    except ConfigError as error:
        raise refused(error, "name" if str(error).startswith("a name") else "server") from None
    await hub.db.write(note, actor, "mcp.add", new.name)
    return await every(hub, actor)
