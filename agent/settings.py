"""The agent's sections of config.yaml."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from agent.mcp.settings import McpSettings
from agent.media.settings import MediaSettings
from agent.sandbox.settings import SandboxSettings
from agent.speech.settings import SpeechSettings
from agent.web.settings import WebSettings
from skills.settings import SkillSettings

CHAT_OPENAI = "langchain_openai:ChatOpenAI"
Policy = Literal["allow", "ask", "deny"]


class ModelSettings(BaseModel):
    """One model. Further keys go to the class that `use` names."""

    model_config = ConfigDict(extra="allow", frozen=True, hide_input_in_errors=True)

    name: str = Field(min_length=1)
    use: str = Field(default=CHAT_OPENAI, pattern=r"^\w[\w.]*:\w+$")
    context_window: int = Field(default=128_000, ge=2048)
    supports_vision: bool = True
    supports_video: bool = False  # as a `video_url` part
    supports_tools: bool = True
    starts_thinking: bool = False  # the chat template opens <think> itself
    fallbacks: list[str] = []
    timeout: float = Field(default=180, gt=0)  # seconds of silence, before or within an answer
    max_retries: int = Field(default=2, ge=0, le=10)


class AgentSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    max_steps: int = Field(default=50, ge=1)
    max_subagents: int = Field(default=3, ge=1)  # at once, in one turn
    instructions: str = ""
    tools: dict[str, Policy] = {}  # by name or pattern


class Sections(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    models: list[ModelSettings] = []
    agent: AgentSettings = AgentSettings()
    sandbox: SandboxSettings = SandboxSettings()
    web: WebSettings = WebSettings()
    speech: SpeechSettings = SpeechSettings()
    media: MediaSettings = MediaSettings()
    skills: SkillSettings = SkillSettings()
    mcp: McpSettings = McpSettings()
