"""Sends each chat's outbox in order: splits, paces, retries and gives up with a reason."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import structlog
from sqlalchemy import Connection

from channels.contract import Channel, Streaming
from channels.errors import (
    BadMarkup,
    ChannelError,
    ChatMoved,
    Parked,
    PreviewGone,
    Rejected,
    RetryLater,
    TooLarge,
    UnknownOutcome,
    Unreachable,
)
from channels.markdown import Document, parse, split
from channels.messages import Address, Part, Upload
from commands.voice import literal
from hub import logs, records
from hub.links import NETWORK_FAILURES, Link, Links
from hub.records import Outgoing, Recipient
from hub.tasks import Lanes, back_off
from storage import conversations, outbox
from storage.conversations import Conversation
from storage.database import Database, Unavailable
from storage.files import Files
from storage.outbox import Letter, OpenPreview

log = structlog.get_logger()
RETRY_FOR_SECONDS = 24 * 3600
SEND_SECONDS = 60
UPLOAD_SECONDS = 600
LONG_TEXT = 8000  # longer ones are split off the loop


class Courier:
    def __init__(self, db: Database, links: Links, files: Files) -> None:
        self._db, self._links, self._files = db, links, files
        self.lanes: Lanes[tuple[int, str]] = Lanes(self._step)
        self.previewing: dict[int | None, asyncio.Task[Any]] = {}  # calls that change a message, by inbox id
        self.draining = asyncio.Event()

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
        if not letter or letter.state == "parked":
            return False
        if preview := self.previewing.get(letter.inbox_id):
            await asyncio.wait([preview])  # or it could land after the answer, and overwrite it
            return True
        structlog.contextvars.bind_contextvars(trace=letter.trace, channel=link.name)
        delivery = Delivery(self._db, link, chat, letter)
        try:
            await delivery.run(self._files)
        except Unavailable:
            raise
        except ChatMoved as moved:
            await self._db.write(outbox.failed, letter, logs.reason(moved), "pending")
            await self._db.write(conversations.move_chat, account_id, chat, moved.chat)
            self.lanes.wake((account_id, moved.chat))
        except Exception as error:  # noqa: BLE001 - whatever an adapter raises must not block the chat
            await delivery.failed(error)
        return True


class Delivery:
    """One attempt at one outbox row."""

    def __init__(self, db: Database, link: Link, chat: str, letter: Letter) -> None:
        self._db, self._link, self._channel, self._letter = db, link, link.channel, letter
        self._body = body = records.outgoing(letter.body)
        self._in_doubt = letter.state == "sending"  # the last attempt left, and no answer came
        self._to = Address(
            chat=chat,
            topic=letter.topic,
            group=letter.audience == "group",
            user=body.user,
            reply_to=body.reply_to,
            route=body.route,
            latest_route=letter.route,
        )

    async def run(self, files: Files) -> None:
        letter, body = self._letter, self._body
        preview = None
        if not letter.parts_sent and self._channel.streaming(self._to) is Streaming.MESSAGE:
            preview = await self._db.read(outbox.open_preview, letter.inbox_id)
        if body.file:
            if body.size > self._channel.capabilities.max_upload:
                raise TooLarge(f"{body.text} is over the limit of {self._channel.capabilities.max_upload} bytes")
            if preview:  # finished now, so that the conclusion comes after the file and not in the bubble above it
                await self._finish_early(preview, parse(f"📎 {literal(body.text)}"))
            key, path = f"{letter.key}0000", files.stored(body.file)
            upload = Upload(key=key, created_at=letter.created_at, name=body.text, path=path, size=body.size)
            await self._deliver(upload, 0, 1, None)
            return
        if len(body.text) > LONG_TEXT:
            pieces = await asyncio.to_thread(_pieces, self._channel, body)
        else:
            pieces = _pieces(self._channel, body)
        # Settings or a release may have changed the split. Starting again is the only way to lose nothing.
        start = letter.parts_sent if letter.parts == len(pieces) else 0
        for index in range(start, len(pieces)):
            part = Part(key=f"{letter.key}{index:04x}", created_at=letter.created_at, document=pieces[index])
            if index == len(pieces) - 1:
                buttons = body.buttons if self._channel.capabilities.buttons else ()
                part = replace(part, buttons=buttons, ending=body.ending)
            await self._deliver(part, index, len(pieces), None if index else preview, again=start < letter.parts_sent)

    async def _finish_early(self, preview: OpenPreview, document: Document) -> None:
        if handle := preview.message_id or await self._read_back(preview.key, preview.created_at):
            with suppress(Rejected):
                await self._send(
                    Part(key=preview.key, created_at=preview.created_at, document=document, replaces=handle)
                )
        await self._db.write(outbox.drop_preview, preview.id)

    async def _deliver(
        self, item: Part | Upload, index: int, total: int, preview: OpenPreview | None, *, again: bool = False
    ) -> None:
        able, row = self._channel.capabilities, self._letter.id
        handle = preview and (preview.message_id or await self._read_back(preview.key, preview.created_at))
        unsure = (self._in_doubt and not able.idempotent) or (preview is not None and handle is None)
        message_id = await self._read_back(item.key, item.created_at) if self._in_doubt and unsure else None
        if not message_id:
            if handle and isinstance(item, Part):
                item = replace(item, replaces=handle)
            # Overwriting a known message is safe to repeat; so is sending what a read-back did not find.
            doubled = again or (unsure and not handle and message_id != "")
            await self._link.pacing.wait(self._to)
            await self._db.write(outbox.claim, row, total, index, maybe_doubled=doubled)
            self._in_doubt = False
            message_id = await self._send(item)

        def sent(db: Connection) -> None:
            outbox.part_sent(db, row, index + 1, message_id or "", last=index + 1 == total)
            if preview:
                outbox.drop_preview(db, preview.id)

        await self._db.write(sent)
        self._in_doubt, self._letter = False, self._letter._replace(failures=0, failing_since=None)
        log.info("delivered", part=index + 1, of=total)

    async def _read_back(self, key: str, since: float) -> str | None:
        """The message's id, "" if it is surely not there, or None if the platform cannot tell."""
        if self._channel.capabilities.reads_back:
            with suppress(Rejected):
                async with asyncio.timeout(SEND_SECONDS):
                    return await self._channel.find_sent(self._to, key, since) or ""
        return None

    async def _send(self, item: Part | Upload) -> str:
        if isinstance(item, Upload):
            async with asyncio.timeout(UPLOAD_SECONDS):
                return await self._channel.send_file(self._to, item)
        try:
            async with asyncio.timeout(SEND_SECONDS):
                return await self._channel.send(self._to, item)
        except BadMarkup:
            if item.plain:
                raise
            return await self._send(replace(item, plain=True))
        except PreviewGone:
            if not item.replaces:
                raise
            return await self._send(replace(item, replaces=""))

    async def failed(self, error: Exception) -> None:
        letter, reason = self._letter, logs.reason(error)
        expected = isinstance(error, (ChannelError, *NETWORK_FAILURES))
        expired = time.time() - (letter.failing_since or time.time()) > RETRY_FOR_SECONDS
        if isinstance(error, Parked):
            log.info("parked until someone writes", reason=reason)
            await self._db.write(outbox.failed, letter, reason, "parked")
        elif isinstance(error, Rejected) or expired or not expected:
            log.error("could not deliver", reason=reason, exc_info=None if expected else error)
            await self._db.write(self._bury, reason, tell=not (expired or isinstance(error, Unreachable)))
        else:
            log.warning("delivery will be tried again", reason=reason)
            asked = error.seconds if isinstance(error, RetryLater) else 0
            self._link.pacing.pause(self._to.chat, asked or back_off(letter.failures + 1))
            unknown = self._in_doubt or isinstance(error, (UnknownOutcome, *NETWORK_FAILURES))
            await self._db.write(outbox.failed, letter, reason, None if unknown else "pending")

    def _bury(self, db: Connection, reason: str, *, tell: bool) -> None:
        letter, body = self._letter, self._body
        outbox.failed(db, letter, reason, "dead")
        if tell and body.ending != "notice":
            conversation = conversations.get(db, letter.conversation_id)
            to = Recipient(conversation, body.language, letter.inbox_id, body.user, body.reply_to, body.route)
            if body.file:
                text = to.voice.say("I could not send the file {name}: {reason}", name=body.text, reason=reason)
            else:
                text = to.voice.say("My answer could not be delivered in full. Reference: {trace}", trace=letter.trace)
            to.queue(db, text, "notice")


def _pieces(channel: Channel[Any], body: Outgoing) -> list[Document]:
    document = parse(body.text) or parse(literal(body.text) or "…")  # Markdown can be all markup
    return split(document, channel.measure, channel.capabilities.max_text)
