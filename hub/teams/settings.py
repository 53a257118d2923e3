"""The `teams` section of config.yaml."""

from pydantic import BaseModel, ConfigDict, Field


class TeamSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    history_days: float = Field(14, gt=0)  # for how long the lines of a group with `/history on` are kept
