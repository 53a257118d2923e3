"""The `sandbox` section of config.yaml."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class SandboxSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["bubblewrap", "host", "none"] = "bubblewrap"
    network: bool = False
    max_commands: int = Field(default=8, ge=1)  # at once; further ones wait
    timeout: float = Field(default=300, gt=0)  # seconds; this and the other limits are for one command
    memory_mb: int = Field(default=2048, ge=64)
    processes: int = Field(default=256, ge=16)  # threads count too
    file_mb: int = Field(default=1024, ge=1)
    keep_free_mb: int = Field(default=512, ge=0)  # of the disk, so that messages can still be stored
    output_mb: int = Field(default=8, ge=1, le=32)
