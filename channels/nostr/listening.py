"""Follows one relay: its private messages, and the Buzz channels that the bot is in."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched

from aiolimiter import AsyncLimiter
from cachetools import TTLCache

from channels.contract import Inbox
from channels.errors import ChannelError, Rejected, RetryLater
from channels.messages import Inbound
from channels.nostr.events import (
    ABOUT_ROOM,
    ADDED,
    EDIT,
    MEMBERS,
    PROFILE,
    REMOVED,
    SAID,
    WRAP,
    Event,
    Json,
    Signer,
    declares_bot,
)
from channels.nostr.inbound import Reader, Room, thread
from channels.nostr.relay import Relay, ShutOut

log = logging.getLogger(__name__)

OVERLAP_SECONDS = 900  # how wrong Buzz lets a sender's clock be
WRAP_OVERLAP_SECONDS = 49 * 3600  # a wrap is dated up to two days back
JOIN_OVERLAP_SECONDS = 60
FURTHEST_SECONDS = 7 * 86_400
PAGE = 500
MOST_PAGES = 100
BATCH = 100
PRIVATE, MEMBERSHIP = "private", "membership"


class Watch:
    """One connection. The stored state is `first`, the time of the first start, before which nothing is
    answered, and `heard:<relay>`, the time up to which everything there is stored.
    """

    def __init__(self, relay: Relay, signer: Signer, reader: Reader, inbox: Inbox, state: dict[str, str]) -> None:
        self._relay, self._signer, self._reader, self._inbox = relay, signer, reader, inbox
        self._state, self._cursor, self._first = state, f"heard:{relay.url}", int(float(state["first"]))
        self._rooms: dict[str, Room] = {}
        self._pairs: dict[str, set[str]] = {}  # the two members of each direct chat
        self._live: asyncio.Queue[tuple[str, float, Event | ChannelError]] = asyncio.Queue()
        self._bots: TTLCache[str, bool] = TTLCache(10_000, 3600)  # what each sender's profile says
        self._pace = AsyncLimiter(20, 5)  # Buzz takes 50 frames in five seconds

    async def catch_up(self) -> None:
        began, me = time.time(), [self._signer.pubkey]
        heard = max(float(self._state.get(self._cursor, self._first)), began - FURTHEST_SECONDS)
        try:
            wraps = await self._follow(PRIVATE, {"kinds": [WRAP], "#p": me}, heard - WRAP_OVERLAP_SECONDS)
        except Rejected as refusal:
            if not self._relay.about.has_rooms:
                raise
            log.info("No private messages here: %s", refusal)
            wraps = []
        rumors = await asyncio.to_thread(self._unwrap, wraps)
        await self._store([self._reader.private(rumor) for rumor in rumors])
        if self._relay.about.has_rooms:
            await self._follow(MEMBERSHIP, {"kinds": [ADDED, REMOVED], "#p": me}, began - OVERLAP_SECONDS)
            rooms = list(await self._records(MEMBERS, {"#p": me}))
            if rooms:
                await self._note_pairs(rooms)
            for room in rooms:
                await self._enter(room, heard - OVERLAP_SECONDS)
        await self._commit([], began)

    async def run(self) -> None:
        while True:
            name, arrived, event = await self._live.get()
            if isinstance(event, ShutOut) and name in self._rooms:
                log.info("Left a channel: %s", event)
                del self._rooms[name]
            elif isinstance(event, ChannelError):
                raise RetryLater(str(event), event.seconds if isinstance(event, RetryLater) else 0)
            elif name == PRIVATE:
                await self._store([self._reader.private(rumor) for rumor in self._unwrap([event])], arrived)
            elif name == MEMBERSHIP and self._from_relay(event):
                await self._on_membership(event)
            elif room := self._rooms.get(name):
                # Nothing tells the bot that someone was added, but a direct chat's messages name all its members.
                if room.direct and not {event.pubkey, *event.values("p")} <= self._pairs[name]:
                    await self._note_pairs([name])
                    self._rooms[name] = room = room._replace(direct=bool(self._pairs[name]))
                await self._store([await self._read(room, event)], arrived)

    async def _on_membership(self, notice: Event) -> None:
        room = notice.value("h")
        if notice.kind == ADDED and room not in self._rooms:
            await self._note_pairs([room])
            await self._enter(room, notice.created_at - JOIN_OVERLAP_SECONDS)
        elif notice.kind == REMOVED and room in self._rooms:
            del self._rooms[room]
            await self._relay.unsubscribe(room)

    async def _note_pairs(self, rooms: list[str]) -> None:
        """Buzz's direct chats can hold several people, and then they are groups."""
        about = await self._records(ABOUT_ROOM, {"#d": rooms})
        directs = [room for room, record in about.items() if record.value("t") == "dm"]
        members = await self._records(MEMBERS, {"#d": directs}) if directs else {}
        for room in rooms:
            keys = {*members[room].values("p")} if room in directs and room in members else set()
            self._pairs[room] = keys if len(keys) <= 2 else set()

    async def _records(self, kind: int, wanted: Json) -> dict[str, Event]:
        """The relay's newest record of this kind for each channel."""
        await self._pace.acquire()
        found = sorted(await self._relay.query({"kinds": [kind], **wanted}), key=lambda event: event.created_at)
        return {event.value("d"): event for event in found if event.kind == kind and self._from_relay(event)}

    def _from_relay(self, event: Event) -> bool:
        return event.pubkey == (self._relay.about.key or event.pubkey)

    async def _enter(self, room_id: str, since: float) -> None:
        """Buzz sends live events only to a subscription that names one channel."""
        try:
            events = await self._follow(room_id, {"kinds": [*SAID, EDIT], "#h": [room_id]}, since)
        except Rejected as refusal:
            log.warning("Cannot read a channel: %s", refusal)
            return
        self._rooms[room_id] = room = Room(self._relay.url, room_id, bool(self._pairs[room_id]))
        events.sort(key=lambda event: (event.created_at, event.kind))
        await self._store([await self._read(room, event) for event in events])

    async def _follow(self, name: str, wanted: Json, since: float) -> list[Event]:
        """Subscribe, and page back through what is stored."""
        wanted = wanted | {"since": int(since), "limit": PAGE}
        await self._pace.acquire()
        page = await self._relay.subscribe(name, wanted, lambda item: self._live.put_nowait((name, time.time(), item)))
        found: dict[str, Event] = {}
        for _ in range(MOST_PAGES):
            fresh = {event.id: event for event in page if event.id not in found}
            found |= fresh
            if len(page) < self._relay.about.full_page:
                break
            await self._pace.acquire()
            oldest = min(event.created_at for event in page)
            page = await self._relay.query(wanted | {"until": oldest if fresh else oldest - 1})
        else:
            log.warning("Catching up on %s was cut short after %d events", self._relay.url, len(found))
        return list(reversed(found.values()))

    def _unwrap(self, wraps: Sequence[Event]) -> list[Event]:
        rumors = [rumor for wrap in wraps if (rumor := self._signer.unwrap(wrap))]
        if skipped := len(wraps) - len(rumors):
            log.warning("Skipped %d forged or unreadable private messages from %s", skipped, self._relay.url)
        return sorted(rumors, key=lambda rumor: rumor.created_at)

    async def _read(self, room: Room, event: Event) -> Inbound | None:
        """A reply carries only its parent's id, so the text to quote may have to be fetched."""
        message, parent = self._reader.in_room(room, event), thread(event)[1]
        if message and message.addressed and parent and not message.quote:
            with suppress(ChannelError):
                await self._pace.acquire()
                for found in await self._relay.query({"ids": [parent], "kinds": SAID, "#h": [room.id]}):
                    self._reader.in_room(room, found)
            return self._reader.in_room(room, event)
        return message

    async def _store(self, messages: Sequence[Inbound | None], heard: float = 0) -> None:
        oldest = max(self._first, time.time() - FURTHEST_SECONDS)
        fresh = [message for message in messages if message and message.sent_at >= oldest]
        for some in batched(fresh, BATCH):
            await self._commit(await self._with_bots_marked(some), heard)

    async def _with_bots_marked(self, messages: Sequence[Inbound]) -> list[Inbound]:
        """Or two bots that are open to everyone would answer each other for ever."""
        if unknown := {message.sender.id for message in messages if message.sender.id not in self._bots}:
            with suppress(ChannelError):
                if self._relay.about.has_rooms:
                    await self._pace.acquire()
                found = await self._relay.query({"kinds": [PROFILE], "authors": sorted(unknown)})
                profiles = {each.pubkey: each for each in sorted(found, key=lambda each: each.created_at)}
                self._bots.update({key: key in profiles and declares_bot(profiles[key]) for key in unknown})
        return [
            replace(each, sender=replace(each.sender, is_bot=True)) if self._bots.get(each.sender.id) else each
            for each in messages
        ]

    async def _commit(self, messages: Sequence[Inbound], heard: float) -> None:
        moved = {self._cursor: str(heard)} if heard else {}
        await self._inbox.accept(*messages, state=moved)
        self._state |= moved
