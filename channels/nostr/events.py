"""Signing, verifying and wrapping. All the cryptography is the SDK's."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import nostr_sdk as sdk  # type: ignore[import-untyped]
import orjson

from channels.errors import BadCredentials

Json = dict[str, Any]
Tags = Sequence[Sequence[str]]

PROFILE, CHAT, PRIVATE_TEXT, PRIVATE_FILE, WRAP, INBOX_RELAYS = 0, 9, 14, 15, 1059, 10050
AUTH, FILE_AUTH, ABOUT_ROOM, MEMBERS, EDIT, ADDED, REMOVED = 22242, 24242, 39000, 39002, 40003, 44100, 44101
FORUM_POST, FORUM_COMMENT = 45001, 45003
SAID = CHAT, FORUM_POST, FORUM_COMMENT
KEY_TAG = "hubbub"  # on all that a Hubbub says: it tells equal texts apart, and finds a message again


class Event(NamedTuple):
    """One whose author is proven."""

    id: str
    pubkey: str
    created_at: int
    kind: int
    tags: Tags
    content: str
    sig: str = ""  # empty for what came out of a wrap

    def values(self, name: str) -> list[str]:
        return [tag[1] for tag in self.tags if len(tag) > 1 and tag[0] == name]

    def value(self, name: str) -> str:
        return next(iter(self.values(name)), "")


def verified(raw: object) -> Event | None:
    try:
        event = sdk.Event.from_json(orjson.dumps(raw).decode())
    except sdk.NostrSdkError, orjson.JSONEncodeError:
        return None
    return _read(event) if event.verify() else None


def npub(pubkey: str) -> str:
    return str(sdk.PublicKey.parse(pubkey).to_bech32())


def as_hex(pubkey: str) -> str:
    try:
        return str(sdk.PublicKey.parse(pubkey).to_hex())
    except sdk.NostrSdkError:  # it is not quoted, as it may be someone's nsec
        raise ValueError("a public key is npub1… or 64 hex digits") from None


def new_private_key() -> str:
    return str(sdk.Keys.generate().secret_key().to_bech32())


def display_name(profile: Event) -> str:
    try:
        fields = orjson.loads(profile.content)
        return str(fields.get("display_name") or fields.get("name") or "")[:100]
    except ValueError, AttributeError:
        return ""


def declares_bot(profile: Event) -> bool:
    """NIP-24's flag."""
    try:
        return orjson.loads(profile.content).get("bot") is True
    except ValueError, AttributeError:
        return False


class Signer:
    def __init__(self, private_key: str) -> None:
        try:
            self._keys = sdk.Keys.parse(private_key)
        except sdk.NostrSdkError:
            raise BadCredentials("private_key must be nsec1… or 64 hex digits") from None
        self.pubkey: str = self._keys.public_key().to_hex()

    def sign(self, kind: int, tags: Tags, content: str = "", at: float = 0) -> Event:
        return _read(_build(kind, tags, content, at or time.time()).finalize(self._keys))

    def wrap(self, reader: str, kind: int, tags: Tags, content: str, at: float) -> tuple[str, Event]:
        """The message's id, which is the same on every attempt and for every reader, and its wrap."""
        rumor = _build(kind, tags, content, at).finalize_unsigned(self._keys.public_key())
        return _rumor(rumor).id, _read(sdk.nip59_make_gift_wrap(self._keys, sdk.PublicKey.parse(reader), rumor))

    def unwrap(self, wrap: Event) -> Event | None:
        """The SDK refuses a message whose author did not sign its seal."""
        try:
            sealed = sdk.Event.from_json(orjson.dumps(wrap._asdict()).decode())
            return _rumor(sdk.UnwrappedGift.from_gift_wrap(self._keys, sealed).rumor())
        except sdk.NostrSdkError:
            return None


def _build(kind: int, tags: Tags, content: str, at: float) -> sdk.EventBuilder:
    builder = sdk.EventBuilder(sdk.Kind(kind), content).tags([sdk.Tag.parse(list(tag)) for tag in tags])
    return builder.custom_created_at(sdk.Timestamp.from_secs(int(at)))


def _read(event: sdk.Event) -> Event:
    return Event(**orjson.loads(event.as_json()))


def _rumor(rumor: sdk.UnsignedEvent) -> Event:
    """No signature vouches for the id that it claims, so that is worked out again."""
    raw = orjson.loads(rumor.as_json())
    fields = [raw[name] for name in ("pubkey", "created_at", "kind", "tags", "content")]
    return Event(hashlib.sha256(orjson.dumps([0, *fields])).hexdigest(), *fields)
