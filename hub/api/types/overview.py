"""How the service is doing."""

from datetime import date, datetime

from pydantic import BaseModel, Field

from hub.api.types.people import Amount


class ChannelState(BaseModel):
    name: str
    state: str = Field(description="starting, up, down or failed")
    reason: str


class Depth(BaseModel):
    waiting: int = Field(description="Messages that no turn has taken yet.")
    running: int
    unsent: int
    parked: int = Field(description="Of the unsent, those that a platform takes only once someone writes again.")
    dead: int


class Failure(BaseModel):
    reference: str
    channel: str
    state: str
    error: str
    at: datetime


class Day(BaseModel):
    day: date
    messages: int
    wait: float = Field(description="The mean seconds from a message's arrival to the start of its turn.")
    spent: Amount


class Overview(BaseModel):
    channels: list[ChannelState]
    queue: Depth
    failures: list[Failure]
    days: list[Day]
    counting: bool = Field(description="The days' messages and waits are still being added up.")
    problem: str = Field(description="Why config.yaml on disk is not the one in force. Only the owner sees it.")
