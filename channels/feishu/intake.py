"""Stores each chat's messages in order: first what was missed while no socket was open, then what is live."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import replace
from weakref import WeakValueDictionary

import orjson
from aiolimiter import AsyncLimiter
from cachetools import LRUCache

from channels.contract import Inbox, Seen
from channels.errors import ChannelError
from channels.feishu.api import MESSAGES, Api, Json, message_path
from channels.feishu.inbound import from_event, from_history, from_press, with_quote
from channels.messages import Inbound
from channels.transport import MALFORMED

log = logging.getLogger(__name__)

FETCH_SECONDS = 2  # an event is due its acknowledgement in three
FURTHEST_SECONDS = 7 * 86_400
OVERLAP_SECONDS = 60  # events arrive a little out of order, and repeats are dropped anyway
MOST_CONVERSATIONS = 200
MOST_PAGES = 10
WHOLE_CARDS = {"card_msg_content_type": "user_card_content"}


async def fetch_quote(api: Api, message: Inbound, me: str, app_id: str) -> Inbound:
    """An event names the message that it quotes, but holds none of it."""
    if not (message.quote and message.quote.id):
        return message
    return with_quote(message, await _fetch(api, message.quote.id), me, app_id)


async def _fetch(api: Api, message_id: str) -> list[Json]:
    """The message and, if it is a bundle, those in it."""
    return list((await api.call("GET", message_path(message_id), query=WHOLE_CARDS))["items"])


class Intake:
    """Feishu repeats a missed event too, but hours later at worst, so reading the history only has to try."""

    def __init__(self, api: Api, inbox: Inbox, me: str, app_id: str) -> None:
        self._api, self._inbox, self._me, self._app_id = api, inbox, me, app_id
        self._behind: dict[str, list[Seen]] = defaultdict(list)
        self._heard_until = 0.0
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._topics_introduced: LRUCache[str, bool] = LRUCache(10_000)
        self._pace = AsyncLimiter(20, 1)

    async def prepare(self) -> None:
        """Before the socket opens, so that nothing live is stored ahead of it."""
        self._heard_until = float((await self._inbox.state()).get("heard", 0))
        for seen in (await self._inbox.conversations(time.time() - FURTHEST_SECONDS))[:MOST_CONVERSATIONS]:
            self._behind[seen.chat].append(seen)

    async def catch_up(self) -> None:
        for chat in list(self._behind):
            async with self._turn(chat):
                await self._read_missed(chat)

    async def take(self, envelope: Json) -> Json:
        """Returns the answer to a press."""
        header, event = envelope["header"], envelope["event"]
        if header["event_type"] == "card.action.trigger" and (press := from_press(header, event)):
            due = asyncio.get_running_loop().time() + FETCH_SECONDS
            if await self._inbox.accept(press) == [True]:  # never sent again, so it waits for nothing
                return await self._without_buttons(press.route, due)
        elif header["event_type"] == "im.message.receive_v1" and (
            heard := from_event(event, self._me, header.get("tenant_key"))
        ):
            async with self._turn(heard.chat):
                await self._read_missed(heard.chat)
                message = await self._settle(heard)
                await self._inbox.accept(message, state=None if self._behind else {"heard": str(message.sent_at)})
        return {}

    async def _without_buttons(self, message_id: str, due: float) -> Json:
        """A press holds none of its card. It is stored already, so failing here costs only looks."""
        try:
            async with asyncio.timeout_at(due):
                card = orjson.loads((await _fetch(self._api, message_id))[0]["body"]["content"])
            card["body"]["elements"] = [each for each in card["body"]["elements"] if each["tag"] != "button"]
        except (ChannelError, TimeoutError, *MALFORMED) as error:
            log.info("Could not remove the buttons of a Feishu card: %r", error)
            return {}
        return {"card": {"type": "raw", "data": card}}

    def _turn(self, chat: str) -> asyncio.Lock:
        return self._turns.setdefault(chat, asyncio.Lock())

    async def _read_missed(self, chat: str) -> None:
        missed: list[Inbound] = []
        for seen in self._behind.get(chat, ()):
            try:
                items = self._newest_first(seen)
                found = [from_history(item, self._me, self._app_id, group=seen.group) async for item in items]
                missed += filter(None, reversed(found))
            except (ChannelError, *MALFORMED) as error:
                log.info("Could not read a Feishu chat's history, so it waits for Feishu to repeat: %s", error)
        if missed:
            missed.sort(key=lambda heard: heard.sent_at)
            await self._inbox.accept(*[await self._settle(heard) for heard in missed])
        self._behind.pop(chat, None)

    async def _newest_first(self, seen: Seen) -> AsyncIterator[Json]:
        since = max(seen.sent_at, self._heard_until - OVERLAP_SECONDS)
        query: Json = {"container_id_type": "thread" if seen.topic else "chat", "container_id": seen.topic or seen.chat}
        query |= {"sort_type": "ByCreateTimeDesc", "page_size": 50}
        for _ in range(MOST_PAGES):
            await self._pace.acquire()
            page = await self._api.call("GET", MESSAGES, query=query)
            for item in page.get("items") or ():
                if int(item["create_time"]) / 1000 <= since:
                    return
                yield item
            if not page.get("has_more"):
                return
            query["page_token"] = page["page_token"]

    async def _settle(self, message: Inbound) -> Inbound:
        """Decide what must be known before the commit. A quote's text can wait until after it."""
        if not message.quote or message.quote.id == message.id:  # a bundle quotes itself
            return message
        if message.topic:  # every message there names the root, which is worth showing once
            if not message.addressed or message.topic in self._topics_introduced:
                return replace(message, quote=None)
            self._topics_introduced[message.topic] = True
        if message.addressed:
            return message
        try:  # only the quoted message tells whether this one answers the bot
            async with asyncio.timeout(FETCH_SECONDS):
                return await fetch_quote(self._api, message, self._me, self._app_id)
        except (ChannelError, TimeoutError, *MALFORMED) as error:
            log.info("Could not read a quoted Feishu message: %r", error)
            return message
