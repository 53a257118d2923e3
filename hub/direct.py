"""The channel behind the console, the API and the Python client.

Its answers are read back from the outbox and the transcript, so nothing is sent: whoever is watching is told to look.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from cachetools import LRUCache
from sqlalchemy import Connection

from channels.contract import Capabilities, Channel, Identity, Inbox
from channels.errors import Rejected
from channels.markdown import Document
from channels.messages import Address, Attachment, Inbound, Part
from channels.settings import ChannelSettings
from hub.admission import Admission, Admitted
from hub.tasks import insist
from storage import locks
from storage.accounts import DIRECT
from storage.database import sync
from storage.news import News

MOST_UPLOAD_BYTES = 100 << 20
HEAD_START_SECONDS = 0.001


@dataclass(eq=False)
class Watcher:
    """`stored` is set when the chat's transcript or outbox may have changed, and `changed` for its text too."""

    text: str = ""  # of the step that the model is writing
    status: str = ""
    stored: asyncio.Event = field(default_factory=asyncio.Event)
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Direct(Channel[ChannelSettings]):
    """One account for each workspace. A sender's id is a person's, and an attachment's ref is a staged file's name."""

    title = "Web"
    capabilities = Capabilities(max_text=1 << 30, max_upload=1 << 40, max_download=MOST_UPLOAD_BYTES, buttons=True)
    inbox: Inbox

    def __init__(self, workspace: str, staging: Path, http: aiohttp.ClientSession, news: News) -> None:
        super().__init__(
            ChannelSettings(platform=DIRECT, workspace=workspace, allowed_users=("*",), rate_limit=False), http
        )
        self.staging = staging
        self.listening = asyncio.Event()
        self._watchers: dict[str, set[Watcher]] = {}
        self._so_far: LRUCache[str, tuple[str, str]] = LRUCache(256)  # for whoever starts watching in mid-answer
        self.stored = news.everywhere(f"stored {workspace}", self._stored_here)

    async def identify(self) -> Identity:
        return Identity(self.settings.workspace, "Hubbub")

    async def listen(self, inbox: Inbox) -> None:
        self.inbox = inbox
        inbox.connected()
        self.listening.set()
        await asyncio.Event().wait()

    @contextmanager
    def watch(self, chat: str) -> Iterator[Watcher]:
        self._watchers.setdefault(chat, set()).add(watcher := Watcher(*self._so_far.get(chat, ("", ""))))
        try:
            yield watcher
        finally:
            self._watchers[chat].discard(watcher)
            if not self._watchers[chat]:
                del self._watchers[chat]

    def mirror(self, chat: str, text: str, status: str) -> None:
        self._so_far[chat] = text, status
        for watcher in self._watchers.get(chat, ()):
            if not text or status != watcher.status:  # a step has ended
                watcher.stored.set()
            watcher.text, watcher.status = text, status
            watcher.changed.set()

    def _stored_here(self, chat: str) -> None:
        self._so_far.pop(chat, None)
        for watcher in self._watchers.get(chat, ()):
            watcher.stored.set()
            watcher.changed.set()

    def measure(self, document: Document) -> int:
        return 0

    async def send(self, to: Address, part: Part) -> str:
        raise Rejected("what is stored here has arrived")

    async def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        try:
            file = await asyncio.to_thread((self.staging / Path(attachment.ref).name).open, "rb")
        except FileNotFoundError:
            raise Rejected("the upload is gone") from None
        with file:
            while chunk := await asyncio.to_thread(file.read, 1 << 20):
                yield chunk


class DirectAdmission(Admission):
    """Its senders have signed in already."""

    async def accept(self, *messages: Inbound, state: Mapping[str, str] | None = None) -> list[bool]:
        """The turn asks its model first. The sync, and with it the caller's receipt, follow while the model thinks."""
        allowed = await super().accept(*messages, state=state)
        await asyncio.sleep(HEAD_START_SECONDS)
        await insist(self._db, sync)  # a refusal now would be untrue, since the turn has begun
        return allowed

    async def _commit(self, admit_all: Callable[[Connection], list[Admitted]]) -> list[Admitted]:
        return await self._db.write_unsynced(admit_all)

    def _admit(self, db: Connection, access: ChannelSettings, message: Inbound) -> Admitted:
        locks.hold(db, message.chat)  # another process may be storing the same message, or the one before it
        return super()._admit(db, access, message)

    def _access(self) -> ChannelSettings:
        settings: ChannelSettings = self._link.channel.settings
        return settings
