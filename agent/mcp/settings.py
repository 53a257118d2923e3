"""The `mcp` section of config.yaml. The servers themselves are in mcp.json."""

from pydantic import Field

from agent.section import Section


class McpSettings(Section):
    timeout: float = Field(default=60, gt=0)  # seconds for a call, unless its server sets another
    connect_timeout: float = Field(default=120, gt=0)  # npx and uvx download a server at its first start
    defer_after: int = Field(default=30, ge=0)  # with more tools than this, they are found through tool_search
    allowed_commands: list[str] = Field(default=[])  # how a command line may begin, unless it comes from mcp.json
