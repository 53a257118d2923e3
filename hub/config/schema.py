"""The keys of config.yaml. Each package owns its own section."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from ipaddress import ip_network
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError
from yarl import URL

from agent.extras import needs_extra
from agent.settings import Sections
from channels.contract import Channel
from channels.settings import ChannelSettings, listed
from hub.keeping.settings import RetentionSettings
from hub.plugins.settings import PluginEntry
from hub.schedules.settings import ScheduleSettings
from hub.teams.settings import TeamSettings
from hub.tracing.settings import TracingSettings
from hub.watching.settings import AlertSettings, MetricsSettings
from storage.database import shown_address

_plugged: dict[str, type[Channel[Any]]] = {}  # the adapters that plug-ins bring


def platforms() -> list[str]:
    return sorted({*entry_points(group="hubbub.channels").names, *_plugged})


def plug_in(adapters: Mapping[str, type[Channel[Any]]]) -> None:
    """A platform that is already known keeps its adapter."""
    _plugged.update({**adapters, **_plugged})


@cache  # reading every package's entry points takes 10 ms
def adapter(platform: str) -> type[Channel[Any]]:
    """Import a platform's adapter."""
    for entry in entry_points(group="hubbub.channels", name=platform):
        try:
            found: type[Channel[Any]] = entry.load()
        except ImportError as error:
            raise ValueError(needs_extra(f"{error}: this channel", platform)) from error
        return found
    if platform in _plugged:
        return _plugged[platform]
    raise ValueError(f"{platform} is not a platform; use one of {', '.join(platforms())}, or set `platform`")


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _origin(url: str) -> str:
    """As a browser writes it."""
    given = URL(url)
    if given.scheme not in ("http", "https") or not given.host or given.user or given.path_qs not in ("", "/"):
        raise ValueError("should be a scheme and a host with no path, such as https://hubbub.example.com")
    return str(given.origin())


Origin = Annotated[str, AfterValidator(_origin)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Server(Section):
    host: str = "127.0.0.1"
    port: int = Field(2026, ge=1, le=65535)
    public_url: Origin | None = None  # where a TLS proxy serves this port
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], BeforeValidator(listed)] = (
        ip_network("127.0.0.1"),
        ip_network("::1"),
    )  # believed only with a public_url
    allowed_hosts: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()  # further names, such as a container's
    cors_origins: Annotated[tuple[Origin, ...], BeforeValidator(listed)] = ()
    drain_seconds: float = Field(25, ge=0)

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def sign_in_link(self, code: str) -> str:
        local = self.model_copy(update={"host": "127.0.0.1"}) if self.host in ("0.0.0.0", "::") else self
        return f"{self.public_url or local.url}/login/link?code={code}"


class DatabaseSettings(Section):
    url: Annotated[str, AfterValidator(lambda url: shown_address(url) and url)] | None = None


class QueueSettings(Section):
    max_turns: int = Field(200, ge=1)
    max_turns_per_chat: int = Field(10, ge=1)


class Logging(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)] = "info"
    format: Annotated[Literal["auto", "json", "text"], BeforeValidator(_lower)] = "auto"


class Settings(Sections):
    plugins: list[PluginEntry] = Field(default_factory=list)  # checked before the channels, as they may bring some
    channels: dict[str, SerializeAsAny[ChannelSettings]] = Field(default_factory=dict)
    language: Annotated[Literal["en", "zh"], BeforeValidator(_lower)] = "en"
    server: Server = Server()
    database: DatabaseSettings = DatabaseSettings()
    queue: QueueSettings = QueueSettings()
    schedules: ScheduleSettings = ScheduleSettings()
    teams: TeamSettings = TeamSettings()
    logging: Logging = Logging()
    metrics: MetricsSettings = MetricsSettings()
    tracing: TracingSettings = TracingSettings()
    alerts: AlertSettings = AlertSettings()
    retention: RetentionSettings = RetentionSettings()

    @field_validator("channels", mode="before")
    @classmethod
    def _by_platform(cls, blocks: object, info: ValidationInfo) -> object:
        """Let each adapter's own model check its block."""
        if not isinstance(blocks, dict):
            return blocks
        checked, errors = {}, []
        for name, block in blocks.items():
            try:
                if not isinstance(block, dict):
                    raise ValueError("should be a block of settings, such as `bot_token: ...`")
                block = {"platform": str(name).lower(), **block}
                if info.data.get("plugins") and block["platform"] not in platforms():
                    from hub.plugins.loading import channels_of

                    plug_in(channels_of(info.data["plugins"]))
                checked[name] = adapter(str(block["platform"])).settings_model.model_validate(block)
            except ValidationError as invalid:
                errors += [((name, *error["loc"]), error["type"], error["msg"]) for error in invalid.errors()]
            except ValueError as error:
                errors.append(((name,), "value_error", str(error)))
        if errors:
            details = [
                InitErrorDetails(type=PydanticCustomError(kind, "{why}", {"why": why}), loc=where, input=None)
                for where, kind, why in errors
            ]
            raise ValidationError.from_exception_data("channels", details)
        return {name: channel for name, channel in checked.items() if channel.enabled}
