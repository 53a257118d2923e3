"""MCP servers."""

from fastapi import APIRouter

from hub.api.auth import Me, TheHub
from hub.api.types.mcp import McpServers, NewMcpServer
from hub.services import mcp

router = APIRouter(prefix="/mcp-servers", tags=["mcp"])


@router.get("")
async def list_mcp_servers(hub: TheHub, me: Me) -> McpServers:
    return await mcp.every(hub, me)


@router.post("", status_code=201)
async def add_mcp_server(hub: TheHub, me: Me, new: NewMcpServer) -> McpServers:
    """A command must begin like a line of `mcp.allowed_commands`."""
    return await mcp.add(hub, me, new)
