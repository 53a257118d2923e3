"""Who is this, may they speak, and in which conversation? One commit decides and stores it."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import structlog
from sqlalchemy import Connection

from channels.contract import Seen
from channels.errors import ChannelError
from channels.messages import Inbound, Sender
from channels.settings import ChannelSettings
from channels.teams import Directory
from commands.registry import Invocation, recognise
from hub import edits, floods, logs, records
from hub.access import admits
from hub.config.live import Config
from hub.links import NETWORK_FAILURES, Link
from hub.tasks import back_off
from storage import accounts, codes, conversations, inbox, linking, outbox, pairings, people, scopes, teams
from storage.database import Database, Unavailable
from storage.inbox import Kind, Message
from storage.people import Known
from storage.secrets import Sealer

log = structlog.get_logger()
DEBOUNCE_SECONDS = 1.0
LOOK_UP_SECONDS = 2  # for each message, and Slack wants its acknowledgement within three
_TOKEN = re.compile(r"\b(?:xox[a-z]|xapp)-\S+")


class Admitted(NamedTuple):
    allowed: bool
    row: Message | None = None  # None if nothing new was stored
    express: bool = False


def _secret_command(text: str) -> Invocation | None:
    invoked = recognise(text)
    return invoked if invoked and invoked.text and invoked.command and invoked.command.sealed else None


class Admission:
    """One account's way into the inbox: the channel contract's Inbox."""

    def __init__(
        self,
        db: Database,
        config: Config,
        link: Link,
        for_agent: Callable[[str], bool],
        stored: Callable[[Link, Inbound, Admitted], None],
        resume: Callable[[], Awaitable[None]],
    ) -> None:
        """`for_agent` says whether a command, such as a skill's name, is the agent's to answer."""
        self._for_agent, self._resume = for_agent, resume
        self._db, self._config, self._link, self._stored = db, config, link, stored
        self._account = link.account
        self._sealer = Sealer(config.home.root)
        self._in_order = asyncio.Lock()
        self._floods = floods.Floods()
        self._directory = link.channel if isinstance(link.channel, Directory) else None

    async def accept(self, *messages: Inbound, state: Mapping[str, str] | None = None) -> list[bool]:
        # Shielded, or a connection that drops mid-commit would leave stored messages with nobody woken.
        return await asyncio.shield(self._accept(messages, state or {}))

    async def state(self) -> dict[str, str]:
        return await self._db.read(accounts.state, self._account.id)

    async def conversations(self, since: float) -> list[Seen]:
        return [Seen(*row) for row in await self._db.read(conversations.addressed_since, self._account.id, since)]

    async def moved(self, old_chat: str, new_chat: str) -> None:
        await self._db.write(conversations.move_chat, self._account.id, old_chat, new_chat)
        await self._resume()  # what waited for the old chat is now in a lane that nobody has woken

    def connected(self) -> None:
        self._link.connected()

    async def _accept(self, messages: Sequence[Inbound], state: Mapping[str, str]) -> list[bool]:
        async with self._in_order:
            safe = [await self._without_secrets(message) for message in messages]
            results = await self._store(await self._with_standings(safe), state)
        for message, result in zip(messages, results, strict=True):
            self._stored(self._link, message, result)
        return [result.allowed for result in results]

    async def _without_secrets(self, message: Inbound) -> Inbound:
        """Before the commit, since what has once been stored lingers in the database's log and free space."""
        if message.quote and _secret_command(message.quote.text):
            message = replace(message, quote=None)
        if invoked := _secret_command(message.text):
            return replace(message, text=f"/{invoked.name} {await self._sealer.seal(invoked.text)}")
        return message

    async def _with_standings(self, messages: Sequence[Inbound]) -> Sequence[Inbound]:
        """Where messages do not say who is in the team, ask about the senders of whom nothing is stored."""
        if not (self._directory and self._access().allow_team):
            return messages
        senders = {message.sender.id for message in messages if not message.sender.is_bot}
        try:
            async with asyncio.timeout(LOOK_UP_SECONDS * min(len(messages), 15)):
                stored = {user: await self._db.read(people.find, self._account, user) for user in senders}
                found = await self._directory.standings([u for u, k in stored.items() if not (k and k.standing)])
        except (ChannelError, Unavailable, *NETWORK_FAILURES) as error:
            log.warning("could not tell who is in the team", channel=self._link.name, reason=logs.reason(error))
            return messages
        return [
            replace(each, sender=replace(each.sender, colleague=found[each.sender.id] == "member"))
            if each.sender.id in found
            else each
            for each in messages
        ]

    async def _store(self, messages: Sequence[Inbound], state: Mapping[str, str]) -> list[Admitted]:
        def admit_all(db: Connection) -> list[Admitted]:
            access = self._access()
            accounts.save_state(db, self._account.id, state)
            return [self._admit(db, access, message) for message in messages]

        failures = 0
        while messages or state:
            try:
                return await self._commit(admit_all)
            except Unavailable as error:
                if self._account.platform == accounts.DIRECT:  # its caller is told, and can try again
                    raise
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

    async def _commit(self, admit_all: Callable[[Connection], list[Admitted]]) -> list[Admitted]:
        return await self._db.write(admit_all)

    def _access(self) -> ChannelSettings:
        started_with: ChannelSettings = self._link.channel.settings
        if self._account.platform == accounts.TERMINAL:
            return started_with
        # A channel that was switched off may listen for a moment more, but no longer by its lists.
        closed = {"allowed_users": (), "allowed_bots": (), "allow_team": False}
        return self._config.channel(self._link.name) or started_with.model_copy(update=closed)

    def _admit(self, db: Connection, access: ChannelSettings, message: Inbound) -> Admitted:
        account, sender = self._account, message.sender
        known = self._identify(db, sender)
        allowed = admits(db, self._config, access, sender, known)
        if inbox.find(db, account.id, message.chat, message.id):
            return Admitted(allowed)

        rules = teams.rules(db, scopes.chat(account.id, message.chat)) if message.group else set()
        if teams.REPLIES in rules and allowed and not sender.is_bot:
            message = replace(message, addressed=True)
        invoked = recognise(message.text, self._for_agent)
        if invoked and invoked.name == "workspace":  # it refuses tokens, which must not be stored meanwhile
            message = replace(message, text=_TOKEN.sub("…", message.text))

        person, express = known.person if known else None, False
        kind: Kind
        if self._uses_admin_code(db, message):
            kind, express = ("ignored", False) if sender.is_bot or sender.anonymous else ("claim", True)
        elif message.edit_of and edits.absorb(db, account.id, message, is_command=bool(invoked)):
            kind = "ignored"  # still a row, so that its redelivery is recognised
        else:
            kind, express = self._classify(db, access, message, invoked, allowed, known)
        if kind == "claim":
            person, allowed = people.pair(db, account, sender.id, sender.name, "admin"), True
            pairings.close(db, account.id, sender.id)
        elif kind in ("message", "command", "stop") and not person:
            person = people.add(db, account, sender.id, sender.name)
            self._identify(db, sender)
        if teams.HISTORY in rules:
            self._keep(db, message, kind)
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
            asking=kind in ("message", "command") and not sender.is_bot,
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

    def _identify(self, db: Connection, sender: Sender) -> Known | None:
        """Who this is, after noting what the message says of their place in the team."""
        known = people.find(db, self._account, sender.id)
        standing = "member" if sender.colleague else "outsider"
        if known and sender.colleague is not None and known.standing not in (standing, "gone"):
            people.set_standing(db, self._account, sender.id, standing)
        return known

    def _uses_admin_code(self, db: Connection, message: Inbound) -> bool:
        """A live code is used up wherever it is written, so that no reader of the chat or the database finds one."""
        for code in codes.SECRET.findall(message.text[:4000]):
            if codes.redeem(db, code, codes.FIRST_ADMIN):
                return not people.has_chat_admin(db)
            if codes.redeem(db, code, codes.for_admin_of(self._account.workspace_id)):
                return True
        return False

    def _keep(self, db: Connection, message: Inbound, kind: Kind) -> None:
        scope, sender = scopes.chat(self._account.id, message.chat), message.sender
        text = " ".join(filter(None, [message.text, *(f"[{each.name}]" for each in message.attachments)]))
        if message.edit_of and kind != "claim":
            teams.correct_line(db, scope, message.edit_of, text)
        elif text and kind in ("message", "overheard"):
            teams.keep_line(db, scope, message.id, sender.name or sender.id, text, min(message.sent_at, time.time()))

    def _classify(
        self,
        db: Connection,
        access: ChannelSettings,
        message: Inbound,
        invoked: Invocation | None,
        allowed: bool,
        known: Known | None,
    ) -> tuple[Kind, bool]:
        """The row's kind, and whether it is handled at once instead of waiting its turn."""
        sender = message.sender
        skill = invoked and not invoked.command and self._for_agent(invoked.name)
        command = invoked.command if invoked and not sender.is_bot else None
        unheard: Kind = "overheard" if message.group else "ignored"
        if sender.is_bot and (not allowed or invoked):
            return unheard, False
        if access.allowed_bots and floods.bots_must_stop(db, self._account.id, message):
            return unheard, False
        if not (message.addressed or command or skill):
            return unheard, False
        stops = allowed and command and command.name == "stop"
        if access.rate_limit and not stops and self._floods.is_part_of_one(message):
            return ("flood", True) if allowed and self._floods.gets_the_notice(message) else ("ignored", False)
        if not allowed and not (invoked and self._is_linking(db, message, invoked, known)):
            return "stranger", True
        if invoked and not skill:
            return "stop" if invoked.name == "stop" else "command", not (command and command.waits(invoked.text))
        if message.unsupported and not (message.text or message.attachments):
            return "unsupported", True
        return "message", False

    def _is_linking(self, db: Connection, message: Inbound, invoked: Invocation, known: Known | None) -> bool:
        """The one command that a stranger may send, since a member's other account may be one."""
        if invoked.name != "connect" or message.group or message.sender.anonymous:
            return False
        if invoked.text.lower().split()[:1] in (["confirm"], ["cancel"]):
            return known is not None and linking.is_joining(db, known.person.id)
        return linking.by_code(db, invoked.text, self._account.workspace_id) is not None
