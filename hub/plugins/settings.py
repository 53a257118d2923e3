"""One entry of the `plugins` list of config.yaml."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class PluginEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    use: str = Field(pattern=r"^\w[\w.]*:\w+$")
    required: bool = False
    config: dict[str, Any] = Field(default_factory=dict)
