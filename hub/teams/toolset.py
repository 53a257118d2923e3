"""Reads chats for the agent: a thread that it is called into, and a channel's recent history."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import structlog

from agent import prompt
from agent.contract import Entry
from agent.tools.base import Context, Result, ToolError, tool
from agent.toolset import Offer, Scope
from agent.transcript import UNTRUSTED, note_entry, zone_of
from channels.errors import ChannelError
from channels.teams import Line
from commands.voice import Refusal
from hub import logs
from hub.hub_toolset import HubToolset
from hub.links import NETWORK_FAILURES
from hub.teams import sharing
from storage import conversations, inbox, teams
from storage.database import Unavailable

log = structlog.get_logger()
MOST_LINES = 1000
MOST_HOURS = 24 * 366
MOST_THREAD_LINES = 50
MOST_LINE_CHARACTERS = 2000
THREAD_SECONDS = 5


class ChatHistory(HubToolset):
    _keeping: frozenset[int] = frozenset()  # accounts with a group whose lines are kept

    async def run(self) -> None:
        self.shop.db.news.on_change("history", self.refresh)
        while True:
            with suppress(Unavailable):
                await self.refresh()
                before = time.time() - self.config.settings.teams.history_days * 86400
                while await self.shop.db.write(teams.prune_lines, before):
                    pass
            await asyncio.sleep(3600)

    async def refresh(self) -> None:
        self._keeping = frozenset(await self.shop.db.read(teams.accounts_keeping_history))

    @cached_property
    def _offer(self) -> Offer:
        return Offer([tool(read_only=True)(self.chat_history)])

    async def offer(self, scope: Scope) -> Offer:
        for link in self.shop.links.by_account.values():
            readable = link.account.id in self._keeping or sharing.has_directory(type(link.channel))
            if readable and link.account.workspace_id == scope.turn.requester.workspace_id:
                return self._offer
        return Offer()

    async def chat_history(self, context: Context, chat: str = "here", hours: float = 24) -> Result:
        """Read a team chat's recent messages. `chat` is here, #name or channel:id."""
        if not 0 < hours <= MOST_HOURS:
            raise ToolError(f"hours must be above 0 and at most {MOST_HOURS}")
        turn, since, db = context.scope.turn, time.time() - hours * 3600, self.shop.db
        here = await db.read(conversations.get, turn.requester.conversation_id)
        try:
            source = await sharing.may_share(
                self.shop, turn.requester, chat, getattr(turn, "destinations", None) or [here]
            )
            lines = await sharing.read(self.shop, source, since, MOST_LINES)
        except Refusal as refusal:
            raise ToolError(str(refusal)) from None
        count = f"only the newest {MOST_LINES}" if len(lines) == MOST_LINES else len(lines)
        zone = self._zone(context.scope)
        title = f"Messages in {source.name} in the last {hours:g} hours, with times in {zone}: {count}"
        return Result("\n".join([title, *_shown(lines, zone)]), untrusted=bool(lines))

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        """What was said in a thread before Hubbub heard it, once, as the thread's first turn begins."""
        turn, db = scope.turn, self.shop.db
        if not (turn.group and turn.can_ask) or scope.earlier or any("note" in row.body for row in scope.rows):
            return ()
        link = self.shop.links.by_account.get(turn.requester.account_id)
        if not (link and (directory := sharing.directory_of(self.shop, link.account))):
            return ()
        here = await db.read(conversations.get, turn.requester.conversation_id)
        root = await db.read(inbox.find, here.account.id, here.chat, here.topic)
        if not here.topic or (root and root.turn_id) or await db.read(teams.was_restarted, here.id):
            return ()
        try:
            async with asyncio.timeout(THREAD_SECONDS):
                lines = await directory.history(here.chat, here.topic, 0, MOST_LINES)
        except (ChannelError, *NETWORK_FAILURES) as error:
            log.warning("could not read the thread", reason=logs.reason(error))
            return [note_entry("The earlier messages of this thread could not be read.")]
        read = await db.read(teams.already_read, here, [line.id for line in lines])
        if not (missed := [line for line in lines if line.id not in read]):
            return ()
        zone = self._zone(scope)
        title = f"Earlier in this thread, with times in {zone}:"
        shown = _shown([missed[0], *missed[1:][-MOST_THREAD_LINES:]], zone)
        return [note_entry("\n".join([title, prompt.UNTRUSTED, *shown]), {UNTRUSTED: ["thread"]})]

    def _zone(self, scope: Scope) -> ZoneInfo:
        """The requester's, as for the times of their own messages."""
        return ZoneInfo(zone_of(scope.turn.choices, self.config.settings.timezone.key))


def _shown(lines: Sequence[Line], zone: ZoneInfo) -> list[str]:
    return [
        f"{datetime.fromtimestamp(line.sent_at, zone):%a %Y-%m-%d %H:%M} {prompt.quoted(line.author)}: "
        f"{prompt.quoted(line.text[:MOST_LINE_CHARACTERS])}"
        for line in lines
    ]
