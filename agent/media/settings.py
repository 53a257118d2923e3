"""The `media` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class MediaSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
