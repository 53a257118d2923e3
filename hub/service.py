"""Puts the parts together, starts them, and stops them in order."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

import structlog
from filelock import FileLock, Timeout
from starlette.types import ASGIApp

from agent.graph import Agent
from agent.toolset import Resources
from hub import listening, logs, web
from hub.config.live import Config
from hub.delivery.courier import Courier
from hub.delivery.previews import Previews
from hub.home import Home, StartError
from hub.hub_toolset import HubToolset
from hub.keeping import retention
from hub.links import Link, Links
from hub.network import open_session
from hub.roster import Roster
from hub.switchboard import Switchboard
from hub.tasks import Background, back_off
from hub.teams.workspaces import Workspaces
from hub.terminal import Terminal
from hub.toolsets import toolsets_for
from hub.turns.intake import Intake
from hub.turns.queue import Queue
from hub.turns.turn import Workshop
from hub.watching import alerts
from storage import accounts, codes, inbox, logins, people
from storage.database import StorageError, Unavailable, open_database
from storage.files import Files
from storage.secrets import Vault

if TYPE_CHECKING:
    from hub.cluster.joining import Cluster

log = structlog.get_logger()
ADMIN_CODE_SECONDS = 24 * 3600
RECOVERY_SECONDS = 1.0


class Service:
    def __init__(
        self, home: Home, *, terminal_only: bool = False, only: str | None = None, port: int | None = None
    ) -> None:
        """With `terminal_only` it connects to no platform, and runs only the terminal's conversations."""
        self._home, self._terminal_only, self._only = home, terminal_only, only
        self.config = Config(home)
        self.server = self.config.settings.server.model_copy(update={"port": port} if port else {})
        self.links = Links()
        self.links.local_only = terminal_only
        self.admin_code = ""  # set while no chat has an admin
        self.first_link = ""  # the code of a sign-in link, while the owner has no password
        self.shut_out = False  # the rest of its cluster has taken over from it
        self._cluster: Cluster | None = None
        self._stopping = asyncio.Event()
        self._drain_seconds = 0.0

    @property
    def peers(self) -> int:
        return sum(each.connected for each in self._cluster.membership.peers) if self._cluster else 0

    def stop(self, drain_seconds: float) -> None:
        self._drain_seconds = drain_seconds
        self._stopping.set()

    async def run(self, started: Callable[[], object]) -> None:
        async with AsyncExitStack() as stack:
            await self._open(stack)
            spawn = self._background.spawn
            if not self._terminal_only:
                await self._workspaces.start()
            for toolset in self._agent.toolsets:
                spawn(toolset.run())
            await self._listen(
                stack, web.application(self._shop, self._queue, self.config, self._workspaces, self._faces)
            )
            await self._board.resume()
            spawn(self._recover())
            self._board.run(terminal := self.links.all[0])
            await terminal.settled.wait()  # which makes the owner
            if not self._terminal_only:
                await self.offer_admin_code()
                self.first_link = await self.db.write(logins.first_link)
                self.roster.start()
                spawn(self.roster.watch())
                spawn(self._do_the_chores())
            started()
            await self._stopping.wait()
            await self._drain()

    async def offer_admin_code(self) -> str:
        """The code that makes its sender the first admin, if that is still to be done."""
        if not self.links.chats or await self.db.read(people.has_chat_admin):
            self.admin_code = ""
        elif not await self.db.read(logins.is_live_code, self.admin_code):
            alone = not self.peers  # else the code that another has printed must still work
            self.admin_code = await self.db.write(codes.issue, codes.FIRST_ADMIN, ADMIN_CODE_SECONDS, replacing=alone)
        return self.admin_code

    async def _open(self, stack: AsyncExitStack) -> None:
        home, settings = self._home, self.config.settings
        shared = bool(settings.database.url) and not self._terminal_only
        if self._only and not shared:
            raise StartError(f"--only {self._only} needs other processes, and so database.url")
        home.make()
        try:
            stack.enter_context(home.sharing() if shared else FileLock(home.lock, blocking=False))
            self.db = await open_database(settings.database.url, home.database, shared=shared)
        except Timeout, BlockingIOError:
            raise StartError(f"another Hubbub is already using {home.root}") from None
        except (StorageError, OSError) as error:
            raise StartError(logs.reason(error)) from None
        stack.push_async_callback(self.db.close)

        http = await stack.enter_async_context(open_session())
        self.config.use(http)
        bind = home.listen if shared else stack.enter_context(home.listen()).dup
        self.links.all.append(Link(accounts.TERMINAL, Terminal(bind, http)))
        # Its sessions close after the work that uses them, even those that are opened later.
        sessions = await stack.enter_async_context(AsyncExitStack())
        self._assemble(Resources(home.root, self.db, http, lambda: self.config.settings, lambda: self.config.models))
        self._shop.files.prepare(await self.db.read(inbox.unread_ids))
        self.roster = Roster(self.config, self.links, sessions, self._board.run)
        if not self._terminal_only:
            await self.roster.open()
        if shared:
            from hub.cluster.joining import Cluster

            self._cluster = Cluster(self._shop, self._queue, self.config, runs_turns=self._only != "channels")
            await stack.enter_async_context(self._cluster.joined())
        stack.push_async_callback(self._background.close)
        stack.push_async_callback(self._shop.courier.lanes.close)
        stack.push_async_callback(self._queue.close)
        if self._cluster:
            stack.callback(self._cluster.drain)
            self._background.spawn(self._stop_once_shut_out(self._cluster))
            await self._cluster.start()

    def _assemble(self, resources: Resources) -> None:
        db, links, config, files = self.db, self.links, self.config, Files(self._home.files)
        self._background = background = Background()
        self._agent = agent = Agent(self._home.root, [kind(resources) for kind in toolsets_for(config.settings)])
        courier = Courier(db, links, files, vault := Vault(db, self._home.root))
        intake, preview = Intake(links, files, background, resources), partial(Previews, db, courier, background)
        self._shop = shop = Workshop(db, files, links, intake, courier, background, resources, preview)
        self._queue = queue = Queue(shop, config, agent)
        self._board = Switchboard(shop, queue, config, agent.understands, holds_chats=self._only != "turns")
        self._workspaces = queue.desk.workspaces = Workspaces(db, config, links, vault, self._board.run)
        for toolset in agent.toolsets:
            if isinstance(toolset, HubToolset):
                toolset.attach(shop, queue, config)

    def _faces(self) -> ASGIApp:
        from hub.api.app import build
        from hub.services.core import Hub

        toolsets = (*self._agent.toolsets,)
        return build(Hub(self, self._home, self.config, self._shop, self._queue, toolsets, self._board.direct))

    async def _listen(self, stack: AsyncExitStack, app: ASGIApp) -> None:
        listeners = []
        if self._cluster:
            self._background.spawn(self._serve_the_local_socket(app))
        else:
            listeners.append(stack.enter_context(self._home.listen(Home.API_SOCKET)))
        try:
            if not self._terminal_only:
                listeners.append(stack.enter_context(listening.bind(self.server)))
        except StartError as error:
            if not self.peers:
                raise
            log.warning("this process serves no HTTP until its port is free; see --port", reason=str(error))
            self._background.spawn(listening.serve_when_free(app, self.server))
        if listeners:
            await stack.enter_async_context(listening.serving(app, listeners))

    async def _serve_the_local_socket(self, app: ASGIApp) -> None:
        async with self.links.seats.holding(Home.API_SOCKET):
            with self._home.listen(Home.API_SOCKET) as listener:
                await listening.serve(app, listener)

    async def _do_the_chores(self) -> None:
        async with self.links.seats.holding("chores"):
            await asyncio.wait(
                [self._background.spawn(each.run(self._shop, self.config)) for each in (retention, alerts)]
            )

    async def _stop_once_shut_out(self, cluster: Cluster) -> None:
        await cluster.shut_out.wait()
        log.error("the other processes have taken over, because this one was silent; starting again")
        self.shut_out = not self._stopping.is_set()
        self.stop(0)

    async def _drain(self) -> None:
        """Let running turns finish and be delivered. New messages are still stored, for the next start."""
        self._queue.draining, courier = True, self._shop.courier
        if self._cluster:
            self._cluster.drain()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._drain_seconds):
                await self._queue.turns.settled()
                await self._queue.express.settled()
                courier.draining.set()
                await courier.lanes.settled()

    async def _recover(self) -> None:
        """A commit whose answer was lost may have landed, with nobody woken for what it stored."""
        while await self.db.failing.wait():
            failures = 0
            while self.db.failing.is_set():
                await asyncio.sleep(min(RECOVERY_SECONDS, back_off(failures := failures + 1)))
                with suppress(Unavailable):
                    await self.db.write(accounts.try_writing)
                    self.db.failing.clear()
                    await self._board.resume()
