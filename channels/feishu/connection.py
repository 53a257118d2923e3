"""One long connection, on which nothing is acknowledged before it is stored."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

import aiohttp
import orjson
from yarl import URL

from channels.contract import Inbox
from channels.errors import RetryLater
from channels.feishu import frames
from channels.feishu.api import CALL_SECONDS, Api
from channels.feishu.inbound import MALFORMED
from channels.feishu.intake import Intake
from channels.transport import network

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 20.0  # of silence before a WebSocket ping; the pong is due in half as long again


class Connection:
    # Not the SDK's client: it blocks, cannot be stopped, logs its address and cannot await a commit.

    def __init__(self, api: Api, intake: Intake, inbox: Inbox) -> None:
        self._api, self._intake, self._inbox = api, intake, inbox
        self._joiner = frames.Joiner()
        self._ping_seconds = 120

    async def hold(self) -> None:
        await self._intake.prepare()
        endpoint = await self._api.endpoint()
        self._follow(endpoint.get("ClientConfig") or {})
        url = URL(endpoint["URL"], encoded=True)
        async with await self._dial(url) as socket, asyncio.TaskGroup() as tasks:
            self._inbox.connected()
            chores = [
                tasks.create_task(self._ping(socket, int(url.query["service_id"]))),
                tasks.create_task(self._intake.catch_up()),
            ]
            async for received in socket:
                if received.type is aiohttp.WSMsgType.BINARY:
                    tasks.create_task(self._answer(socket, received.data))
            for chore in chores:
                chore.cancel()
        deaf = isinstance(socket.exception(), TimeoutError)
        raise RetryLater("Feishu stopped answering pings" if deaf else "the connection to Feishu was cut")

    async def _dial(self, url: URL) -> aiohttp.ClientWebSocketResponse:
        with network("Feishu"):
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    closing = aiohttp.ClientWSTimeout(ws_close=1)
                    return await self._api.http.ws_connect(url, heartbeat=HEARTBEAT_SECONDS, timeout=closing)
            except aiohttp.WSServerHandshakeError as error:
                why = error.headers.get("handshake-msg") if error.headers else None
                raise RetryLater(f"Feishu refused the socket: {why or error.status}") from None

    def _follow(self, config: dict[str, int]) -> None:
        self._ping_seconds = max(1, config.get("PingInterval") or self._ping_seconds)

    async def _ping(self, socket: aiohttp.ClientWebSocketResponse, service: int) -> None:
        with suppress(ConnectionError):
            while True:
                await socket.send_bytes(frames.ping(service))
                await asyncio.sleep(self._ping_seconds)

    async def _answer(self, socket: aiohttp.ClientWebSocketResponse, data: bytes) -> None:
        began = time.monotonic()
        try:
            frame = frames.Frame.FromString(data)
            finished = await self._read(frame)
        except (frames.DecodeError, *MALFORMED) as error:
            log.warning("Skipped a Feishu frame that could not be parsed (%s)", type(error).__name__)
            return
        if finished:
            with suppress(ConnectionError):  # Feishu will repeat it, and the repeat is dropped
                await socket.send_bytes(frames.acknowledgement(frame, time.monotonic() - began))

    async def _read(self, frame: Any) -> bool:
        """Whether the frame is due an acknowledgement."""
        if frame.method == frames.CONTROL:
            self._follow(orjson.loads(frame.payload or b"{}"))
            return False
        if (payload := self._joiner.payload(frame)) is None:
            return False
        try:
            await self._intake.take(orjson.loads(payload))
        except MALFORMED as error:  # a repeat would be no better
            log.warning("Skipped a Feishu event that could not be parsed (%s)", type(error).__name__)
        return True
