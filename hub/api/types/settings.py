"""The installation's settings. A secret goes in and never comes out."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Line = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00-\x1f\x7f-\x9f\u2028\u2029]*$")]
Name = Annotated[str, Field(max_length=64, pattern=r"^[^\x00-\x1f\x7f-\x9f$/]+$")]


class _Change(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class General(_Change):
    language: Literal["en", "zh"]
    timezone: Line


class ModelSetup(BaseModel):
    name: str
    model: str
    base_url: str
    context_window: int | None
    has_key: bool


class ChannelSetup(BaseModel):
    name: str
    platform: str
    state: Literal["off", "starting", "up", "down", "failed"]
    reason: str


class Setup(BaseModel):
    general: General
    models: list[ModelSetup] = Field(description="The first is the default.")
    channels: list[ChannelSetup]
    admin_code: str = Field(description="Makes whoever sends it to the bot the first admin. Empty once there is one.")
    problem: str = Field(description="Why config.yaml as it is on disk is not in force.")


class _Connecting(_Change):
    reuse_secrets: bool = Field(default=False, description="Allows a stored secret to be sent to a changed address.")


class ModelChange(_Connecting):
    """What is left empty stays as it is, or takes the provider's default."""

    provider: Line = Field(default="", description="For a new model: a name that `hubbub setup` offers.")
    base_url: Line = ""
    model: Line = ""
    api_key: Line = ""
    context_window: int | None = Field(default=None, ge=2048, le=1_000_000_000)
    default: bool = False


class ChannelChange(_Connecting):
    platform: Line = Field(default="", description="For a new channel whose name is not its platform's.")
    values: dict[str, Line] = Field(
        default={}, description="By key in config.yaml. An empty secret stays, and any other empty value is unset."
    )


class ChannelField(BaseModel):
    key: str
    secret: bool
    required: bool
    stored: bool
    value: str = Field(description="As config.yaml has it, and empty for a secret.")
    default: str


class ChannelForm(BaseModel):
    name: str
    platform: str
    title: str
    steps: str = Field(description="Markdown.")
    fields: list[ChannelField]


class Connection(BaseModel):
    """How connecting a channel is going. While it is `waiting`, someone must scan `qr` or answer `question`."""

    name: str
    state: Literal["waiting", "connected"]
    said: list[str]
    qr: str
    question: str


class Answer(_Change):
    text: Line = ""
