"""Sends each chat's outbox in order, one row at a time."""

import asyncio
from contextlib import suppress
from typing import Any

import structlog

from agent.waiting import set_within
from channels.errors import ChatMoved, Parked
from hub import logs
from hub.delivery import failures
from hub.delivery.attempt import Attempt
from hub.direct import Direct
from hub.links import Link, Links
from hub.tasks import Lanes, insist
from storage import conversations, outbox
from storage.conversations import Conversation
from storage.database import Database, Unavailable
from storage.files import Files
from storage.outbox import Letter
from storage.secrets import Sealer, Unreadable

log = structlog.get_logger()


class Courier:
    def __init__(self, db: Database, links: Links, files: Files, sealer: Sealer) -> None:
        self._sealer = sealer
        self._db, self.links, self._files = db, links, files
        self.lanes: Lanes[tuple[int, str]] = Lanes(self._step)
        self.previewing: dict[int | None, asyncio.Task[Any]] = {}  # calls that change a message, by inbox id
        self.draining = asyncio.Event()
        # Chats parked since the start. Any wake-up tries them again, since the message that ends the wait
        # may have been stored while the send was still failing.
        self._parked: set[tuple[int, str]] = set()
        self._sending: set[tuple[int, str]] = set()
        db.news.on("outbox", self._wake_if_held)

    def wake(self, conversation: Conversation) -> None:
        self.wake_chat(conversation.account.id, conversation.chat)

    def wake_chat(self, account_id: int, chat: str) -> None:
        if (link := self.links.by_account.get(account_id)) and isinstance(link.channel, Direct):
            link.channel.stored(chat)
        elif not self._wake_if_held(account_id, chat):
            self._db.news.tell("outbox", account_id, chat)

    def _wake_if_held(self, account_id: int, chat: str) -> bool:
        if held := bool(self.links.holding(account_id)):  # else `resume` is called when it arrives
            self.lanes.wake((account_id, chat))
        return held

    async def sends_ended(self, account_id: int) -> None:
        """Before another process gets the account."""
        while any(account == account_id for account, _ in self._sending):
            await asyncio.sleep(0.01)

    async def resume(self, account_id: int) -> None:
        for chat in await self._db.read(outbox.unsent_chats, account_id):
            self.lanes.wake((account_id, chat))

    async def _step(self, lane: tuple[int, str]) -> bool:
        account_id, chat = lane
        if not (link := self.links.holding(account_id)):
            return False
        if wait := link.pacing.paused_for(chat):
            await set_within(wait, self.draining)
            return not self.draining.is_set()
        letter = await self._db.read(outbox.head, account_id, chat)
        if not letter or (letter.state == "parked" and lane not in self._parked):
            return False
        if preview := self.previewing.get(letter.inbox_id):
            await asyncio.wait([preview])  # or it could land after the answer, and overwrite it
            return True
        structlog.contextvars.bind_contextvars(trace=letter.trace, channel=link.name)
        self._parked.discard(lane)
        if sealed := letter.body.get("sealed"):
            with suppress(Unreadable):
                letter = letter._replace(body=letter.body | {"text": await self._sealer.unseal(sealed)})
        if not link.held:
            return False
        self._sending.add(lane)
        try:
            return await self._attempt(link, letter)
        finally:
            self._sending.discard(lane)

    async def _attempt(self, link: Link, letter: Letter) -> bool:
        account_id, chat = lane = letter.account_id, letter.chat
        attempt = Attempt(self._db, link, letter, self.links.seats)
        try:
            await attempt.run(self._files)
        except Unavailable:
            raise
        except Parked as error:
            log.info("parked until someone writes", reason=logs.reason(error))
            await insist(self._db, outbox.failed, attempt.letter, logs.reason(error), "parked")
            self._parked.add(lane)
            return False
        except ChatMoved as moved:
            await insist(self._db, outbox.failed, attempt.letter, logs.reason(moved), "pending")
            await insist(self._db, conversations.move_chat, account_id, chat, moved.chat)
            self.lanes.wake((account_id, moved.chat))
        except Exception as error:  # noqa: BLE001 - whatever an adapter raises must not block the chat
            link.pacing.pause(chat, await failures.record(self._db, attempt, error))
        return True
