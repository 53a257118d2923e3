"""Sends each chat's outbox in order, one row at a time."""

import asyncio
from contextlib import suppress
from typing import Any

import structlog

from channels.errors import ChatMoved, Parked
from hub import logs
from hub.delivery import failures
from hub.delivery.attempt import Attempt
from hub.links import Links
from hub.tasks import Lanes, insist
from storage import conversations, outbox
from storage.conversations import Conversation
from storage.database import Database, Unavailable
from storage.files import Files
from storage.secrets import Sealer, Unreadable

log = structlog.get_logger()


class Courier:
    def __init__(self, db: Database, links: Links, files: Files, sealer: Sealer) -> None:
        self._sealer = sealer
        self._db, self._links, self._files = db, links, files
        self.lanes: Lanes[tuple[int, str]] = Lanes(self._step)
        self.previewing: dict[int | None, asyncio.Task[Any]] = {}  # calls that change a message, by inbox id
        self.draining = asyncio.Event()
        # Chats parked since the start. Any wake-up tries them again, since the message that ends the wait
        # may have been stored while the send was still failing.
        self._parked: set[tuple[int, str]] = set()

    def wake(self, conversation: Conversation) -> None:
        self.lanes.wake((conversation.account.id, conversation.chat))

    async def resume(self, account_id: int) -> None:
        for chat in await self._db.read(outbox.unsent_chats, account_id):
            self.lanes.wake((account_id, chat))

    async def _step(self, lane: tuple[int, str]) -> bool:
        account_id, chat = lane
        if not (link := self._links.by_account.get(account_id)):
            return False  # `resume` is called when it arrives
        if wait := link.pacing.paused_for(chat):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.draining.wait(), wait)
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
        attempt = Attempt(self._db, link, letter)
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
