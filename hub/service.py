"""Puts the parts together, starts them, and stops them in order."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import structlog
from filelock import FileLock, Timeout
from starlette.types import ASGIApp

from agent.graph import Agent
from agent.toolset import Resources
from channels.contract import Inbox, MenuItem
from channels.errors import BadCredentials, ChannelError
from channels.messages import Inbound
from channels.teams import Directory, Hosted
from commands.registry import COMMANDS
from commands.voice import LANGUAGES, Voice
from hub import listening, logs, web
from hub.admission import Admission, Admitted
from hub.config.live import Config
from hub.delivery.courier import Courier
from hub.direct import Direct, DirectAdmission
from hub.home import Home, StartError
from hub.hub_toolset import HubToolset
from hub.keeping import retention
from hub.links import NETWORK_FAILURES, Link, Links
from hub.network import open_session
from hub.roster import Roster
from hub.tasks import Background, back_off
from hub.teams.host import TeamHost
from hub.teams.workspaces import Workspaces
from hub.terminal import OWNER, Terminal
from hub.toolsets import toolsets_for
from hub.turns.intake import Intake
from hub.turns.queue import Queue
from hub.turns.turn import Workshop
from hub.watching import alerts
from storage import accounts, codes, inbox, logins, people
from storage.database import StorageError, Unavailable, open_database
from storage.files import Files
from storage.secrets import Vault

log = structlog.get_logger()
ADMIN_CODE_SECONDS = 24 * 3600
FIRST_TEAM_SECONDS = 5
MENU_DELAY_SECONDS = 0.5  # the backlog goes first


class Service:
    def __init__(self, home: Home, *, terminal_only: bool = False) -> None:
        """With `terminal_only` it connects to no platform, and runs only the terminal's conversations."""
        self._home, self._terminal_only = home, terminal_only
        self.config = Config(home)
        self.links = Links()
        self.links.local_only = terminal_only
        self.admin_code = ""  # set while no chat has an admin
        self.first_link = ""  # the code of a sign-in link, while the owner has no password
        self._directs: dict[int, tuple[Link, asyncio.Event]] = {}
        self._stopping = asyncio.Event()
        self._drain_seconds = 0.0

    def stop(self, drain_seconds: float) -> None:
        self._drain_seconds = drain_seconds
        self._stopping.set()

    async def run(self, started: Callable[[], object]) -> None:
        async with AsyncExitStack() as stack:
            await self._open(stack)
            if not self._terminal_only:
                await self._workspaces.start()
            for toolset in self._agent.toolsets:
                self._background.spawn(toolset.run())
            listeners = [stack.enter_context(self._home.listen(Home.API_SOCKET))]
            if not self._terminal_only:
                listeners.append(stack.enter_context(listening.bind(self.config.settings.server)))
            app = web.application(self._shop, self._queue, self.config, self._workspaces, self._faces)
            await stack.enter_async_context(listening.serving(app, listeners))
            if not self._terminal_only:
                for workspace_id in await self.db.read(accounts.direct_workspaces):
                    await self._direct(workspace_id)
                await self.offer_admin_code()
                await self._queue.resume()
                self._background.spawn(retention.run(self._shop, self.config))
                self._background.spawn(alerts.run(self._shop, self.config))
            self._background.spawn(self._recover())
            self._run(terminal := self.links.all[0])
            await terminal.settled.wait()  # which makes the owner
            if not self._terminal_only:
                self.first_link = await self.db.write(logins.first_link)
                self.roster.start()
                self._background.spawn(self.roster.watch())
            started()
            await self._stopping.wait()
            await self._drain()

    async def offer_admin_code(self) -> str:
        """The code that makes its sender the first admin, if that is still to be done."""
        if not self.links.chats or await self.db.read(people.has_chat_admin):
            self.admin_code = ""
        elif not await self.db.read(logins.is_live_code, self.admin_code):
            self.admin_code = await self.db.write(codes.issue, codes.FIRST_ADMIN, ADMIN_CODE_SECONDS)
        return self.admin_code

    async def _open(self, stack: AsyncExitStack) -> None:
        home, settings = self._home, self.config.settings
        home.make()
        try:
            stack.enter_context(FileLock(home.lock, blocking=False))
            self.db = await open_database(settings.database.url, home.database)
        except Timeout:
            raise StartError(f"another Hubbub is already using {home.root}") from None
        except (StorageError, OSError) as error:
            raise StartError(logs.reason(error)) from None
        stack.push_async_callback(self.db.close)

        http = await stack.enter_async_context(open_session())
        self.config.use(http)
        self.links.all.append(Link(accounts.TERMINAL, Terminal(stack.enter_context(home.listen()), http)))
        # Its sessions close after the work that uses them, even those that are opened later.
        self.roster = Roster(self.config, self.links, await stack.enter_async_context(AsyncExitStack()), self._run)
        if not self._terminal_only:
            await self.roster.open()

        files = Files(home.files)
        files.prepare(await self.db.read(inbox.unread_ids))
        self._background = Background()
        resources = Resources(home.root, self.db, http, lambda: self.config.settings, lambda: self.config.models)
        self._agent = Agent(home.root, [kind(resources) for kind in toolsets_for(settings)])
        self._intake = Intake(self.links, files, self._background, resources)
        self._courier = Courier(self.db, self.links, files, vault := Vault(self.db, home.root))
        self._shop = shop = Workshop(
            self.db, files, self.links, self._intake, self._courier, self._background, resources
        )
        self._queue = Queue(shop, self.config, self._agent)
        self._workspaces = self._queue.desk.workspaces = Workspaces(self.db, self.config, self.links, vault, self._run)
        for toolset in self._agent.toolsets:
            if isinstance(toolset, HubToolset):
                toolset.attach(shop, self._queue, self.config)
        stack.push_async_callback(self._background.close)
        stack.push_async_callback(self._courier.lanes.close)
        stack.push_async_callback(self._queue.close)

    def _faces(self) -> ASGIApp:
        from hub.api.app import build
        from hub.services.core import Hub

        return build(
            Hub(self, self._home, self.config, self._shop, self._queue, (*self._agent.toolsets,), self._direct)
        )

    async def _direct(self, workspace_id: int) -> Link:
        if workspace_id not in self._directs:
            name = await self.db.read(accounts.workspace_name, workspace_id)
            channel = Direct(name, self._home.files / "staged", self._shop.resources.http)
            link = Link(accounts.DIRECT, channel)
            if self._directs.setdefault(workspace_id, (link, channel.listening))[0] is link:
                self._background.spawn(link.run(self.db, self._attach))
        link, ready = self._directs[workspace_id]
        await ready.wait()
        return link

    async def _drain(self) -> None:
        """Let running turns finish and be delivered. New messages are still stored, for the next start."""
        self._queue.draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self._drain_seconds):
                await self._queue.turns.settled()
                await self._queue.express.settled()
                self._courier.draining.set()
                await self._courier.lanes.settled()

    def _run(self, link: Link) -> asyncio.Task[None]:
        async def run() -> None:
            await self._let_the_first_team_go_first(link)
            await link.run(self.db, self._attach)

        return self._background.spawn(run())

    async def _let_the_first_team_go_first(self, link: Link) -> None:
        """A platform's first team joins the default workspace, and config.yaml, not a race, says which that is."""
        first = next(each for each in self.links.all if type(each.channel) is type(link.channel))
        with suppress(TimeoutError, Unavailable):
            if first is not link and link.name not in await self.db.read(accounts.workspaces_by_name):
                await asyncio.wait_for(first.settled.wait(), FIRST_TEAM_SECONDS)

    async def _attach(self, link: Link) -> Inbox:
        account = link.account
        if (twin := self.links.by_account.setdefault(account.id, link)) is not link:
            raise BadCredentials(f"this is the same bot as the channel {twin.name}")
        if account.platform == accounts.TERMINAL:
            await self.db.write(people.pair, account, OWNER, "Owner", "admin")
        if self._terminal_only:
            await self._queue.resume(only_account=account.id)
        await self._courier.resume(account.id)
        self._background.spawn(self._publish_menu(link))
        if isinstance(link.channel, Hosted):
            link.channel.attend(host := TeamHost(self._queue.desk, self.config, account))
            if isinstance(link.channel, Directory):
                self._background.spawn(host.call_the_roll(link.channel, lambda: link in self.links.all))
        kind = DirectAdmission if isinstance(link.channel, Direct) else Admission
        return kind(self.db, self.config, link, self._agent.understands, self._stored, self._resume)

    async def _resume(self) -> None:
        """Wake whatever is stored and unfinished."""
        for account_id in list(self.links.by_account):
            await self._courier.resume(account_id)
            if self._terminal_only:
                await self._queue.resume(only_account=account_id)
        if not self._terminal_only:
            await self._queue.resume()

    async def _recover(self) -> None:
        """A commit whose answer was lost may have landed, with nobody woken for what it stored."""
        while await self.db.failing.wait():
            failures = 0
            while self.db.failing.is_set():
                await asyncio.sleep(back_off(failures := failures + 1))
                with suppress(Unavailable):
                    await self.db.write(accounts.try_writing)
                    self.db.failing.clear()
                    await self._resume()

    def _stored(self, link: Link, message: Inbound, admitted: Admitted) -> None:
        if not (row := admitted.row):
            return
        if not link.channel.capabilities.push:
            self._courier.lanes.wake((link.account.id, message.chat))
        if row.state == "waiting":
            log.info("received", trace=row.trace, channel=link.name, kind=row.kind)
            if row.kind == "message":
                self._intake.prefetch(link, row, message)
            self._queue.wake(row.conversation_id, express=admitted.express)

    async def _publish_menu(self, link: Link) -> None:
        await asyncio.sleep(MENU_DELAY_SECONDS)
        listed = [command for command in COMMANDS.values() if command.listed and not command.admin]
        menus = {
            language: [MenuItem(command.name, Voice(language).say(command.summary)) for command in listed]
            for language in (self.config.settings.language, *LANGUAGES)
        }
        try:
            await link.channel.publish_menu(menus)
        except (ChannelError, *NETWORK_FAILURES) as error:
            log.warning("the command menu was not set", channel=link.name, reason=logs.reason(error))
