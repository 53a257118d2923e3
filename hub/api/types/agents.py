"""Models and agents."""

from typing import Annotated

from pydantic import BaseModel, Field

from hub.api.types.managing import Order, Text

AgentName = Annotated[str, Field(pattern=r"^[\w-]+$", max_length=60)]


class Model(BaseModel):
    name: str
    default: bool
    context_window: int
    supports_vision: bool
    supports_tools: bool


class Agent(BaseModel):
    name: str
    default: bool
    model: str
    own_memory: bool
    soul: str | None = Field(description="Its SOUL.md. Only admins see it.")


class Soul(Order):
    soul: Text = ""
