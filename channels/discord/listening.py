"""Stores what the Gateway brings. It takes no acknowledgement, so what was missed is read from history."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from discord import Intents
from discord.utils import time_snowflake

from channels.contract import Inbox
from channels.discord import gateway, inbound
from channels.discord.api import Api, Json
from channels.discord.render import NO_PINGS
from channels.errors import ChannelError, Rejected, RetryLater, UnknownOutcome
from channels.messages import Inbound
from channels.transport import MALFORMED, task_group

log = logging.getLogger(__name__)

OVERLAP_SECONDS = 60  # events arrive a little out of order, and repeats are dropped anyway
FURTHEST_SECONDS = 7 * 86_400
PRIVATE_CHAT_SECONDS = 90 * 86_400  # a bot cannot list its private chats, so those used this recently are read
RESUMABLE_SECONDS = 120
PAUSE_SECONDS = 5.0
PAGE = 100
FORUMS = (15, 16)  # they hold only threads
PRIVATE_REPLY = 64


class Listener:
    """Outlives its sockets, so that a resumed session goes on with what is still to be stored.

    The stored state is `first`, the time of the first ever connection, and `heard`, the time up to
    which everything is stored.
    """

    def __init__(self, api: Api, me: str, intents: Intents) -> None:
        self._api, self._intents, self._reader = api, intents, inbound.Reader(me)
        self._bookmark: gateway.Bookmark | None = None
        self._live: deque[Inbound] = deque()
        self._ready, self._arrived, self._listed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._since = self._heard = self._dropped_at = self._paused_until = 0.0
        self._awaited_servers: set[str] = set()
        self._unread: dict[str, bool] = {}  # whether each chat is a group
        self._read: set[str] = set()

    async def listen(self, inbox: Inbox) -> None:
        self._inbox = inbox
        if not self._bookmark or time.time() - self._dropped_at > RESUMABLE_SECONDS:
            await self._begin_session()
        async with task_group() as self._tasks:
            workers = [self._tasks.create_task(work) for work in (self._store_live(), self._catch_up())]
            await self._hold()
            for worker in workers:
                worker.cancel()

    async def _begin_session(self) -> None:
        self._bookmark = None
        self._heard = now = time.time()
        if not (state := await self._inbox.state()).get("first"):
            await self._inbox.accept(state=(state := dict.fromkeys(("first", "heard"), str(now))))
        self._since = max(float(state["first"]), float(state["heard"]) - OVERLAP_SECONDS, now - FURTHEST_SECONDS)
        known = await self._inbox.conversations(now - PRIVATE_CHAT_SECONDS)
        self._unread, self._read = {seen.chat: False for seen in known if not seen.group}, set()
        self._ready.clear()

    async def _hold(self) -> None:
        handlers: dict[str, Callable[[Json], None]] = {
            "READY": self._on_ready,
            "RESUMED": lambda _: self._inbox.connected(),
            "GUILD_CREATE": self._on_server,
            "GUILD_ROLE_CREATE": lambda event: self._reader.note_role(event["role"]),
            "MESSAGE_CREATE": lambda raw: self._queue(self._reader.message(raw, "guild_id" in raw)),
            "MESSAGE_UPDATE": lambda raw: self._queue(self._reader.edit(raw, "guild_id" in raw, self._since)),
            "INTERACTION_CREATE": self._on_interaction,
        }
        async with gateway.connect(self._api, self._bookmark, handlers) as socket:
            try:
                await socket.run(self._intents, self._bookmark)
            finally:
                self._bookmark, self._dropped_at = socket.bookmark, time.time()
                await asyncio.sleep(0)  # an interaction in the last frame must reach the inbox

    def _on_ready(self, ready: Json) -> None:
        self._awaited_servers = {server["id"] for server in ready["guilds"]}
        self._ready.set()
        self._inbox.connected()

    def _on_server(self, server: Json) -> None:
        for role in server.get("roles", ()):
            self._reader.note_role(role)
        if server["id"] in self._awaited_servers and not server.get("unavailable"):  # not one that was just joined
            after = _snowflake(self._since)
            for chat in (*server["channels"], *server["threads"]):
                if chat["type"] not in FORUMS and int(chat.get("last_message_id") or 0) > after:
                    self._unread[chat["id"]] = True
            self._awaited_servers.remove(server["id"])
            self._listed.set()

    def _queue(self, message: Inbound | None) -> None:
        if message:
            self._live.append(message)
            self._arrived.set()

    async def _store_live(self) -> None:
        await self._ready.wait()
        while True:
            self._arrived.clear()
            while self._live:
                message = self._live[0]
                # Older messages go first. A private chat may have begun while nobody was listening.
                if message.chat in self._unread or not (message.group or message.chat in self._read):
                    self._unread[message.chat] = message.group
                    await self._read_history(message.chat, message.group)
                    if self._unread:
                        self._listed.set()
                await self._inbox.accept(message, state=self._cursor(message.sent_at))
                self._live.popleft()
            await self._arrived.wait()

    def _cursor(self, heard: float) -> dict[str, str] | None:
        """It moves only once nothing before it is unread."""
        self._heard = max(self._heard, heard)
        return None if self._unread or self._awaited_servers else {"heard": str(self._heard)}

    async def _catch_up(self) -> None:
        await self._ready.wait()  # read any earlier, and a message could fall between history and the socket
        while True:
            while self._unread:
                for chat, group in list(self._unread.items()):
                    await asyncio.sleep(self._paused_until - time.time())
                    if chat in self._unread:
                        await self._read_history(chat, group)
            if not self._live:
                await self._inbox.accept(state=self._cursor(self._heard))
            self._listed.clear()
            if not self._unread:
                await self._listed.wait()

    async def _read_history(self, chat: str, group: bool) -> None:
        if time.time() < self._paused_until:
            return
        after = _snowflake(self._since)
        try:
            while page := await self._api.call("GET", f"/channels/{chat}/messages?after={after}&limit={PAGE}"):
                page.sort(key=lambda raw: int(raw["id"]))
                await self._inbox.accept(*filter(None, map(partial(self._fetched, group), page)))
                if len(page) < PAGE:
                    break
                after = page[-1]["id"]
        except Rejected as refusal:  # a server lists the channels that the bot may not see as well
            log.debug("Cannot read the history of %s: %s", chat, refusal)
        except (RetryLater, UnknownOutcome) as error:
            log.warning("Could not catch up on %s yet: %s", chat, error)
            self._paused_until = time.time() + ((isinstance(error, RetryLater) and error.seconds) or PAUSE_SECONDS)
            return
        self._unread.pop(chat, None)
        self._read.add(chat)

    def _fetched(self, group: bool, raw: Json) -> Inbound | None:
        try:
            return self._reader.message(raw, group)
        except MALFORMED:
            log.warning("Skipped a Discord message that could not be parsed")
            return None

    def _on_interaction(self, raw: Json) -> None:
        if message := inbound.interaction(raw):
            callback = f"/interactions/{raw['id']}/{raw['token']}/callback"
            self._tasks.create_task(self._acknowledge(message, callback, raw["type"] == inbound.PRESS))

    async def _acknowledge(self, message: Inbound, callback: str, pressed: bool) -> None:
        """Discord waits three seconds, so this goes ahead of any backlog. The answer is an ordinary message."""
        [admitted] = await self._inbox.accept(message)
        reply: Json = {"type": 6}  # change nothing
        if not pressed:
            reply = {"type": 4, "data": NO_PINGS | {"content": message.text.split()[0], "flags": PRIVATE_REPLY}}
        elif admitted:
            reply = {"type": 7, "data": NO_PINGS | {"components": []}}
        with suppress(ChannelError):  # it is stored already, so failing here costs only looks
            await self._api.call("POST", callback, reply)


def _snowflake(when: float) -> int:
    return time_snowflake(datetime.fromtimestamp(when, UTC))
