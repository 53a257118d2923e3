"""Scheduled jobs and their runs."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from hub.api.types.managing import Line, Order, Text

Action = Literal["pause", "resume", "run"]


class NewSchedule(Order):
    when: Line = Field(min_length=1, examples=["in 10m", "every weekday at 9am", "cron 0 9 1 * *"])
    text: Text = Field(min_length=1, description="The agent's task, or a reminder's words.")
    reminder: bool = Field(default=False, description="Post the text as it is, with no model.")
    to: list[Line] = Field(default=[], description="Such as me, #eng or telegram:-100123. Without it, to you.")
    feeds: list[Line] = Field(default=[], description="The addresses of RSS or Atom feeds.")
    chats: list[Line] = Field(default=[], description="Whose new messages it reads.")
    tools: list[Line] = Field(default=[], description="Those that it may use without approval.")
    zone: Line = ""
    language: Line = ""


class Schedule(BaseModel):
    id: int
    text: str
    reminder: bool
    state: str = Field(description="active, paused or done")
    when: str
    zone: str
    next_at: datetime | None
    owner: str
    to: list[str]
    reads: list[str]
    failures: int = Field(description="In a row.")


class Firing(BaseModel):
    id: int
    due_at: datetime
    state: str = Field(description="open, ran, quiet, missed, skipped, stopped or failed")
    detail: str
    deliveries: list[str] = Field(description="The state of each message that it posted.")
    reference: str | None = Field(description="For /messages/{reference}.")
