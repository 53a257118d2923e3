"""One Stream connection, on which nothing is acknowledged before it is stored."""

import asyncio
import logging
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import dingtalk_stream as sdk  # type: ignore[import-untyped]
import orjson

from channels.contract import Inbox
from channels.dingtalk.api import Api
from channels.dingtalk.inbound import to_inbound
from channels.dingtalk.routes import Routes
from channels.errors import RetryLater
from channels.transport import MALFORMED, open_socket, why_lost

log = logging.getLogger(__name__)
_unheard = logging.Logger("dingtalk_stream", logging.CRITICAL)  # the SDK logs whole frames, and warns of every ping

HEARTBEAT_SECONDS = 10.0  # short, because what is sent to a dead socket is lost


class _Store(sdk.CallbackHandler):  # type: ignore[misc]
    def __init__(self, inbox: Inbox, routes: Routes) -> None:
        self._inbox, self._routes = inbox, routes

    async def process(self, callback: sdk.CallbackMessage) -> tuple[int, None]:
        await self._inbox.accept(to_inbound(callback.data, self._routes))
        return sdk.AckMessage.STATUS_OK, None


async def listen(api: Api, routes: Routes, inbox: Inbox) -> None:
    # The SDK routes and acknowledges. Its own socket loop blocks, swallows cancellation and waits 10 s to redial.
    router = sdk.DingTalkStreamClient(credential=None, logger=_unheard)
    router.register_callback_handler(sdk.ChatbotMessage.TOPIC, _Store(inbox, routes))
    url = await api.socket_url(sdk.ChatbotMessage.TOPIC)
    socket = await open_socket(api.http, "DingTalk", url, close_seconds=0.2, heartbeat=HEARTBEAT_SECONDS)
    router.websocket = SimpleNamespace(send=socket.send_str)
    retired = asyncio.Event()

    async def route(frame: str) -> None:
        try:
            with suppress(ConnectionError):  # only the acknowledgement is lost
                if await router.route_message(orjson.loads(frame)) == router.TAG_DISCONNECT:
                    retired.set()
                    await socket.close()
        except MALFORMED as error:
            log.warning("Skipped a DingTalk frame that could not be parsed (%s)", type(error).__name__)

    # A task for each frame keeps the socket read while the database is slow: DingTalk may never repeat one.
    async with socket, asyncio.TaskGroup() as tasks:
        inbox.connected()
        async for received in socket:
            if received.type is aiohttp.WSMsgType.TEXT:
                tasks.create_task(route(received.data))
    if not retired.is_set():
        raise RetryLater(why_lost("DingTalk", socket))
