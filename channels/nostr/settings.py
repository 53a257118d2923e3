"""Nostr's settings. Keys may be written as npub or hex, and are compared as hex."""

from typing import Annotated

from pydantic import BeforeValidator, Field, SecretStr, field_validator

from channels.nostr.events import as_hex
from channels.settings import ChannelSettings, Url, listed, shaped

RelayUrl = Annotated[str, shaped(r"wss?://[^\s'/][^\s']*", "wss://relay.example.com")]


class NostrSettings(ChannelSettings):
    private_key: SecretStr
    relays: Annotated[tuple[RelayUrl, ...], BeforeValidator(listed), Field(min_length=1)]
    blossom_server: Url | None = None

    @field_validator("relays")
    @classmethod
    def _each_once(cls, relays: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(url.rstrip("/") for url in relays))

    @field_validator("allowed_users", "allowed_bots")
    @classmethod
    def _as_hex(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(key if key == "*" else as_hex(key) for key in keys)
