"""MCP servers. Their addresses, arguments and headers may hold secrets, so none of those is ever returned."""

from typing import Any

from pydantic import BaseModel, Field

from hub.api.types.managing import Line, Order


class McpServer(BaseModel):
    name: str
    type: str
    state: str = Field(description="connecting, up, idle or down; personal if each person connects with their own key")
    reason: str
    tools: list[str]


class McpServers(BaseModel):
    items: list[McpServer]
    problem: str = Field(description="Why the file on disk is not the one in force.")


class NewMcpServer(Order):
    name: Line
    server: dict[str, Any] = Field(description="Its block, as in mcp.json.")
