"""The `browser` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class BrowserSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
