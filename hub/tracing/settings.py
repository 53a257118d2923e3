"""The `tracing` section of config.yaml. A tracer is on if it has a block."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, SecretStr, field_validator


def _fits_a_header(value: str | SecretStr) -> str | SecretStr:
    text = value if isinstance(value, str) else value.get_secret_value()
    if not (text and text.isascii() and text.isprintable() and text == text.strip()):
        raise ValueError("should be one line of ASCII, not empty and with no space at either end")
    return value


Key = Annotated[SecretStr, AfterValidator(_fits_a_header)]


class TracerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    text: bool = False  # whether messages, arguments and results are sent


class OpenTelemetrySettings(TracerSettings):
    endpoint: HttpUrl
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Key] = Field(default_factory=dict)


class LangSmithSettings(TracerSettings):
    endpoint: HttpUrl = HttpUrl("https://api.smith.langchain.com")
    api_key: Key
    project: Annotated[str, AfterValidator(_fits_a_header)] = "hubbub"


class LangfuseSettings(TracerSettings):
    endpoint: HttpUrl = HttpUrl("https://cloud.langfuse.com")
    public_key: Key
    secret_key: Key


class MonocleSettings(TracerSettings):
    exporters: tuple[Literal["file", "console", "okahu", "s3", "blob", "gcs"], ...] = Field(("file",), min_length=1)


class TracingSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    opentelemetry: OpenTelemetrySettings | None = None
    langsmith: LangSmithSettings | None = None
    langfuse: LangfuseSettings | None = None
    monocle: MonocleSettings | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _named_is_on(cls, block: object) -> object:
        """A bare `langsmith:` lacks its key. It is not quietly off."""
        return {} if block is None else block
