"""The `sandbox` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class SandboxSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
