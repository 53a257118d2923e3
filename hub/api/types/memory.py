"""What the agent remembers."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from hub.api.types.managing import Line, Order, Text

Whose = Literal["me", "workspace"]


class Shelf(BaseModel):
    whose: Whose = "me"
    agent: Line = Field(default="", description="An agent that keeps its own memory.")


class Fact(BaseModel):
    id: int
    text: str
    source: str
    created_at: datetime


class NewFact(Order):
    text: Text = Field(min_length=1)
