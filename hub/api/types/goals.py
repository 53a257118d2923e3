"""What a thread works towards."""

from pydantic import Field

from hub.api.types.managing import Order, Text


class NewGoal(Order):
    text: Text = Field(min_length=1, description="What should be true in the end.")
