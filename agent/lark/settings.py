"""The `lark` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class LarkSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
