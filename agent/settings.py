"""The agent's sections of config.yaml."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator
from tzlocal import get_localzone_name

from agent.browser.settings import BrowserSettings
from agent.lark.settings import LarkSettings
from agent.mcp.settings import McpSettings
from agent.media.settings import MediaSettings
from agent.memory.settings import MemorySettings
from agent.outside.settings import OutsideSettings
from agent.sandbox.settings import SandboxSettings
from agent.section import Section
from agent.speech.settings import SpeechSettings
from agent.web.settings import WebSettings
from skills.settings import SkillSettings

CHAT_OPENAI = "langchain_openai:ChatOpenAI"
Policy = Literal["allow", "ask", "deny"]
_FILE_TOOLS = ("ls", "glob", "grep", "read_file", "write_file", "str_replace", "present_files")
DEFAULT_AGENT = "default"
Currency = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]{3}$", to_upper=True)]
Tokens = Annotated[int, Field(ge=0)] | None
Money = Annotated[  # a bare number is dollars
    dict[Currency, Annotated[float, Field(ge=0)]],
    BeforeValidator(lambda given: given if isinstance(given, dict) else {} if given is None else {"USD": given}),
]
Patterns = tuple[str, ...] | None  # None allows everything


class Price(Section):
    """For a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(default=None, ge=0)
    currency: Currency = "USD"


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
    price: Price | None = None
    when_thinking_enabled: dict[str, Any] | None = None  # request keys, in place of reasoning_effort
    when_thinking_disabled: dict[str, Any] | None = None
    fallbacks: list[str] = []
    timeout: float = Field(default=180, gt=0)  # seconds of silence, before or within an answer
    max_retries: int = Field(default=2, ge=0, le=10)


class AgentSettings(Section):
    default: str = DEFAULT_AGENT
    max_steps: int = Field(default=50, ge=1)
    max_subagents: int = Field(default=3, ge=1)  # at once, in one turn
    instructions: str = ""
    tools: dict[str, Policy] = Field(default_factory=dict)  # by name or pattern


class NamedAgent(Section):
    model: str = ""
    tools: Patterns = None
    skills: Patterns = None
    own_memory: bool = False
    outside: str = ""  # the outside agent that answers in the model's place


class Rights(Section):
    commands: Patterns = None
    tools: Patterns = None
    skills: Patterns = None
    models: Patterns = None


class GuestRights(Rights):
    commands: Patterns = ("start", "help", "new", "stop", "status", "language", "usage", "approve", "deny", "answer")
    tools: Patterns = (*_FILE_TOOLS, "web_search", "ask_clarification")
    skills: Patterns = ()
    models: Patterns = ()


class Roles(Section):
    member: Rights = Rights()
    guest: GuestRights = GuestRights()

    def of(self, role: str) -> Rights:
        return {"admin": _EVERYTHING, "member": self.member}.get(role, self.guest)


_EVERYTHING = Rights()


class Budgets(Section):
    """`null` lifts a limit."""

    turn_tokens: Tokens = 3_000_000
    user_daily_tokens: Tokens = 20_000_000
    chat_daily_tokens: Tokens = 50_000_000
    workspace_daily_tokens: Tokens = 250_000_000
    installation_daily_tokens: Tokens = 1_000_000_000
    turn_cost: Money = Field(default={"USD": 10})
    user_daily_cost: Money = Field(default={"USD": 50})
    chat_daily_cost: Money = Field(default={"USD": 100})
    workspace_daily_cost: Money = Field(default={"USD": 500})
    installation_daily_cost: Money = Field(default={"USD": 1000})

    def limits(self, whose: str) -> tuple[int | None, dict[str, float]]:
        prefix = whose if whose == "turn" else f"{whose}_daily"
        return getattr(self, f"{prefix}_tokens"), getattr(self, f"{prefix}_cost")


class Sections(Section):
    timezone: ZoneInfo = Field(default_factory=lambda: ZoneInfo(get_localzone_name() or "UTC"))
    models: list[ModelSettings] = Field(default_factory=list)
    agent: AgentSettings = AgentSettings()
    agents: dict[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")], NamedAgent] = Field(default_factory=dict)
    roles: Roles = Roles()
    budgets: Budgets = Budgets()
    memory: MemorySettings = MemorySettings()
    sandbox: SandboxSettings = SandboxSettings()
    web: WebSettings = WebSettings()
    speech: SpeechSettings = SpeechSettings()
    media: MediaSettings = MediaSettings()
    skills: SkillSettings = SkillSettings()
    mcp: McpSettings = McpSettings()
    browser: BrowserSettings = BrowserSettings()
    outside: OutsideSettings = OutsideSettings()
    lark: LarkSettings = LarkSettings()

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for name, agent in self.agents.items():
            if agent.model and agent.model not in [model.name for model in self.models]:
                raise ValueError(f"agents.{name}.model: no model is named {agent.model!r}")
            if agent.outside and agent.outside not in self.outside.agents:
                raise ValueError(f"agents.{name}.outside: outside.agents has no {agent.outside!r}")
        return self
