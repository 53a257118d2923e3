"""Keeps the running channels the same as those in config.yaml."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import structlog

from channels.settings import ChannelSettings
from hub.config.live import LIVE_KEYS, Config
from hub.config.schema import adapter
from hub.home import StartError
from hub.links import Link, Links
from hub.network import open_session
from hub.tasks import cancel

log = structlog.get_logger()
LOOK_SECONDS = 2.0  # for edits by hand


def _connection(settings: ChannelSettings) -> dict[str, object]:
    return dict(settings) | dict.fromkeys(LIVE_KEYS)


class Roster:
    def __init__(
        self, config: Config, links: Links, stack: AsyncExitStack, run: Callable[[Link], asyncio.Task[None]]
    ) -> None:
        self._config, self._links, self._stack, self._run = config, links, stack, run
        self._held: dict[str, Link] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        # Open to the end, as a turn in progress or a team that is modelled on the channel may still use one.
        self._sessions: dict[object, aiohttp.ClientSession] = {}
        self._changing = asyncio.Lock()
        self._started = False

    async def open(self) -> None:
        for name, settings in self._config.settings.channels.items():
            await self._add(name, settings)

    def start(self) -> None:
        self._started = True
        self._tasks = {name: self._run(link) for name, link in self._held.items()}

    async def watch(self) -> None:
        seen = None
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if seen is not (seen := self._config.settings):
                async with self._changing:
                    await self._follow()

    @asynccontextmanager
    async def changing(self, name: str) -> AsyncIterator[None]:
        """For checking and saving a channel's settings, which are in force when this ends."""
        async with self._changing:
            # Where a platform allows one connection, the check and the channel would push each other off it.
            if (link := self._held.get(name)) and (link.channel.exclusive or link.state == "failed"):
                await self._remove(name)
            try:
                yield
            finally:
                if self._started:
                    await self._follow()

    async def _follow(self) -> None:
        wanted = self._config.settings.channels
        for name, link in list(self._held.items()):
            if name not in wanted or _connection(wanted[name]) != _connection(link.channel.settings):
                await self._remove(name)
        for name in [name for name in wanted if name not in self._held]:
            try:
                self._tasks[name] = self._run(await self._add(name, wanted[name]))
            except StartError as error:
                log.error("a channel stays off", channel=name, reason=str(error))

    async def _add(self, name: str, settings: ChannelSettings) -> Link:
        if (key := (name, settings.proxy, settings.ca_file)) not in self._sessions:
            self._sessions[key] = await self._stack.enter_async_context(open_session(settings.proxy, settings.ca_file))
        self._held[name] = link = Link(name, adapter(settings.platform)(settings, self._sessions[key]))
        self._links.all.append(link)
        return link

    async def _remove(self, name: str) -> None:
        await cancel([self._tasks.pop(name)])
        self._links.all.remove(link := self._held.pop(name))
        self._links.by_account = {key: each for key, each in self._links.by_account.items() if each is not link}
        log.info("channel is stopped", channel=name)
