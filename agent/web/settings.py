"""The `web` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class WebSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
