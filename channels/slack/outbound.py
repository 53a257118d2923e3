"""Posts, previews and reading them back.

A preview's handle is its message's ts, after STREAM for as long as the message is a native stream.
"""

import time
from contextlib import suppress

from aiolimiter import AsyncLimiter
from cachetools import LRUCache

from channels.errors import BadMarkup, PreviewGone, Rejected, recast
from channels.messages import Address, Part, Preview
from channels.slack import render
from channels.slack.api import Api, Bot, Json, Refused, ShutOut
from channels.slack.inbound import ASIDE, is_response_url

STREAM = "stream:"
STREAM_SECONDS = 270  # Slack closes a stream after about five minutes, with a warning to the reader
CLOCK_SKEW_SECONDS = 300
READ_BACK_PAGES = 5

_CLOSED = {"message_not_in_streaming_state", "stopped_by_user"}


class Writer:
    def __init__(self, api: Api, bot: Bot) -> None:
        self._api, self._bot = api, bot
        self._streams = AsyncLimiter(8, 48)  # each stream needs a stop, and Tier 2 allows 20 a minute
        self._stopped: LRUCache[tuple[str, str], bool] = LRUCache(1000)  # saves a second stop under an old handle

    async def send(self, to: Address, part: Part) -> str:
        content = render.content(part.document, part.buttons, part.plain)
        if part.replaces:
            with recast(Rejected if part.plain else Refused, into=PreviewGone):
                return await self._overwrite(to, part.replaces, part.key, content)
        if part.plain and not part.buttons:
            content = render.bare(part.document)
        if not to.route.startswith(ASIDE):
            try:
                return await self._post(to.chat, to.topic, part.key, content)
            except ShutOut:
                if not is_response_url(to.route):
                    raise
        return await self._whisper(to, part.key, content)

    async def _whisper(self, to: Address, key: str, content: Json) -> str:
        try:
            if is_response_url(route := to.route.removeprefix(ASIDE)):
                await self._api.respond(route, content | {"response_type": "ephemeral", "replace_original": False})
            else:
                # Slack shows nothing under a post that has no replies yet.
                thread = to.topic if to.topic not in ("", to.reply_to) else None
                await self._api.post("chat.postEphemeral", channel=to.chat, user=to.user, thread_ts=thread, **content)
        except BadMarkup:
            raise
        except Rejected:  # they have left the channel, or the address is past its five replies or its half hour
            return await self._post(to.user, "", key, content)
        return ""

    async def preview(self, to: Address, preview: Preview) -> str:
        """A stream can only grow, so a status line or a fresh start turns it into a message that is edited."""
        grows = not preview.status and preview.text.startswith(preview.shown)
        with suppress(Refused, BadMarkup):
            if grows and not preview.handle and await self._may_stream(to):
                return await self._start_stream(to, preview)
            if grows and _is_fresh_stream(preview.handle):
                return await self._append(to, preview)
        content = render.content(preview.document)
        if not preview.handle:
            return await self._post(to.chat, to.topic, preview.key, content)
        with recast(Refused, into=PreviewGone):
            return await self._overwrite(to, preview.handle, preview.key, content)

    async def find(self, to: Address, key: str, since: float) -> str | None:
        method = "conversations.replies" if to.topic else "conversations.history"
        where = {"channel": to.chat, "ts": to.topic or None, "oldest": f"{max(since - CLOCK_SKEW_SECONDS, 0):.6f}"}
        async for page in self._api.pages(method, "messages", READ_BACK_PAGES, include_all_metadata=True, **where):
            for message in page:
                if message.get("user") == self._bot.user and render.carries(message, key):
                    streaming = "metadata" not in message and "files" not in message
                    return f"{STREAM if streaming else ''}{message['ts']}"
        return None

    async def _post(self, chat: str, topic: str, key: str, content: Json) -> str:
        posted = await self._api.post(
            "chat.postMessage", channel=chat, thread_ts=topic or None, metadata=render.metadata(key), **content
        )
        return str(posted["ts"])

    async def _overwrite(self, to: Address, handle: str, key: str, content: Json) -> str:
        """Safe to repeat, and right whatever the stream holds, so it needs no memory of the previews."""
        ts = handle.removeprefix(STREAM)
        if handle.startswith(STREAM) and (to.chat, ts) not in self._stopped:
            try:
                await self._api.post("chat.stopStream", channel=to.chat, ts=ts)
            except Refused as refusal:
                if refusal.code not in _CLOSED:
                    raise
            self._stopped[to.chat, ts] = True
        await self._api.post("chat.update", channel=to.chat, ts=ts, metadata=render.metadata(key), **content)
        return ts

    async def _may_stream(self, to: Address) -> bool:
        if not (to.topic and (to.user or not to.group) and self._streams.has_capacity()):
            return False
        await self._streams.acquire()
        return True

    async def _start_stream(self, to: Address, preview: Preview) -> str:
        started = await self._api.post(
            "chat.startStream",
            channel=to.chat,
            thread_ts=to.topic,
            recipient_user_id=to.user or None,
            recipient_team_id=to.route or self._bot.team,
            chunks=[{"type": "blocks", "blocks": [render.marker(preview.key)]}, _chunk(preview.text)],
        )
        return f"{STREAM}{started['ts']}"

    async def _append(self, to: Address, preview: Preview) -> str:
        if more := preview.text.removeprefix(preview.shown):
            ts = preview.handle.removeprefix(STREAM)
            await self._api.post("chat.appendStream", channel=to.chat, ts=ts, chunks=[_chunk(more)])
        return preview.handle


def _chunk(text: str) -> Json:
    return {"type": "markdown_text", "text": render.streamed(text)}


def _is_fresh_stream(handle: str) -> bool:
    return handle.startswith(STREAM) and time.time() - float(handle.removeprefix(STREAM)) < STREAM_SECONDS
