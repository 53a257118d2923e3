"""The channel behind `hubbub chat`: JSON lines over the owner-only local socket."""

import asyncio
import json
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from channels.contract import Capabilities, Channel, Identity, Inbox, Streaming
from channels.errors import Parked
from channels.markdown import Document, to_markdown
from channels.messages import Address, Inbound, Part, Preview, Sender, Upload
from channels.settings import ChannelSettings
from commands.registry import recognise
from storage.accounts import TERMINAL

OWNER = "owner"
MOST_BYTES = 8 << 20


class Line(BaseModel):
    id: str = Field(max_length=100)
    chat: str = Field(min_length=1, max_length=100)
    text: str
    locale: str = ""


class Terminal(Channel[ChannelSettings]):
    title = "Terminal"
    capabilities = Capabilities(max_text=1 << 30, max_upload=1 << 40, push=False, preview_seconds=0.1)

    def __init__(self, bind: Callable[[], socket.socket], http: aiohttp.ClientSession) -> None:
        super().__init__(ChannelSettings(platform=TERMINAL, rate_limit=False), http)
        self._bind = bind
        self._clients: dict[str, set[asyncio.StreamWriter]] = defaultdict(set)  # by chat
        self._open: dict[str, dict[str, bool]] = defaultdict(dict)  # by chat: unanswered ids, and if each is a stop

    async def identify(self) -> Identity:
        return Identity("local", "Hubbub")

    async def listen(self, inbox: Inbox) -> None:
        async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            try:
                async for raw in reader:
                    line = Line.model_validate(json.loads(raw))
                    self._clients[line.chat].add(writer)
                    if not (invoked := recognise(line.text)) or invoked.name == "stop":
                        self._open[line.chat][line.id] = bool(invoked)
                    sender = Sender(OWNER, "Owner", line.locale)
                    await inbox.accept(
                        Inbound(id=line.id, chat=line.chat, sender=sender, sent_at=time.time(), text=line.text)
                    )
            except (ValueError, ValidationError) as error:
                problem = f"Not sent: a message may be {MOST_BYTES >> 20} MB, and a chat's name 100 characters. {error}"
                writer.write(_encode(type="error", text=problem[:500]))
            except ConnectionError:
                pass
            finally:
                for chat in [chat for chat, writers in self._clients.items() if writer in writers]:
                    self._clients[chat].discard(writer)
                    if not self._clients[chat]:
                        del self._clients[chat]
                        self._open.pop(chat, None)
                writer.close()

        server = await asyncio.start_unix_server(attend, sock=self._bind(), limit=MOST_BYTES)
        try:
            inbox.connected()
            await asyncio.Event().wait()
        finally:
            server.close()
            for writer in set().union(*self._clients.values()):
                writer.close()

    def measure(self, document: Document) -> int:
        return 0

    def streaming(self, to: Address) -> Streaming:
        return Streaming.DRAFT

    async def preview(self, to: Address, preview: Preview) -> str:
        return await self._emit(to, type="preview", text=preview.text, status=preview.status)

    async def send(self, to: Address, part: Part) -> str:
        text = part.document.source or to_markdown(part.document)
        ends = self._ended_with(to) if part.ending else []
        return await self._emit(to, type="text", text=text, ending=part.ending, ends=ends)

    def _ended_with(self, to: Address) -> list[str]:
        """Messages that share a turn get one answer, and those that a stop drops get none of their own."""
        if to.reply_to not in (waiting := self._open.get(to.chat, {})):
            return [to.reply_to]
        last = max(place for place, (each, stops) in enumerate(waiting.items()) if stops or each == to.reply_to)
        for each in (ended := list(waiting)[: last + 1]):
            del waiting[each]
        return ended

    async def send_file(self, to: Address, upload: Upload) -> str:
        return await self._emit(to, type="file", name=upload.name, path=str(upload.path))

    async def _emit(self, to: Address, **event: object) -> str:
        heard = False
        for writer in list(self._clients.get(to.chat, ())):
            with suppress(ConnectionError):
                writer.write(_encode(**event, reply_to=to.reply_to))
                await writer.drain()
                heard = True
        if not heard:
            raise Parked("no terminal has this chat open")
        return ""


def _encode(**event: object) -> bytes:
    return json.dumps(event).encode() + b"\n"
