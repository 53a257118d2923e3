"""The `retention` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class RetentionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
