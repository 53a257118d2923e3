"""The `mcp` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class McpSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
