"""The `outside` section of config.yaml."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr, StringConstraints


class OutsideAgent(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    command: str = Field(min_length=1)
    args: list[str] = []
    description: str = ""  # tells the model what to give it
    env: dict[str, SecretStr] = {}
    cwd: str = Field(default="", pattern=r"^(/|$)")  # else a folder of each thread's own
    # It runs outside the sandbox, so to use it is to have a shell on this machine.
    roles: list[Literal["admin", "member"]] = ["admin"]
    workspaces: list[str] = ["default"]
    auto_approve: bool = False


class OutsideSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    agents: dict[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")], OutsideAgent] = {}
    max_sessions: int = Field(default=8, ge=1)
    idle_minutes: float = Field(default=60, gt=0)  # also how long a request for permission waits
    silence_minutes: float = Field(default=30, gt=0)
