"""What the agent's sections of config.yaml have in common."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

ServerUrl = Annotated[str, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)
