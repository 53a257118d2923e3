"""The `speech` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class SpeechSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
