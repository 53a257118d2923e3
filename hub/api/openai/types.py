"""A request for a chat completion, as far as Hubbub can honour it."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from hub.api.openai.wire import Said, Strict


class Message(Said):
    role: Literal["system", "developer", "user", "assistant"]
    annotations: list[Any] = Field([], max_length=0)  # as in an answer that is sent back

    @model_validator(mode="after")
    def _images_are_a_users(self) -> Self:
        if self.images and self.role != "user":
            raise ValueError("only a user's message can have images")
        return self


class StreamOptions(Strict):
    include_usage: bool = False


class Completion(Strict):
    model: str
    messages: list[Message] = Field(min_length=1, max_length=2000)
    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    reasoning_effort: Literal["none", "low", "medium", "high"] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    max_completion_tokens: int | None = Field(None, ge=1, le=1_000_000)
    memory: bool = Field(False, description="Use the caller's memory.")
    # Clients often spell out these defaults.
    n: Literal[1] = 1
    store: Literal[False] = False
