"""The `outside` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class OutsideSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
