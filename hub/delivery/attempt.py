"""One attempt at one outbox row, which sends nothing twice unless it must, and then says so."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import structlog
from sqlalchemy import Connection

from channels.contract import Streaming
from channels.errors import BadMarkup, PreviewGone, Rejected
from channels.markdown import parse
from channels.messages import Address, Part, Preview, Upload
from commands.voice import literal
from hub import records
from hub.delivery import composing
from hub.links import Link
from hub.seats import Seats
from hub.tasks import insist
from storage import outbox
from storage.database import Database
from storage.files import Files
from storage.outbox import Letter, OpenPreview

log = structlog.get_logger()
SEND_SECONDS = 60
UPLOAD_SECONDS = 600


class Attempt:
    def __init__(self, db: Database, link: Link, letter: Letter, seats: Seats) -> None:
        self._db, self._link, self._channel, self._seats = db, link, link.channel, seats
        self.letter, self._body = letter, records.outgoing(letter.body)
        self.in_doubt = letter.state == "sending"  # an earlier attempt left, and no answer came
        self._merged: Sequence[Letter] = ()
        self._to = Address(
            chat=letter.chat,
            topic=letter.topic,
            group=letter.audience == "group",
            user=self._body.user,
            reply_to=self._body.reply_to,
            route=self._body.route,
            latest_route=letter.route,
        )

    async def run(self, files: Files) -> None:
        letter, preview = self.letter, None
        items = await composing.compose(self._channel, files, letter)
        if len(items) == 1 and isinstance(items[0], Part) and composing.is_backlog(self._channel, letter):
            later = await self._db.read(outbox.behind, letter, composing.MOST_MERGED)
            items[0], self._merged = composing.merge(self._channel, items[0], letter, later)
        if not letter.parts_sent and self._channel.streaming(self._to) is Streaming.MESSAGE:
            preview = await self._db.read(outbox.open_preview, letter.inbox_id)
        if preview and self._body.file:
            await self._finish_early(preview)
            preview = None
        # Settings or a release may have changed the split. Starting again is the only way to lose nothing.
        start = letter.parts_sent if letter.parts_sent < letter.parts == len(items) else 0
        for index in range(start, len(items)):
            await self._deliver(items[index], index, len(items), None if index else preview, start < letter.parts_sent)

    async def _finish_early(self, preview: OpenPreview) -> None:
        """So that the conclusion comes after the file, and not in the bubble above it."""
        if handle := await self._handle(preview):
            name = parse(f"📎 {literal(self._body.text)}")
            with suppress(Rejected):
                await self._send(Part(key=preview.key, created_at=preview.created_at, document=name, replaces=handle))
        await insist(self._db, outbox.drop_preview, preview.id)

    async def _deliver(
        self, item: Part | Upload, index: int, total: int, preview: OpenPreview | None, doubled: bool
    ) -> None:
        message_id = None
        if preview and (handle := await self._handle(preview)) and isinstance(item, Part):
            await self._claim(index, total, doubled)  # overwriting a known message is safe to repeat
            try:
                message_id = await self._send(replace(item, replaces=handle))
            except PreviewGone:
                await insist(self._db, outbox.drop_preview, preview.id)  # or a retry would pass for an overwrite
                doubled, self.in_doubt = doubled or self.in_doubt, False  # an earlier overwrite may have landed
        elif preview and handle is None:
            doubled = True  # it may be there, half written
        if message_id is None:
            message_id = await self._send_anew(item, index, total, doubled)

        def sent(db: Connection) -> None:
            outbox.part_sent(db, self.letter.id, index + 1, message_id, last=index + 1 == total)
            for each in self._merged:
                outbox.claim(db, each.id, 1, 0, maybe_doubled=False)
                outbox.part_sent(db, each.id, 1, message_id, last=True)
            if preview:
                outbox.drop_preview(db, preview.id)
            if self.letter.failing_since:
                outbox.mark_backlog(db, self.letter, failing=False)

        await insist(self._db, sent)
        self.in_doubt, self.letter = False, self.letter._replace(failures=0, failing_since=None)
        log.info("delivered", part=index + 1, of=total)

    async def _send_anew(self, item: Part | Upload, index: int, total: int, doubled: bool) -> str:
        if self.in_doubt and not doubled and self._key_holds(self.letter.claimed_at):
            # No new claim: the platform counts the key's life from the attempt that may have landed.
            await self._link.pacing.wait(self._to)
            return await self._send(item)
        found = await self._read_back(item.key, item.created_at) if self.in_doubt else ""
        if found:
            return found
        await self._claim(index, total, doubled or found is None)
        self.in_doubt = False
        return await self._send(item)

    async def _claim(self, index: int, total: int, doubled: bool) -> None:
        await self._link.pacing.wait(self._to)
        await insist(self._db, outbox.claim, self.letter.id, total, index, maybe_doubled=doubled)

    def _key_holds(self, first_used: float | None) -> bool:
        return time.time() - (first_used or 0) < self._channel.capabilities.idempotent_seconds

    async def _handle(self, preview: OpenPreview) -> str | None:
        """The preview's handle, "" if it was surely never made, or None if the platform cannot tell."""
        if preview.message_id:
            return preview.message_id
        handle = await self._read_back(preview.key, preview.created_at)
        if handle is None and self._key_holds(preview.created_at):
            await self._link.pacing.wait(self._to)
            with suppress(Rejected):
                async with asyncio.timeout(SEND_SECONDS):
                    again = Preview(key=preview.key, text="…", document=parse("…"), repeated=True)
                    handle = await self._channel.preview(self._to, again)
        if handle:
            await insist(self._db, outbox.preview_shown, preview.id, handle)
        return handle

    async def _read_back(self, key: str, since: float) -> str | None:
        """The message's id, "" if it is surely not there, or None if the platform cannot tell."""
        if self._channel.capabilities.reads_back:
            with suppress(Rejected):
                async with asyncio.timeout(SEND_SECONDS):
                    return await self._channel.find_sent(self._to, key, since) or ""
        return None

    async def _send(self, item: Part | Upload) -> str:
        await self._seats.sure()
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
