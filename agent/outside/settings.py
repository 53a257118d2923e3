"""The `outside` section of config.yaml."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, SecretStr, StringConstraints

from agent.section import Section


class OutsideAgent(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    command: str = Field(min_length=1)
    args: list[str] = Field(default=[])
    description: str = ""  # tells the model what to give it
    env: dict[str, SecretStr] = Field(default={})
    cwd: str = Field(default="", pattern=r"^(/|$)")  # else a folder of each thread's own
    # It runs outside the sandbox, so to use it is to have a shell on this machine.
    roles: list[Literal["admin", "member"]] = Field(default=["admin"])
    workspaces: list[str] = Field(default=["default"])
    auto_approve: bool = False


class OutsideSettings(Section):
    agents: dict[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")], OutsideAgent] = Field(default={})
    max_sessions: int = Field(default=8, ge=1)
    idle_minutes: float = Field(default=60, gt=0)  # also how long a request for permission waits
    silence_minutes: float = Field(default=30, gt=0)
