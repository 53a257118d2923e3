"""The `models` and `agent` sections of config.yaml."""

from pydantic import BaseModel, ConfigDict, Field

CHAT_OPENAI = "langchain_openai:ChatOpenAI"


class ModelSettings(BaseModel):
    """One model. Further keys go to the class that `use` names."""

    model_config = ConfigDict(extra="allow", frozen=True, hide_input_in_errors=True)

    name: str = Field(min_length=1)
    use: str = Field(default=CHAT_OPENAI, pattern=r"^\w[\w.]*:\w+$")
    context_window: int = Field(default=128_000, ge=2048)
    supports_vision: bool = True
    supports_tools: bool = True
    starts_thinking: bool = False  # the chat template opens <think> itself
    fallbacks: list[str] = []
    timeout: float = Field(default=180, gt=0)  # seconds of silence, before or within an answer
    max_retries: int = Field(default=2, ge=0, le=10)


class AgentSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    max_steps: int = Field(default=50, ge=1)
    instructions: str = ""
