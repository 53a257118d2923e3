"""Connects each account to the queue and the courier, in the one process that holds it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import structlog

from channels.contract import Inbox, MenuItem
from channels.errors import BadCredentials, ChannelError
from channels.messages import Inbound
from channels.teams import Directory, Hosted
from commands.registry import COMMANDS
from commands.voice import LANGUAGES, Voice
from hub import logs
from hub.admission import Admission, Admitted
from hub.config.live import Config
from hub.direct import Direct, DirectAdmission
from hub.links import NETWORK_FAILURES, Link
from hub.teams.host import TeamHost
from hub.terminal import OWNER
from hub.turns.queue import Queue
from hub.turns.turn import Workshop
from storage import accounts, people
from storage.database import Unavailable
from storage.news import MISSED

log = structlog.get_logger()
FIRST_TEAM_SECONDS = 5
MENU_DELAY_SECONDS = 0.5  # the backlog goes first
LOOK_SECONDS = 1.0


class Switchboard:
    def __init__(
        self, shop: Workshop, queue: Queue, config: Config, understands: Callable[[str], bool], *, holds_chats: bool
    ) -> None:
        self._shop, self._queue, self._config, self._understands = shop, queue, config, understands
        self._db, self._links, self._spawn, self._holds_chats = shop.db, shop.links, shop.background.spawn, holds_chats
        self._directs: dict[int, tuple[Link, Direct]] = {}
        self._open_direct = shop.db.news.everywhere("direct", self._open_direct_here)
        shop.db.news.on(MISSED, self.resume)

    def run(self, link: Link) -> asyncio.Task[None]:
        return self._spawn(self._run(link), afresh=True)

    async def direct(self, workspace_id: int) -> Link:
        """A workspace's Direct channel, listening."""
        if workspace_id not in self._directs:
            self._open_direct(workspace_id, await self._db.read(accounts.workspace_name, workspace_id))
        link, channel = self._directs[workspace_id]
        await channel.listening.wait()
        return link

    async def resume(self) -> None:
        """Wake whatever is stored and unfinished."""
        if not self._links.local_only:
            for workspace_id in await self._db.read(accounts.direct_workspaces):
                await self.direct(workspace_id)
            await self._queue.resume()
        for link in [link for link in self._links.by_account.values() if link.held]:
            await self._resume(link)

    async def _resume(self, link: Link) -> None:
        if self._links.local_only or self._links.shared:
            await self._queue.resume(only_account=link.account.id)
        await self._shop.courier.resume(link.account.id)

    def _open_direct_here(self, workspace_id: int, name: str) -> None:
        if workspace_id not in self._directs:
            channel = Direct(name, self._config.home.files / "staged", self._shop.resources.http, self._db.news)
            self._directs[workspace_id] = (link := Link(accounts.DIRECT, channel)), channel
            self._links.all.append(link)
            self.run(link)

    async def _run(self, link: Link) -> None:
        await self._let_the_first_team_go_first(link)
        async with AsyncExitStack() as held:
            if link.channel.exclusive and self._links.shared:
                await self._wait_for_the_only_connection(link, held)
            await link.run(self._db, lambda link: self._attach(link, held))

    async def _let_the_first_team_go_first(self, link: Link) -> None:
        """A platform's first team joins the default workspace, and config.yaml, not a race, says which that is."""
        first = next(each for each in self._links.all if type(each.channel) is type(link.channel))
        with suppress(TimeoutError, Unavailable):
            if first is not link and link.name not in await self._db.read(accounts.workspaces_by_name):
                await asyncio.wait_for(first.settled.wait(), FIRST_TEAM_SECONDS)

    async def _wait_for_the_only_connection(self, link: Link, held: AsyncExitStack) -> None:
        """Asking the platform who we are would push the holder off, so meanwhile the database says it."""

        async def learn() -> None:
            while not link.settled.is_set():
                with suppress(Unavailable):
                    if account := await self._db.read(accounts.named, link.name):
                        link.account, self._links.by_account[account.id] = account, link
                        link.settled.set()
                await asyncio.sleep(LOOK_SECONDS)

        learning = self._spawn(learn())
        try:
            await self._take_seat(link, f"channel {link.name}", held)
        finally:
            learning.cancel()

    async def _take_seat(self, link: Link, name: str, held: AsyncExitStack) -> None:
        link.standing_by = True
        if not self._holds_chats and link in self._links.chats:
            await asyncio.Event().wait()
        await held.enter_async_context(self._links.seats.holding(name))
        link.standing_by, link.state, link.reason = False, "starting", ""

    async def _attach(self, link: Link, held: AsyncExitStack) -> Inbox:
        account = link.account
        if (twin := self._links.by_account.setdefault(account.id, link)) is not link:
            raise BadCredentials(f"this is the same bot as the channel {twin.name}")
        if account.platform == accounts.TERMINAL:
            await self._db.write(people.pair, account, OWNER, "Owner", "admin")
        link.settled.set()
        if isinstance(link.channel, Direct):  # every process takes its messages, and one its express rows
            self._spawn(self._hold_direct(link))
            return DirectAdmission(self._db, self._config, link, self._understands, self._stored, self.resume)
        if not link.held:
            await self._take_seat(link, f"account {account.id}", held)
            await held.enter_async_context(self._delivering(link))
        self._spawn(self._publish_menu(link))
        if isinstance(link.channel, Hosted):
            link.channel.attend(host := TeamHost(self._queue.desk, self._config, account))
            if isinstance(link.channel, Directory):
                self._spawn(host.call_the_roll(link.channel, lambda: link.held))
        return Admission(self._db, self._config, link, self._understands, self._stored, self.resume)

    async def _hold_direct(self, link: Link) -> None:
        async with self._links.seats.holding(f"account {link.account.id}"), self._delivering(link):
            await asyncio.Event().wait()

    @asynccontextmanager
    async def _delivering(self, link: Link) -> AsyncIterator[None]:
        link.held = True
        try:
            with suppress(Unavailable):
                await self._resume(link)
            yield
        finally:
            link.held = False
            if self._links.shared:
                await self._shop.courier.sends_ended(link.account.id)

    def _stored(self, link: Link, message: Inbound, admitted: Admitted) -> None:
        if not (row := admitted.row):
            return
        if not link.channel.capabilities.push:
            self._shop.courier.wake_chat(link.account.id, message.chat)
        if row.state == "waiting":
            log.info("received", trace=row.trace, channel=link.name, kind=row.kind)
            if row.kind == "message":
                self._shop.intake.prefetch(link, row, message)
            if admitted.express:
                self._queue.hurry(row.conversation_id, link.account.id)
            else:
                self._queue.wake(row.conversation_id)

    async def _publish_menu(self, link: Link) -> None:
        await asyncio.sleep(MENU_DELAY_SECONDS)
        listed = [command for _, command in sorted(COMMANDS.items()) if command.listed and not command.admin]
        menus = {
            language: [MenuItem(command.name, Voice(language).say(command.summary)) for command in listed]
            for language in (self._config.settings.language, *LANGUAGES)
        }
        try:
            await link.channel.publish_menu(menus)
        except (ChannelError, *NETWORK_FAILURES) as error:
            log.warning("the command menu was not set", channel=link.name, reason=logs.reason(error))
