"""Shows an answer while it is written. Every call here may be dropped, and none goes ahead of the outbox."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import structlog
from sqlalchemy import Connection

from agent.waiting import set_within
from channels.contract import Streaming
from channels.errors import ChannelError, RetryLater, UnknownOutcome
from channels.markdown import parse
from channels.messages import Address, Preview
from commands.voice import literal
from hub import logs
from hub.delivery.courier import Courier
from hub.links import NETWORK_FAILURES, Link
from hub.records import Recipient
from hub.tasks import Background, insist
from storage import conversations, outbox
from storage.database import Database, Unavailable

log = structlog.get_logger()
QUIET_SECONDS = 0.3  # an answer that is ready by then needs no preview
CALL_SECONDS = 10
DRAFT_REFRESH_SECONDS = 20


class Previewer(Protocol):
    def show(self, text: str) -> None: ...
    def working(self, tools: Sequence[str]) -> None: ...
    def plan(self, steps: Sequence[str], done: int) -> None: ...
    def next_bubble(self) -> None: ...
    def close(self) -> None: ...


@dataclass
class Bubble:
    """The preview of one text that the turn will queue."""

    key: str = field(default_factory=lambda: f"{outbox.new_key()}ffff")
    text: str = ""
    status: str = ""  # Markdown
    row: int | None = None  # in the outbox, if the preview is a message
    handle: str = ""
    shown: tuple[str, str] = ("", "")
    shown_at: float = 0
    broken: bool = False


class Previews:
    """One turn's typing signal, drafts and edits."""

    def __init__(self, db: Database, courier: Courier, background: Background, link: Link, to: Recipient, epoch: int):
        self._db, self._courier, self._background, self._link, self._epoch = db, courier, background, link, epoch
        self._recipient, here = to, to.conversation
        self._to = Address(
            chat=here.chat, topic=here.topic, group=here.group, user=to.user, reply_to=to.reply_to, route=to.route
        )
        self._mode = link.channel.streaming(self._to)
        self._bubble = Bubble()
        self._plan: list[str] = []
        self._changed = asyncio.Event()
        self._task = background.spawn(self._run())

    def show(self, text: str) -> None:
        self._bubble.text, self._bubble.status = text, ""
        self._note_change()

    def extend(self, more: str) -> None:
        self.show(self._bubble.text + more)

    def working(self, tools: Sequence[str]) -> None:
        using = self._recipient.voice.say("Using {tools}…", tools=", ".join(dict.fromkeys(tools))[:100])
        self._bubble.status = "\n".join([*self._plan, f"*{using}*"])
        self._note_change()

    def plan(self, steps: Sequence[str], done: int) -> None:
        self._plan = [f"{'☑' if index < done else '☐'} {literal(step[:80])}" for index, step in enumerate(steps)]
        self._bubble.status = "\n".join(self._plan)
        self._note_change()

    def next_bubble(self) -> None:
        """The text so far is in the outbox, and takes over its preview."""
        self._bubble = Bubble()
        self._note_change()

    def _note_change(self) -> None:
        self._changed.set()
        self._link.channel.mirror(self._to.chat, self._bubble.text, self._bubble.status)

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        able = self._link.channel.capabilities
        interval = able.group_preview_seconds if self._to.group else able.preview_seconds
        signal_at = 0.0
        await asyncio.sleep(QUIET_SECONDS)
        while True:
            self._changed.clear()
            if self._due():
                free = self._mode is Streaming.DRAFT or (able.free_updates and self._bubble.handle)
                if await self._may_send(in_chat=not free):
                    await self._update(self._bubble)
                await asyncio.sleep(interval)
                continue
            if able.typing_seconds and not self._bubble.shown_at and time.monotonic() >= signal_at:
                signal_at = time.monotonic() + able.typing_seconds
                if await self._may_send(in_chat=False):
                    await self._attempt(self._link.channel.typing(self._to))
                continue
            await set_within(able.typing_seconds or 5, self._changed)

    def _due(self) -> bool:
        bubble = self._bubble
        if self._mode is Streaming.NONE or bubble.broken or not (bubble.text.strip() or bubble.status):
            return False
        fading = self._mode is Streaming.DRAFT and time.monotonic() - bubble.shown_at > DRAFT_REFRESH_SECONDS
        return fading or (self._head(bubble), bubble.status) != bubble.shown

    def _head(self, bubble: Bubble) -> str:
        return bubble.text[: self._link.channel.capabilities.max_text]

    async def _may_send(self, *, in_chat: bool) -> bool:
        pacing, chat = self._link.pacing, self._to.chat
        if (self._link.account.id, chat) in self._courier.lanes or pacing.paused_for(chat):
            return False
        return await pacing.spare(self._to, in_chat=in_chat)

    async def _update(self, bubble: Bubble) -> None:
        if self._mode is Streaming.DRAFT:
            await self._attempt(self._show(bubble), bubble)
            return
        # A task of its own: it must outlive the turn, to store the id of a message that it made.
        calls, opener = self._courier.previewing, self._recipient.inbox_id
        calls[opener] = call = self._background.spawn(self._show_in_message(bubble))
        call.add_done_callback(lambda _: calls.pop(opener, None))
        await asyncio.wait([call])

    async def _show_in_message(self, bubble: Bubble) -> None:
        def open_row(db: Connection) -> int | None:
            to = self._recipient
            if conversations.epoch(db, to.conversation.id) != self._epoch:
                return None
            if found := outbox.open_preview(db, to.inbox_id):  # one from before a restart is the answer's to finish
                return found.id if found.id == bubble.row else None
            if bubble.row or outbox.head(db, to.conversation.account.id, to.conversation.chat):
                return None
            return outbox.add(db, to.conversation, to.inbox_id, {}, "preview", bubble.key)

        # Asked each time, since a turn in another process may have had its answer delivered before we hear of it.
        try:
            bubble.row = await (self._db.read if bubble.row else self._db.write)(open_row)
        except Unavailable:
            bubble.row = None
        if not bubble.row:
            bubble.broken = True
            return
        handle = bubble.handle
        error = await self._attempt(self._show(bubble), bubble)
        if bubble.handle != handle:
            await insist(self._db, outbox.preview_shown, bubble.row, bubble.handle)
        elif not handle and not isinstance(error, (UnknownOutcome, *NETWORK_FAILURES)):  # surely nothing was made
            await insist(self._db, outbox.drop_preview, bubble.row)
            bubble.row, bubble.key = None, Bubble().key

    async def _show(self, bubble: Bubble) -> None:
        channel, text, status = self._link.channel, self._head(bubble), bubble.status
        document = parse(f"{text}\n\n{status}" if status else text)
        if channel.measure(document) > channel.capabilities.max_text:
            bubble.broken = self._mode is Streaming.MESSAGE  # the answer will bring the rest
            bubble.shown = (text, status)
        elif document:
            preview = Preview(
                key=bubble.key, text=text, document=document, status=status, shown=bubble.shown[0], handle=bubble.handle
            )
            await self._courier.links.seats.sure()
            bubble.handle = await channel.preview(self._to, preview)
            bubble.shown, bubble.shown_at = (text, status), time.monotonic()

    async def _attempt(self, call: Awaitable[None], bubble: Bubble | None = None) -> Exception | None:
        try:
            async with asyncio.timeout(CALL_SECONDS):
                await call
        except (ChannelError, *NETWORK_FAILURES) as error:
            log.debug("dropped a preview", reason=logs.reason(error))
            if isinstance(error, RetryLater):
                self._link.pacing.pause(self._to.chat, error.seconds)
            elif bubble:  # refused, or we no longer know what it shows
                bubble.broken = True
            return error
        return None
