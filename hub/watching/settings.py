"""The `metrics` and `alerts` sections of config.yaml."""

from pydantic import BaseModel, ConfigDict, Field, SecretStr


class MetricsSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    token: SecretStr | None = Field(default=None, min_length=16)  # opens /metrics, and nothing else


class AlertSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    enabled: bool = True
    repeat_hours: float = Field(default=6, gt=0)  # between two about the same thing
    down_seconds: float = Field(default=120, ge=0)  # a channel may take this long to reconnect
    dead_letters: int = Field(default=5, ge=1, le=1000)  # in a day
