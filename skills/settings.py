"""The `skills` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class SkillSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
