"""The `metrics` and `alerts` sections of config.yaml."""

from pydantic import BaseModel, ConfigDict


class MetricsSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class AlertSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
