"""One subscribed socket, which carries messages both ways, and what each refusal on it means."""

import asyncio
import json
import logging
import secrets
from collections.abc import Callable
from typing import Any

import aiohttp
from yarl import URL

from channels.errors import BadCredentials, ChannelError, Rejected, RetryLater, UnknownOutcome, Unreachable
from channels.transport import network, open_socket

Json = dict[str, Any]

ANSWER_SECONDS = 20.0  # a socket that leaves any request unanswered for this long is taken for dead
EVICTED_SECONDS = 300.0  # coming back at once would evict the other program, which would do the same
QUOTA_SECONDS = 60.0
NOT_SUBSCRIBED = 846609

log = logging.getLogger(__name__)


class Expired(Rejected):
    """The message can no longer be replied to, or the stream is too old."""


class AlreadyFinished(Rejected):
    """The stream has had its last frame."""


class NoGroupPush(Rejected):
    """This group takes only replies."""


_REFUSALS: dict[int, type[Rejected]] = {
    846604: Expired,
    846605: Expired,
    846608: Expired,
    6000: AlreadyFinished,
    600039: NoGroupPush,
    93006: Unreachable,
}


def _classify(code: int, text: str) -> ChannelError:
    reason = f"WeCom answered {code}: {text}"
    if code == 853000:
        return BadCredentials("WeCom refuses bot_id or bot_secret: copy both from the bot's API mode page")
    if code in (846607, 45009):
        return RetryLater(reason, QUOTA_SECONDS)
    if code in (-1, 45033, NOT_SUBSCRIBED):
        return RetryLater(reason)
    return _REFUSALS.get(code, Rejected)(reason)


class Connection:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._awaited: dict[str, asyncio.Future[Json | None]] = {}
        self._early: list[Json] = []
        self._hear: Callable[[Json], None] = self._early.append
        self.lost: asyncio.Future[RetryLater] = asyncio.get_running_loop().create_future()
        self._reading = asyncio.create_task(self._read())

    @classmethod
    async def open(cls, http: aiohttp.ClientSession, url: str, bot_id: str, secret: str) -> Connection:
        """This evicts whoever held the bot's socket."""
        address = URL(url).with_path(URL(url).path, keep_query=True)  # a proxy may pass an empty path on as it is
        self = cls(await open_socket(http, "WeCom", address))
        try:
            await self.request("aibot_subscribe", {"bot_id": bot_id, "secret": secret})
        except BaseException:
            await self.close()
            raise
        return self

    def forward_to(self, hear: Callable[[Json], None]) -> None:
        """Pass on every callback, beginning with those that came since subscribing."""
        self._hear = hear
        while self._early:
            hear(self._early.pop(0))

    async def close(self) -> None:
        self._end("the connection to WeCom was closed")
        self._reading.cancel()
        await asyncio.wait([self._reading])
        await self._socket.close()

    async def request(self, command: str, body: Json | None = None, req_id: str = "") -> Json:
        """A reply goes under the `req_id` of the message that it answers."""
        req_id = req_id or f"{command}_{secrets.token_hex(12)}"
        while earlier := self._awaited.get(req_id):  # two answers with one req_id cannot be told apart
            await asyncio.wait([earlier])
        if self.lost.done():
            raise RetryLater(str(self.lost.result()))
        loop = asyncio.get_running_loop()
        self._awaited[req_id] = answered = loop.create_future()
        patience = loop.call_later(ANSWER_SECONDS, self._end, "WeCom stopped answering")
        answered.add_done_callback(lambda _: patience.cancel())
        frame = {"cmd": command, "headers": {"req_id": req_id}} | ({"body": body} if body else {})
        with network("WeCom"):
            await self._socket.send_str(json.dumps(frame, ensure_ascii=False))
        if (answer := await asyncio.shield(answered)) is None:
            raise UnknownOutcome(str(self.lost.result()))
        if answer["errcode"] == NOT_SUBSCRIBED:
            self._end("WeCom no longer counts this socket as subscribed")
        if answer["errcode"]:
            raise _classify(answer["errcode"], answer.get("errmsg", ""))
        return answer.get("body") or {}

    async def _read(self) -> None:
        try:
            async for message in self._socket:
                if message.type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                    self._dispatch(message)
        finally:
            self._end("the connection to WeCom was cut")

    def _dispatch(self, message: aiohttp.WSMessage) -> None:
        try:
            frame = message.json()
        except ValueError, RecursionError:
            frame = None
        match frame:
            case {"body": {"event": {"eventtype": "disconnected_event"}}}:
                self._end("another program has connected as this bot: give each a bot of its own", EVICTED_SECONDS)
            case {"cmd": "aibot_msg_callback" | "aibot_event_callback"}:
                self._hear(frame)
            case {"headers": {"req_id": str(req_id)}, "errcode": int()}:
                if answered := self._awaited.pop(req_id, None):
                    answered.set_result(frame)
            case _:
                log.warning("Skipped a WeCom frame that cannot be read")

    def _end(self, reason: str, pause: float = 0) -> None:
        if not self.lost.done():
            self.lost.set_result(RetryLater(reason, pause))
        while self._awaited:
            self._awaited.popitem()[1].set_result(None)
