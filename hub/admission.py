"""Who is this, may they speak, and in which conversation? One commit decides and stores it."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import structlog
from cachetools import TTLCache
from sqlalchemy import Connection

from channels.contract import Seen
from channels.messages import Inbound
from channels.settings import ChannelSettings
from commands.registry import Invocation, recognise
from hub import logs, records
from hub.config.live import Config
from hub.links import Link
from hub.tasks import back_off
from storage import accounts, codes, conversations, inbox, linking, outbox, pairings, people
from storage.database import Database, Unavailable
from storage.inbox import Kind, Message

log = structlog.get_logger()
DEBOUNCE_SECONDS = 1.0
FLOOD_BURST = 100  # and one more each second
FLOOD_NOTICE_SECONDS = 60
MOST_BOT_TURNS = 3


class Admitted(NamedTuple):
    allowed: bool
    row: Message | None = None  # None if nothing new was stored
    express: bool = False


class Admission:
    """One account's way into the inbox: the channel contract's Inbox."""

    def __init__(
        self,
        db: Database,
        config: Config,
        link: Link,
        for_agent: Callable[[str], bool],
        stored: Callable[[Link, Inbound, Admitted], None],
    ) -> None:
        """`for_agent` says whether a command, such as a skill's name, is the agent's to answer."""
        self._for_agent = for_agent
        self._db, self._config, self._link, self._stored = db, config, link, stored
        self._account = link.account
        self._in_order = asyncio.Lock()
        self._busy_until: TTLCache[str, float] = TTLCache(100_000, 2 * FLOOD_BURST)
        self._warned: TTLCache[str, bool] = TTLCache(100_000, FLOOD_NOTICE_SECONDS)

    async def accept(self, *messages: Inbound, state: Mapping[str, str] | None = None) -> list[bool]:
        # Shielded, or a connection that drops mid-commit would leave stored messages with nobody woken.
        return await asyncio.shield(self._accept(messages, state or {}))

    async def state(self) -> dict[str, str]:
        return await self._db.read(accounts.state, self._account.id)

    async def conversations(self, since: float) -> list[Seen]:
        return [Seen(*row) for row in await self._db.read(conversations.addressed_since, self._account.id, since)]

    async def moved(self, old_chat: str, new_chat: str) -> None:
        await self._db.write(conversations.move_chat, self._account.id, old_chat, new_chat)

    def connected(self) -> None:
        self._link.connected()

    async def _accept(self, messages: Sequence[Inbound], state: Mapping[str, str]) -> list[bool]:
        async with self._in_order:
            results = await self._store(messages, state)
        for message, result in zip(messages, results, strict=True):
            self._stored(self._link, message, result)
        return [result.allowed for result in results]

    async def _store(self, messages: Sequence[Inbound], state: Mapping[str, str]) -> list[Admitted]:
        def admit_all(db: Connection) -> list[Admitted]:
            access = self._access()
            accounts.save_state(db, self._account.id, state)
            return [self._admit(db, access, message) for message in messages]

        failures = 0
        while messages or state:
            try:
                return await self._db.write(admit_all)
            except Unavailable as error:
                log.error("nothing is acknowledged until the database is back", reason=logs.reason(error))
                await asyncio.sleep(back_off(failures := failures + 1))
            except Exception:
                if len(messages) + bool(state) == 1:
                    log.exception("skipped a message that cannot be stored", channel=self._link.name)
                    break
                alone = [(await self._store([message], {}))[0] for message in messages]
                await self._store([], state)
                return alone
        return [Admitted(False) for _ in messages]

    def _access(self) -> ChannelSettings:
        started_with: ChannelSettings = self._link.channel.settings
        if self._account.platform == accounts.TERMINAL:
            return started_with
        # A channel that was switched off listens until the restart, but no longer by its lists.
        closed = {"allowed_users": (), "allowed_bots": ()}
        return self._config.settings.channels.get(self._link.name) or started_with.model_copy(update=closed)

    def _admit(self, db: Connection, access: ChannelSettings, message: Inbound) -> Admitted:
        account, sender = self._account, message.sender
        known = people.find(db, account, sender.id)
        if sender.is_bot:
            allowed = bool({"*", sender.id} & {*access.allowed_bots})
        else:
            allowed = bool((known and known.paired) or {"*", sender.id} & {*access.allowed_users})
        allowed = allowed and not sender.anonymous
        if inbox.find(db, account.id, message.chat, message.id) or self._amends(db, message):
            return Admitted(allowed)

        person = known.person if known else None
        invoked = recognise(message.text, self._for_agent)
        kind, express = self._classify(db, access, message, invoked, allowed)
        if kind == "claim":
            person, allowed = people.pair(db, account, sender.id, sender.name, "admin"), True
            pairings.close(db, account.id, sender.id)
        elif kind in ("message", "command", "stop") and not person:
            person = people.add(db, account, sender.id, sender.name)
        if kind not in ("message", "command", "stop", "overheard"):  # no turn will read it, so it is not kept
            message = replace(message, text="", quote=None, attachments=())

        conversation = conversations.enter(
            db,
            account.id,
            message.chat,
            message.topic,
            user_id=None if message.group else sender.id,
            route=message.route,
            addressed_at=0 if kind == "overheard" else min(message.sent_at, time.time()),
        )
        row = inbox.add(
            db,
            (account.id, message.chat, message.id),
            conversation,
            person.id if person else None,
            kind,
            records.inbound_body(message)
            | ({"extra": {"command": invoked.name}} if invoked and kind == "message" else {}),
            state=kind if kind in ("overheard", "ignored") else "waiting",
            express=express,
            delay=DEBOUNCE_SECONDS if message.more_coming and kind == "message" else 0,
        )
        if kind == "overheard":
            inbox.trim_overheard(db, conversation)
        if not self._link.channel.capabilities.push:
            outbox.unpark(db, account.id, message.chat)
        return Admitted(allowed, row, express)

    def _amends(self, db: Connection, message: Inbound) -> bool:
        """Apply an edit. True if that is all it needs: nothing changed, or no turn has read the original."""
        original = message.edit_of and inbox.find(db, self._account.id, message.chat, message.edit_of)
        if not original or original.kind not in ("message", "command", "overheard") or not original.body:
            return False
        if original.body.get("text", "") == message.text:
            return True
        if original.kind == "command":
            return False
        inbox.rewrite(db, original.id, original.body | {"text": message.text})
        return original.state == "waiting" or (original.state == "overheard" and not message.addressed)

    def _classify(
        self, db: Connection, access: ChannelSettings, message: Inbound, invoked: Invocation | None, allowed: bool
    ) -> tuple[Kind, bool]:
        """The row's kind, and whether it is handled at once instead of waiting its turn."""
        sender = message.sender
        skill = invoked and not invoked.command and self._for_agent(invoked.name)
        command = invoked.command if invoked and not sender.is_bot else None
        unheard: Kind = "overheard" if message.group else "ignored"
        if (sender.is_bot and (not allowed or invoked)) or self._bots_must_stop(db, access, message):
            return unheard, False
        if not (message.addressed or command or skill):
            return unheard, False
        if access.rate_limit and not (allowed and command and command.name == "stop") and self._floods(message):
            first = allowed and sender.id not in self._warned
            self._warned.setdefault(sender.id, True)
            return ("flood", True) if first else ("ignored", False)
        code = len(message.text) < 40 and not sender.anonymous and codes.SECRET.search(message.text)
        if code and codes.redeem(db, code[0], "admin"):
            return "claim", True
        if not allowed and not (invoked and self._brings_link_code(db, message, invoked)):
            return "stranger", True
        if invoked and not skill:
            return "stop" if invoked.name == "stop" else "command", not (command and command.waits(invoked.text))
        if message.unsupported and not (message.text or message.attachments):
            return "unsupported", True
        return "message", False

    def _brings_link_code(self, db: Connection, message: Inbound, invoked: Invocation) -> bool:
        """The one command that a stranger may send, since a member's other account may be one."""
        asked = invoked.name == "connect" and not (message.group or message.sender.anonymous)
        return asked and linking.by_code(db, invoked.text, self._account.workspace_id) is not None

    def _floods(self, message: Inbound) -> bool:
        """A token bucket on the time of sending, so that a backlog after downtime is no flood."""
        sent = min(message.sent_at, time.time())
        busy_until = max(self._busy_until.get(message.sender.id, sent), sent)
        if busy_until - sent >= FLOOD_BURST:
            return True
        self._busy_until[message.sender.id] = busy_until + 1
        return False

    def _bots_must_stop(self, db: Connection, access: ChannelSettings, message: Inbound) -> bool:
        """Count a chat's turns since a person last spoke there, however slowly they come."""
        if not access.allowed_bots or (message.sender.is_bot and not message.addressed):
            return False
        key = f"hub:bot-turns:{message.chat}"
        before = int(accounts.state_value(db, self._account.id, key) or 0)
        if (streak := before + 1 if message.sender.is_bot else 0) != before:
            accounts.save_state(db, self._account.id, {key: str(streak)})
        return streak > MOST_BOT_TURNS
