"""The SDK's Gateway socket, without its Client, which opens a session of its own and reconnects for ever."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import aiohttp
from discord import ConnectionClosed, Intents
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from yarl import URL

from channels.discord.api import BAD_TOKEN, Api, Json
from channels.errors import BadCredentials, RetryLater
from channels.transport import MALFORMED, network, open_socket

log = logging.getLogger(__name__)

SILENCE_SECONDS = 55.0  # Discord answers a heartbeat about every 41 seconds
SPARE_LOGINS = 10  # Discord resets the token of a bot that uses up a day's logins
KEEP_SESSION = 4000  # closing with 1000 would end it
SESSION_OVER = (4007, 4009)

Handlers = Mapping[str, Callable[[Json], None]]


class Bookmark(NamedTuple):
    """Where to resume a session."""

    url: URL
    session: str
    sequence: int | None


class Socket(DiscordWebSocket):
    """Hands raw events to `handlers`, so that none of the SDK's caches fill."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse, url: URL, token: str, handlers: Handlers) -> None:
        super().__init__(socket, loop=asyncio.get_running_loop())
        # The SDK falls back on DEFAULT_GATEWAY, which is Discord's own host whatever api_base says.
        self.gateway = self.DEFAULT_GATEWAY = url
        self.token, self._discord_parsers = token, dict(handlers)
        self._max_heartbeat_timeout = SILENCE_SECONDS
        self.shard_id = self.shard_count = None
        self._initial_identify = True
        self.call_hooks = lambda *_, **__: asyncio.sleep(0)

    @property
    def bookmark(self) -> Bookmark | None:
        if self.session_id and self.socket.close_code not in SESSION_OVER:
            return Bookmark(self.gateway, self.session_id, self.sequence)
        return None

    async def run(self, intents: Intents, bookmark: Bookmark | None) -> None:
        """Returns when Discord asks for a new connection."""
        state: Any = SimpleNamespace(_activity=None, _status=None, _intents=intents)
        self._connection = state
        if bookmark:
            _, self.session_id, self.sequence = bookmark
        try:
            with network("Discord"):
                await self.poll_event()  # Hello
                await (self.resume() if bookmark else self.identify())
                while True:
                    await self.poll_event()
        except ReconnectWebSocket as ending:
            if ending.__suppress_context__:  # how the SDK raises it for a lost socket, and not for a request
                raise RetryLater("the connection to Discord was cut or went silent") from None
        except ConnectionClosed as closed:
            if closed.code == 4004:
                raise BadCredentials(BAD_TOKEN) from None
            if closed.code >= 4010:
                advice = "check Message Content Intent in the developer portal"
                raise BadCredentials(f"Discord refuses the session with code {closed.code}: {advice}") from None
            raise RetryLater(f"Discord closed the connection with code {closed.code}") from None

    async def received_message(self, frame: Any, /) -> None:
        try:
            await super().received_message(frame)
        except MALFORMED as error:
            log.warning("Skipped a Discord frame that could not be parsed (%s)", type(error).__name__)


@asynccontextmanager
async def connect(api: Api, bookmark: Bookmark | None, handlers: Handlers) -> AsyncIterator[Socket]:
    url = bookmark.url if bookmark else await _ask_for_gateway(api)
    address = url.with_query(v=10, encoding="json")
    # No limit on a frame's size: a large server is announced in one.
    raw = await open_socket(api.http, "Discord", address, max_msg_size=0, autoclose=False)
    socket = Socket(raw, url, api.token, handlers)
    try:
        yield socket
    finally:
        await socket.close(KEEP_SESSION)


async def _ask_for_gateway(api: Api) -> URL:
    gateway = await api.call("GET", "/gateway/bot")
    logins = gateway["session_start_limit"]
    if logins["remaining"] <= SPARE_LOGINS:
        raise RetryLater("this bot has nearly used up its logins for the day", logins["reset_after"] / 1000)
    return URL(gateway["url"])
