"""The `retention` section of config.yaml."""

from pydantic import BaseModel, ConfigDict, Field


class RetentionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    # Channels catch up on as much as nine days, and only these rows tell what was answered already.
    queue_days: int = Field(30, ge=10, le=36_500)
    conversation_days: int | None = Field(None, ge=1, le=36_500)  # without it, they are kept
    audit_days: int = Field(365, ge=1, le=36_500)
