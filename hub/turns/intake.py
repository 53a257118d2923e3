"""Makes stored messages ready to be read: their files fetched, their voice notes transcribed, their senders named."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import structlog
from cachetools import TTLCache
from sqlalchemy import Connection
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt

from agent.budgets import Meter, OverBudget
from agent.contract import Requester, Said, Usage
from agent.folders import Folders
from agent.prompt import quoted
from agent.speech import transcriber
from agent.tokens import estimate
from agent.toolset import Resources
from channels.errors import ChannelError, RetryLater, TooLarge, UnknownOutcome
from channels.messages import Attachment, Inbound, Quote, Sender
from commands.voice import Voice, later
from hub import logs, records
from hub.links import NETWORK_FAILURES, Link, Links
from hub.tasks import Background, back_off
from storage import choices, inbox, outbox, people, scopes
from storage.conversations import Conversation
from storage.files import Files, settle
from storage.inbox import Message

log = structlog.get_logger()
DOWNLOADS_AT_ONCE = 8
DOWNLOAD_SECONDS = 300
DOWNLOAD_ATTEMPTS = 5
CHANNEL_WAIT_SECONDS = 60
MOST_OVERHEARD_CHARACTERS = 2000
MOST_RECALLED_CHARACTERS = 4000
SPEECH_IS_OFF = later(
    "I cannot listen to {name}, because transcription is off. Please type it, or ask an admin to set up speech."
)


class Prepared(NamedTuple):
    said: Said
    notices: list[str]  # for the sender, about files that could not be fetched or transcribed


def _said(row: Message, message: Inbound, paths: Sequence[str] = (), missing: Sequence[str] = ()) -> Said:
    overheard = row.kind == "overheard"
    quote, most = message.quote or Quote(""), MOST_OVERHEARD_CHARACTERS if overheard else None
    return Said(
        text=message.text[:most],
        sent_at=message.sent_at,
        author=(message.sender.name or message.sender.id) if message.group else "",
        overheard=overheard,
        edited=bool(message.edit_of),
        quote=quote.text[:most],
        quote_author=quote.author,
        selected=quote.selected[:most],
        files=tuple(paths),
        missing=(*missing, f"{message.unsupported}: cannot be read") if message.unsupported else tuple(missing),
        extra=row.body.get("extra", {}),
    )


def _incomplete(message: Inbound) -> bool:
    return bool(message.quote and message.quote.id) or not all(each.name for each in message.attachments)


def _recall(db: Connection, here: Conversation, message_id: str) -> str:
    """The text of one of this chat's own messages, from either side."""
    received = inbox.find(db, here.account.id, here.chat, message_id)
    text: str = (
        received.body.get("text", "") if received else outbox.sent_text(db, here.account.id, here.chat, message_id)
    )
    return text[:MOST_RECALLED_CHARACTERS]


def ready(row: Message) -> Said | None:
    """The message as the agent reads it, unless something must be fetched first."""
    message = records.inbound(row)
    lacking = message.attachments or _incomplete(message) or (message.group and not message.sender.name)
    return None if lacking else _said(row, message)


def _describe(db: Connection, person_id: int, sender: Sender) -> None:
    people.describe(db, people.get(db, person_id), sender.name, sender.locale)
    if sender.timezone:
        choices.choose(db, scopes.person(person_id), "platform_timezone", sender.timezone)


class Intake:
    def __init__(self, links: Links, files: Files, background: Background, resources: Resources) -> None:
        self._transcriber, self._settings = transcriber.Transcriber(resources), resources.settings
        self._db, self._links, self._files, self._background = resources.db, links, files, background
        self._completing: TTLCache[int, asyncio.Task[Inbound]] = TTLCache(10_000, 24 * 3600)  # by row
        self._described: TTLCache[int, Sender] = TTLCache(10_000, 24 * 3600)  # by person
        self._slots = asyncio.Semaphore(DOWNLOADS_AT_ONCE)
        self._fetching: dict[Path, asyncio.Task[Exception | None]] = {}

    def prefetch(self, link: Link, row: Message, message: Inbound) -> None:
        """Start at once, as some platforms' links last only minutes."""
        for attachment, path in self._places(row, message):
            self._fetch(link, attachment, path)
        if _incomplete(message):
            self._completing[row.id] = self._background.spawn(link.complete(message))

    async def named(self, row: Message, conversation: Conversation) -> Inbound:
        message = records.inbound(row)
        if message.sender.name or not (link := await self._links.wait_for(conversation.account.id, 3)):
            return message
        sender = await link.look_up(message.sender)
        if row.person_id and sender.name and self._described.get(row.person_id) != sender:
            await self._db.write(_describe, row.person_id, sender)
            self._described[row.person_id] = sender
        return replace(message, sender=sender)

    async def _completed(self, row: Message, message: Inbound, conversation: Conversation) -> Inbound:
        whole = message
        if early := self._completing.pop(row.id, None):
            whole = await early
        elif row.kind == "message" and (
            link := await self._links.wait_for(conversation.account.id, CHANNEL_WAIT_SECONDS)
        ):
            whole = await link.complete(message)
        quote = whole.quote
        if quote and quote.id and (text := await self._db.read(_recall, conversation, quote.id)):
            quote = replace(quote, text=text)
        files = tuple(replace(each, name=each.name or "file") for each in whole.attachments)
        return replace(message, quote=quote, attachments=files)  # its text may have been edited meanwhile

    async def prepare(self, row: Message, conversation: Conversation, folder: Path, voice: Voice) -> Prepared:
        message, overheard = await self.named(row, conversation), row.kind == "overheard"
        if _incomplete(message):
            message = await self._completed(row, message, conversation)
        paths, missing, notices, written = [], [], [], [message.text]
        for attachment, path in self._places(row, message):
            if overheard:
                missing.append(f"{attachment.name}: not fetched")
                continue
            link = await self._links.wait_for(conversation.account.id, CHANNEL_WAIT_SECONDS)
            error = await asyncio.shield(self._fetch(link, attachment, path)) if link else RetryLater("channel is down")
            if not error:
                paths.append(await asyncio.to_thread(Folders(folder).add_upload, path, attachment.name))
                if transcriber.is_audio(attachment.name, attachment.mime):
                    words, notice = await self._listen(attachment, path, voice, await self._meter(row, conversation))
                    written.append(f"[{quoted(paths[-1])} {'has no transcript' if notice else 'says'}] {words}".strip())
                    notices += [notice] if notice else []
                continue
            missing.append(f"{attachment.name}: {logs.reason(error)}")
            if link and isinstance(error, TooLarge):
                limit = round(link.channel.capabilities.max_download / 2**20)
                text = voice.say(
                    "{name} is over the {limit} MB that I can fetch here.", name=attachment.name, limit=limit
                )
            else:
                text = voice.say("I could not fetch {name}. Please send it again.", name=attachment.name)
            notices.append(text)
        message = replace(message, text="\n".join(filter(None, written)))
        return Prepared(_said(row, message, paths, missing), notices)

    async def _meter(self, row: Message, conversation: Conversation) -> Meter:
        sender = await self._db.read(people.get, row.person_id or 0)
        return Meter(self._db, self._settings, Requester.of(conversation, sender))

    async def _listen(self, attachment: Attachment, path: Path, voice: Voice, meter: Meter) -> tuple[str, str]:
        """A recording's words, or else a notice for its sender."""
        name, most = attachment.name, transcriber.MAX_BYTES
        if (await asyncio.to_thread(path.stat)).st_size > most:
            return "", voice.say("{name} is over the {limit} MB that I can transcribe.", name=name, limit=most >> 20)
        try:
            await meter.check()
            words = await self._transcriber.transcribe(await asyncio.to_thread(path.read_bytes), name, attachment.mime)
            await meter.charge(Usage(output_tokens=estimate(words)))
        except OverBudget:
            return "", voice.say("The budget is used up.")
        except transcriber.Off:
            return "", voice.say(SPEECH_IS_OFF, name=name)
        except transcriber.SpeechError as error:
            log.warning("could not transcribe a recording", reason=logs.reason(error))
            return "", voice.say("I could not transcribe {name}. Please type it, or send it again.", name=name)
        return words, "" if words else voice.say("I heard no words in {name}.", name=name)

    async def release(self, row: Message) -> None:
        """The thread has the files now."""

        def remove() -> None:
            for path in self._files.incoming.glob(f"{row.id}.*"):
                path.unlink(missing_ok=True)

        if "attachments" in row.body or "quote" in row.body:  # a quote can bring files of its own
            await asyncio.to_thread(remove)

    def _places(self, row: Message, message: Inbound) -> list[tuple[Attachment, Path]]:
        return [(each, self._files.incoming / f"{row.id}.{index}") for index, each in enumerate(message.attachments)]

    def _fetch(self, link: Link, attachment: Attachment, path: Path) -> asyncio.Task[Exception | None]:
        if path not in self._fetching:
            self._fetching[path] = task = self._background.spawn(self._download(link, attachment, path))
            task.add_done_callback(lambda _: self._fetching.pop(path))
        return self._fetching[path]

    async def _download(self, link: Link, attachment: Attachment, path: Path) -> Exception | None:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type((RetryLater, UnknownOutcome, *NETWORK_FAILURES)),
            stop=stop_after_attempt(DOWNLOAD_ATTEMPTS),
            wait=lambda state: back_off(state.attempt_number),
            reraise=True,
        )
        try:
            if not await asyncio.to_thread(path.exists):
                async with self._slots, asyncio.timeout(DOWNLOAD_SECONDS):
                    await retrying(self._copy, link, attachment, path)
        except (ChannelError, OSError, *NETWORK_FAILURES) as error:
            log.warning("could not fetch a file", channel=link.name, reason=logs.reason(error))
            return error
        return None

    async def _copy(self, link: Link, attachment: Attachment, path: Path) -> None:
        limit = link.channel.capabilities.max_download
        too_large = TooLarge(f"over the limit of {limit} bytes")
        if attachment.size > limit:
            raise too_large
        file, size = await asyncio.to_thread(self._files.temporary), 0
        try:
            async for chunk in link.channel.download(attachment):
                if (size := size + len(chunk)) > limit:
                    raise too_large
                await asyncio.to_thread(file.write, chunk)
            await asyncio.to_thread(settle, file, path)
        finally:
            await asyncio.to_thread(file.close)
