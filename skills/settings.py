"""The `skills` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class SkillSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    disabled: list[str] = []  # off for everyone
    second_opinion: bool = False  # the default model also reads what is installed or reviewed
