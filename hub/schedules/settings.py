"""The `schedules` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class ScheduleSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
