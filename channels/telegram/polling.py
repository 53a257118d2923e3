"""The poll loop. The SDK's own moves the offset before a message is stored, so a crash would lose it."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from cachetools import LRUCache

from channels.contract import Inbox
from channels.errors import ChannelError
from channels.messages import Attachment, Inbound
from channels.telegram.api import BotApi, Json, WebhookActive
from channels.telegram.inbound import UPDATE_KINDS, migration, to_inbound
from channels.transport import MALFORMED

GATHER_SECONDS = 0.008  # lets the turns just started go first, and a burst share one poll
POLL_SECONDS = 30
GRACE_SECONDS = 15.0  # a poll that is this much overdue is taken for dead
PASTE_SECONDS = 2  # the longest pause between the pieces of one paste

log = logging.getLogger(__name__)


class Poller:
    def __init__(self, api: BotApi, me: Json, inbox: Inbox) -> None:
        self._api, self._me, self._inbox = api, me, inbox
        self._addressed_series: LRUCache[tuple[str, ...], float] = LRUCache(1000)
        self._unaddressed_albums: LRUCache[tuple[str, ...], tuple[Attachment, ...]] = LRUCache(1000)
        self._presses: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        try:
            updates = await self._first_poll()
            self._inbox.connected()
            offset = None
            while True:
                if updates:
                    await self._store(updates)
                    offset = max(update["update_id"] for update in updates) + 1  # this acknowledges them
                    await asyncio.sleep(GATHER_SECONDS)
                updates = await self._poll(offset, POLL_SECONDS)
        finally:
            for press in self._presses:
                press.cancel()

    async def _first_poll(self) -> list[Json]:
        try:
            return await self._poll(None, 0)
        except WebhookActive:
            log.warning("Removing this Telegram bot's webhook, because it prevents polling")
            await self._api.call("deleteWebhook")
            return await self._poll(None, 0)

    async def _poll(self, offset: int | None, seconds: int) -> list[Json]:
        params = {"offset": offset, "timeout": seconds, "allowed_updates": UPDATE_KINDS}
        return list(await self._api.call("getUpdates", params, seconds + GRACE_SECONDS))

    async def _store(self, updates: list[Json]) -> None:
        batch: list[tuple[Json, Inbound]] = []
        for update in updates:
            if move := migration(update):
                await self._accept(batch)  # what came before the move has to move too
                await self._inbox.moved(*move)
                batch = []
                continue
            try:
                if inbound := to_inbound(update, self._me):
                    batch.append((update, inbound))
            except MALFORMED:
                log.exception("Skipped Telegram update %s, which cannot be read", update["update_id"])
        await self._accept(batch)

    async def _accept(self, batch: list[tuple[Json, Inbound]]) -> None:
        if not batch:
            return
        for update, inbound in batch:
            if inbound.group and inbound.addressed and inbound.more_coming:
                self._addressed_series[_series(update, inbound)] = inbound.sent_at
        admitted = await self._inbox.accept(*(self._with_its_series(*item) for item in batch))
        for (update, _), allowed in zip(batch, admitted, strict=True):
            if press := update.get("callback_query"):
                self._presses.add(task := asyncio.create_task(self._settle(press, allowed)))
                task.add_done_callback(self._presses.discard)

    def _with_its_series(self, update: Json, inbound: Inbound) -> Inbound:
        """Only one piece of an album or a paste holds the mention, but all of it is meant for the bot."""
        series = _series(update, inbound)
        began, is_album = self._addressed_series.get(series), bool(series[-1])
        if began is None:
            if is_album and inbound.group:  # the mention may come in a later poll
                self._unaddressed_albums[series] = self._unaddressed_albums.get(series, ()) + inbound.attachments
            return inbound
        return replace(
            inbound,
            addressed=inbound.addressed or is_album or 0 <= inbound.sent_at - began <= PASTE_SECONDS,
            attachments=self._unaddressed_albums.pop(series, ()) + inbound.attachments,
        )

    async def _settle(self, press: Json, admitted: bool) -> None:
        """The press is stored already, so failing here costs only looks."""
        with suppress(ChannelError):
            await self._api.call("answerCallbackQuery", {"callback_query_id": press["id"]})
        if admitted:
            message = {"chat_id": press["message"]["chat"]["id"], "message_id": press["message"]["message_id"]}
            with suppress(ChannelError):
                await self._api.call("editMessageReplyMarkup", message)


def _series(update: Json, inbound: Inbound) -> tuple[str, ...]:
    return inbound.chat, inbound.topic, inbound.sender.id, str(update.get("message", {}).get("media_group_id", ""))
