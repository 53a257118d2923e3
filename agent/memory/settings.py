"""The `memory` section of config.yaml."""

from typing import Literal, Self

from pydantic import Field, SecretStr, model_validator

from agent.section import Section, ServerUrl


class EmbeddingSettings(Section):
    model: str = Field(min_length=1)
    base_url: ServerUrl = "https://api.openai.com/v1"
    api_key: SecretStr | None = None
    timeout: float = Field(default=1.5, gt=0)  # seconds that a turn may wait
    min_similarity: float = Field(default=0.2, ge=-1, lt=1)
    price: float | None = Field(default=None, ge=0)  # for a million tokens
    currency: str = Field(default="USD", pattern=r"^[A-Za-z]{3}$")


class ServiceSettings(Section):
    kind: Literal["mem0", "mem0-server", "openviking"]
    base_url: ServerUrl | None = None
    api_key: SecretStr = SecretStr("")
    account: str | None = None  # these two are for OpenViking in its trusted mode
    user: str | None = None
    namespace: str = Field(default="hubbub", pattern=r"^[A-Za-z0-9_-]{1,64}$")
    timeout: float = Field(default=1.5, gt=0)  # seconds that a turn may wait
    min_score: float | None = Field(default=None, ge=0, lt=1)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not getattr(self, needed := "api_key" if self.kind == "mem0" else "base_url"):
            raise ValueError(f"{self.kind} needs `{needed}`")
        return self

    @property
    def least_score(self) -> float:
        """OpenViking gives unrelated texts 0.5."""
        return (0.6 if self.kind == "openviking" else 0.2) if self.min_score is None else self.min_score

    @property
    def url(self) -> str:
        return (self.base_url or "https://api.mem0.ai").rstrip("/")

    @property
    def place(self) -> str:
        """Where copies are. With another, they are all sent again."""
        return " ".join(filter(None, (self.url, self.account, self.user, self.namespace)))


class MemorySettings(Section):
    enabled: bool = True
    learn: bool = True
    idle_minutes: float = Field(default=10, gt=0)
    profile_tokens: int = Field(default=400, ge=0)
    recall_tokens: int = Field(default=600, ge=0)
    embeddings: EmbeddingSettings | None = None
    service: ServiceSettings | None = None
