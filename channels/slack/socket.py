"""An app's one socket. Slack sends every team's envelopes down it, so the teams' accounts share it."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import aiohttp

from channels.errors import RetryLater
from channels.slack.api import Api, Json
from channels.transport import open_socket, why_lost

log = logging.getLogger(__name__)

PING_SECONDS = 20.0  # of silence before a ping; the pong is due in half as long again


class Frame(NamedTuple):
    wire: aiohttp.ClientWebSocketResponse  # where to acknowledge it
    content: Json


Frames = asyncio.Queue[Frame | Exception]
_open: dict[tuple[str, str], Socket] = {}  # by server and app token


@contextmanager
def frames_for(api: Api, team: str) -> Iterator[Frames]:
    """One team's frames, from `hello` to the failure that ends the socket. The last team to leave closes it."""
    key = (api.settings.api_base, api.settings.app_token.get_secret_value())
    socket = _open.get(key) or Socket(api, key)
    frames = socket.teams[team] = Frames()
    if socket.hello:
        frames.put_nowait(socket.hello)
    try:
        yield frames
    finally:
        if socket.teams.get(team) is frames:
            del socket.teams[team]
        if not socket.teams:
            socket.retire()
            socket.task.cancel()


class Socket:
    # Not the SDK's socket client: it reconnects for ever, hides a dead link and opens a session of its own.

    def __init__(self, api: Api, key: tuple[str, str]) -> None:
        self._api, self._key = api, key
        self.teams: dict[str, Frames] = {}
        self.hello: Frame | None = None
        self.app: tuple[str, str] | None = None  # its server and id
        self.task = asyncio.create_task(self._run())
        _open[key] = self

    def retire(self) -> None:
        """Whoever comes next opens a new one."""
        if _open.get(self._key) is self:
            del _open[self._key]

    async def _run(self) -> None:
        try:
            await self._hold()
        except Exception as error:  # noqa: BLE001 - raised again by each team
            self.retire()
            self._tell_all(error)

    async def _hold(self) -> None:
        url = await self._api.socket_url()
        async with await open_socket(self._api.http, "Slack", url, heartbeat=PING_SECONDS) as wire:
            async for message in wire:
                if message.type is aiohttp.WSMsgType.TEXT:
                    self._route(wire, message)
        raise RetryLater(why_lost("Slack", wire))

    def _route(self, wire: aiohttp.ClientWebSocketResponse, message: aiohttp.WSMessage) -> None:
        try:
            content = message.json()
        except ValueError, RecursionError:
            content = None
        match content:
            case {"envelope_id": _}:
                # Left unacknowledged if its team is not listening, so that Slack sends it again.
                if frames := self._frames_of(_team_of(content)):
                    frames.put_nowait(Frame(wire, content))
            case {"type": "hello"}:
                if content.get("num_connections", 1) > 1:
                    log.warning("This Slack app has another open socket, which takes a share of its messages")
                self.app = (self._key[0], content.get("connection_info", {}).get("app_id", ""))
                self.hello = Frame(wire, content)
                self._tell_all(self.hello)
            case {"type": "disconnect", "reason": "link_disabled" | "too_many_websockets" as reason}:
                raise RetryLater(f"Slack closed the socket: {reason}")
            case {"type": "disconnect"}:
                self.retire()
                self._tell_all(Frame(wire, content))
            case _:
                log.warning("Skipped a Slack frame that could not be parsed")

    def _frames_of(self, team: str) -> Frames | None:
        """With two app tokens, one app has two sockets, and Slack picks either."""
        if not team:  # it cannot be read, and any team will acknowledge that
            return next(iter(self.teams.values()), None)
        sockets = (self, *(other for other in _open.values() if other.app == self.app))
        return next((socket.teams[team] for socket in sockets if team in socket.teams), None)

    def _tell_all(self, item: Frame | Exception) -> None:
        for frames in self.teams.values():
            frames.put_nowait(item)


def _team_of(envelope: Json) -> str:
    """The team that installed the app, which in a shared channel need not be the sender's."""
    match envelope.get("payload"):
        case {"authorizations": [{"team_id": str(team)}, *_]} | {"team_id": str(team)} | {"team": {"id": str(team)}}:
            return team
    return ""
