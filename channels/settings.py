"""The settings that every channel takes."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, FilePath


def listed(value: object) -> object:
    """Lets a list be written as one value, or as one line with commas."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [] if value is None else [value] if isinstance(value, int) else value


def _not_a_handle(user: str) -> str:
    if user.startswith("@"):
        raise ValueError(f"{user} is a handle, which can change hands: list the user's id, or pair them")
    return user


def shaped(pattern: str, like: str) -> AfterValidator:
    """pydantic's own refusal would show the pattern."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"it should look like {like}")
        return text

    return AfterValidator(check)


UserIds = Annotated[tuple[Annotated[str, AfterValidator(_not_a_handle)], ...], BeforeValidator(listed)]
Url = Annotated[str, shaped(r"(http|ws)s?://\S+", "https://example.com"), AfterValidator(lambda url: url.rstrip("/"))]
Proxy = Annotated[str, shaped(r"none|(https?|socks[45]|socks5h)://\S+", "http://host:3128, or be none")]


class ChannelSettings(BaseModel):
    """An adapter's subclass adds its credentials as SecretStr. `hubbub setup` asks for each required field."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    platform: str  # defaults to the block's key in config.yaml
    enabled: bool = True
    workspace: str = ""
    agent: str = ""  # the defaults for this channel
    model: str = ""
    allowed_users: UserIds = ()
    allowed_bots: UserIds = ()
    allow_team: bool = False  # the full members of the bot's own team or organisation
    rate_limit: bool = True
    proxy: Proxy | None = None
    ca_file: FilePath | None = None
