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
from channels.feishu.api import Api, Json
from channels.feishu.intake import Intake
from channels.transport import MALFORMED, open_socket, why_lost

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
        socket = await open_socket(self._api.http, "Feishu", url, heartbeat=HEARTBEAT_SECONDS)
        async with socket, asyncio.TaskGroup() as tasks:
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
        raise RetryLater(why_lost("Feishu", socket))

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
            answer = await self._read(frame)
        except (frames.DecodeError, *MALFORMED) as error:
            log.warning("Skipped a Feishu frame that could not be parsed (%s)", type(error).__name__)
            return
        if answer is not None:
            with suppress(ConnectionError):  # Feishu will repeat it, and the repeat is dropped
                await socket.send_bytes(frames.acknowledgement(frame, answer, time.monotonic() - began))

    async def _read(self, frame: Any) -> Json | None:
        """What to put in the frame's acknowledgement, or None if it is due none."""
        if frame.method == frames.CONTROL:
            self._follow(orjson.loads(frame.payload or b"{}"))
            return None
        if (payload := self._joiner.payload(frame)) is None:
            return None
        try:
            return await self._intake.take(orjson.loads(payload))
        except MALFORMED as error:  # a repeat would be no better
            log.warning("Skipped a Feishu event that could not be parsed (%s)", type(error).__name__)
            return {}
