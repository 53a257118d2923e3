"""Fields that the management routes share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

Text = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]*$")]
Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500, pattern=r"^[^\x00-\x1f]*$")]


class Order(BaseModel):
    """A request's body. A misspelt key is refused, not passed over."""

    model_config = ConfigDict(extra="forbid")


class Switch(Order):
    on: bool
