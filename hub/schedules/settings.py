"""The `schedules` section of config.yaml."""

from pydantic import BaseModel, ConfigDict, Field


class ScheduleSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    max_per_person: int = Field(default=200, ge=0)
    max_running: int = Field(default=20, ge=1)  # agent runs at once; never over half of queue.max_turns
    pause_after_failures: int = Field(default=5, ge=1)
    late_minutes: int = Field(default=120, ge=1, le=7 * 1440)  # for a repeating job
    late_minutes_once: int = Field(default=1440, ge=1, le=7 * 1440)
