"""Tells admins, in their chat, what needs them."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import structlog
from sqlalchemy import Connection

from commands.voice import language_of, later
from hub.config.live import Config
from hub.records import Recipient
from hub.turns.turn import Workshop
from storage import accounts, outbox, watching
from storage.conversations import Conversation
from storage.database import Unavailable

log = structlog.get_logger()
LOOK_SECONDS = 30.0
REFUSAL_SECONDS = 300  # an older one may have been put right
STUCK_SECONDS = 60
DOWN = later("⚠️ The channel {name} went down: {reason}. Hubbub keeps trying, and {p}status shows how it is now.")
FAILED = later("⚠️ The channel {name} has stopped until its settings are corrected: {reason}")
BAD_KEY = later("⚠️ A model's provider refuses Hubbub's key or settings. `hubbub doctor` on the server gives the cause.")
DEAD = later("⚠️ Messages that could not be delivered in the last day: {count}. {p}status gives the reasons.")


class Trouble(NamedTuple):
    workspace_id: int | None
    subject: str
    seen_at: float
    message: str
    values: Mapping[str, object] = {}


async def run(shop: Workshop, config: Config) -> None:
    """May run in several processes: the limit on repeats is kept in the database."""
    watch = _Watch(shop, config)
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        if config.settings.alerts.enabled:
            try:
                with suppress(Unavailable):
                    await watch.look()
            except Exception:
                log.exception("looking for trouble failed")


class _Watch:
    def __init__(self, shop: Workshop, config: Config) -> None:
        self._shop, self._config = shop, config
        self._down_since: dict[str, float] = {}

    async def look(self) -> None:
        down = [link.name for link in self._shop.links.chats if link.state == "down"]
        self._down_since = {name: self._down_since.get(name, time.time()) for name in down}
        due = await self._shop.db.read(lambda db: [each for each in self._troubles(db) if self._is_due(db, each)])
        for trouble in due:
            for chat in await self._shop.db.write(self._tell, trouble):
                log.info("alerted an admin", subject=trouble.subject, channel=chat.account.name)
                self._shop.courier.wake(chat)

    def _troubles(self, db: Connection) -> Iterator[Trouble]:
        settings, now = self._config.settings.alerts, time.time()
        for link in self._shop.links.chats:
            lasting = link.state == "down" and now - self._down_since.get(link.name, now) >= settings.down_seconds
            if lasting or link.state == "failed":
                workspace = watching.workspace_of(db, link.name, link.channel.settings.workspace)
                values = {"name": link.name, "reason": link.reason}
                yield Trouble(workspace, f"{link.state}:{link.name}", now, DOWN if lasting else FAILED, values)
        for workspace, at in watching.refused_keys(db, now - REFUSAL_SECONDS):
            for each in {workspace, accounts.default_workspace(db)}:  # whoever runs Hubbub holds the key
                yield Trouble(each, "key", at, BAD_KEY)
        for workspace, count, at in watching.dead_since(db, now - 86400):
            if count >= settings.dead_letters:
                yield Trouble(workspace, "dead letters", at, DEAD, {"count": count})

    def _is_due(self, db: Connection, trouble: Trouble) -> bool:
        if not trouble.workspace_id:
            return False
        last = watching.last_alert(db, trouble.workspace_id, trouble.subject)
        return not last or last < min(trouble.seen_at, time.time() - self._config.settings.alerts.repeat_hours * 3600)

    def _tell(self, db: Connection, trouble: Trouble) -> list[Conversation]:
        """While no admin can be reached, the alert stays due."""
        if not trouble.workspace_id or not self._is_due(db, trouble):
            return []
        told = []
        for admin, chats in watching.admins(db, trouble.workspace_id):
            if chat := self._best(db, chats):
                to = Recipient(chat, language_of(admin.language, admin.locale, self._config.settings.language))
                to.queue(db, to.voice.say(trouble.message, **trouble.values), "notice")
                told.append(chat)
        if told:
            watching.note_alert(db, trouble.workspace_id, trouble.subject)
        return told

    def _best(self, db: Connection, chats: list[Conversation]) -> Conversation | None:
        """A channel that is down comes last, but it often still sends. Alerts never pile up in a chat that is stuck."""
        failed = {link.name for link in self._shop.links.chats if link.state == "failed"}
        for chat in sorted(chats, key=lambda chat: chat.account.name in self._down_since):
            head = outbox.head(db, chat.account.id, chat.chat)
            stuck = head and time.time() - head.created_at > STUCK_SECONDS
            if self._config.channel(chat.account.name) and chat.account.name not in failed and not stuck:
                return chat
        return None
