"""Turns an outbox row into the messages that carry it."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from typing import Any

from channels.contract import Channel
from channels.errors import TooLarge
from channels.markdown import Document, parse, split
from channels.messages import Part, Upload
from commands.voice import Voice, literal
from hub import records
from storage.files import Files
from storage.outbox import Letter

LONG_TEXT = 8000  # longer ones are split off the loop
BACKLOG_SECONDS = 60
MOST_MERGED = 50
ANSWER_FILE = "answer.md"


async def compose(channel: Channel[Any], files: Files, letter: Letter) -> list[Part | Upload]:
    body, able = records.outgoing(letter.body), channel.capabilities

    def upload(index: int, name: str, digest: str, size: int) -> Upload:
        if size > able.max_upload:
            raise TooLarge(f"{name} is over the limit of {able.max_upload} bytes")
        path = files.stored(digest)
        return Upload(key=_key(letter, index), created_at=letter.created_at, name=name, path=path, size=size)

    def pieces() -> list[Document]:
        return split(_document(body.text), channel.measure, able.max_text)

    if body.file:
        return [upload(0, body.text, body.file, body.size)]
    documents, attached = await asyncio.to_thread(pieces) if len(body.text) > LONG_TEXT else pieces(), []
    if 0 < able.max_parts < len(documents) and len(data := body.text.encode()) <= able.max_upload:
        documents = [parse(Voice(body.language).say("The answer is too long for this chat, so here it is as a file."))]
        attached = [upload(1, ANSWER_FILE, *await asyncio.to_thread(files.store, BytesIO(data)))]
    *earlier, last = (
        Part(key=_key(letter, index), index=index, created_at=letter.created_at, document=document)
        for index, document in enumerate(documents)
    )
    return [*earlier, replace(last, buttons=body.buttons if able.buttons else (), ending=body.ending), *attached]


def is_backlog(channel: Channel[Any], letter: Letter) -> bool:
    """Whether to merge it with what follows. Never under a key that the platform may know with less text."""
    able = channel.capabilities
    return bool(able.max_parts) and not able.idempotent_seconds and time.time() - letter.created_at >= BACKLOG_SECONDS


def merge(channel: Channel[Any], part: Part, letter: Letter, later: Sequence[Letter]) -> tuple[Part, list[Letter]]:
    """Add as many of the next texts as fit one message. Returns it, and the rows that were added."""
    merged = []
    for each in later:
        body = records.outgoing(each.body)
        plain_text = not (body.file or body.sealed) and len(body.text) <= LONG_TEXT
        if part.buttons or not plain_text or each.conversation_id != letter.conversation_id:
            break
        longer = Document((*part.document.blocks, *_document(body.text).blocks))
        if channel.measure(longer) > channel.capabilities.max_text:
            break
        buttons = body.buttons if channel.capabilities.buttons else ()
        part = replace(part, document=longer, buttons=buttons, ending=body.ending)
        merged.append(each)
    return part, merged


def _key(letter: Letter, index: int) -> str:
    return f"{letter.key}{index:04x}"


def _document(text: str) -> Document:
    return parse(text) or parse(literal(text) or "…")  # Markdown can be all markup
