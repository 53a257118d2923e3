"""The `memory` section of config.yaml."""

from pydantic import BaseModel, ConfigDict, Field, SecretStr


class EmbeddingSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    model: str = Field(min_length=1)
    base_url: str = Field(default="https://api.openai.com/v1", pattern=r"^https?://[^\s/@]+(/\S*)?$")
    api_key: SecretStr | None = None
    timeout: float = Field(default=1.5, gt=0)  # seconds that a turn may wait
    min_similarity: float = Field(default=0.2, ge=-1, lt=1)
    price: float | None = Field(default=None, ge=0)  # for a million tokens
    currency: str = Field(default="USD", pattern=r"^[A-Za-z]{3}$")


class MemorySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    enabled: bool = True
    learn: bool = True
    idle_minutes: float = Field(default=10, gt=0)
    profile_tokens: int = Field(default=400, ge=0)
    recall_tokens: int = Field(default=600, ge=0)
    embeddings: EmbeddingSettings | None = None
