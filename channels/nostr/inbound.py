"""From verified events to Inbound messages."""

import re
import time
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from channels.messages import Inbound, Quote, Sender
from channels.nostr import files
from channels.nostr.events import CHAT, EDIT, KEY_TAG, PRIVATE_FILE, PRIVATE_TEXT, SAID, Event, npub

DEFAULT_NAME = "Hubbub"
IN_FORUM = "forum"  # a route
IN_PRIVATE = "private:"  # starts a topic, so that a thread begins afresh once a third person can read it
REMEMBERED_CHARACTERS = 4_000_000


class Room(NamedTuple):
    """A Buzz channel."""

    relay: str
    id: str
    direct: bool = False

    @property
    def chat(self) -> str:
        return f"{self.relay}'{self.id}"  # as NIP-29 writes it


def room_of(chat: str) -> Room | None:
    """None for a private chat, whose id is the person's key."""
    relay, found, room = chat.partition("'")
    return Room(relay, room) if found else None


def thread(event: Event) -> tuple[str, str]:
    """Root and parent. Only marked tags count, and a root without a reply is no thread."""
    marked = {tag[3]: tag[1] for tag in event.tags if len(tag) > 3 and tag[0] == "e"}
    parent = marked.get("reply", "")
    return parent and marked.get("root", parent), parent


class Reader:
    def __init__(self, me: str) -> None:
        self._me, self._link = me, f"nostr:{npub(me)}"
        self.names = {DEFAULT_NAME}  # what a mention of the bot leaves in the text
        # By chat as well as id, so that nobody can quote from a chat that is not theirs.
        self.recent: LRUCache[tuple[str, str], Event] = LRUCache(
            REMEMBERED_CHARACTERS, lambda event: min(1000 + len(event.content), REMEMBERED_CHARACTERS)
        )

    def private(self, rumor: Event) -> Inbound | None:
        if rumor.kind not in (PRIVATE_TEXT, PRIVATE_FILE):
            return None
        others = {rumor.pubkey, *rumor.values("p")} - {self._me}
        # A short key stands in for the name, which anyone can choose and which a private chat does not need.
        message = self._message(rumor, rumor.pubkey, npub(rumor.pubkey)[:16])
        if len(others) != 1:
            named = self._link in rumor.content and rumor.pubkey != self._me
            return replace(message, text="", attachments=(), unsupported="group message") if named else None
        self.recent[others.pop(), rumor.id] = rumor
        if rumor.pubkey == self._me:
            return None
        if rumor.kind == PRIVATE_FILE:
            return replace(message, text="", attachments=(files.sealed(rumor),))
        parent = self.recent.get((message.chat, rumor.value("e")))
        return replace(message, quote=Quote(parent.content) if parent and parent.kind == PRIVATE_TEXT else None)

    def in_room(self, room: Room, event: Event) -> Inbound | None:
        if event.value("h") != room.id:
            return None
        if event.kind in SAID:
            self.recent.setdefault((room.chat, event.id), event)
            return self._post(room, event)
        original = self.recent.get((room.chat, event.value("e")))
        if event.kind != EDIT or not original or original.pubkey != event.pubkey:
            return None
        self.recent[room.chat, original.id] = edited = original._replace(content=event.content)
        message = self._post(room, edited._replace(created_at=event.created_at))
        return message and replace(message, id=event.id, edit_of=original.id)

    def _post(self, room: Room, event: Event) -> Inbound | None:
        if event.pubkey == self._me:
            return None
        root, parent_id = thread(event)
        parent = self.recent.get((room.chat, parent_id))
        return replace(
            self._message(event, room.chat),
            topic=(root and IN_PRIVATE + root) if room.direct else root or event.id,
            group=not room.direct,
            addressed=room.direct or self._me in event.values("p") or bool(parent and parent.pubkey == self._me),
            quote=Quote(parent.content) if parent else None,
            route="" if event.kind == CHAT else IN_FORUM,
        )

    def _message(self, event: Event, chat: str, name: str = "") -> Inbound:
        names = "|".join(re.escape(name) for name in sorted(self.names, key=len, reverse=True))
        text = re.sub(rf"(?<!\S)(?:{self._link}|@(?:{names}))(?![a-z0-9_-]) ?", "", event.content, flags=re.IGNORECASE)
        return Inbound(
            id=event.id,
            chat=chat,
            sender=Sender(event.pubkey, name, is_bot=bool(event.value(KEY_TAG))),
            sent_at=min(event.created_at, time.time()),  # the sender chose it
            text=text.strip(),
            attachments=files.linked(event),
        )
