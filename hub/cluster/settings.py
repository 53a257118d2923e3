"""The `cluster` section of config.yaml."""

from pydantic import BaseModel, ConfigDict


class ClusterSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
