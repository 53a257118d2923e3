"""The `teams` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class TeamSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
