"""Responses that take as long as a run does, and clients that do not stay for them."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

import orjson
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

PING_SECONDS = 15  # proxies close a connection that stays silent


async def while_connected[T](receive: Receive, work: Awaitable[T]) -> T:
    """Cancels the work and raises ClientDisconnect if the client goes away."""

    async def hung_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        patience.reschedule(0)

    try:
        async with asyncio.timeout(None) as patience:
            listening = asyncio.create_task(hung_up())
            try:
                return await work
            finally:
                listening.cancel()
    except TimeoutError:
        if patience.expired():
            raise ClientDisconnect from None
        raise


def frame(event: str, data: object, cursor: str = "") -> bytes:
    resuming = f"id: {cursor}\n" if cursor else ""
    return b"%bdata: %b\n\n" % (f"event: {event}\n{resuming}".encode(), orjson.dumps(data, BaseModel.model_dump))


class EventStream(StreamingResponse):
    """Server-sent events. FastAPI's and sse-starlette's have task groups and queues that add a tenth to a turn."""

    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def ping() -> None:
            while True:
                await asyncio.sleep(PING_SECONDS)
                await send({"type": "http.response.body", "body": b": ping\n\n", "more_body": True})

        self.headers["X-Accel-Buffering"] = "no"
        pinging = asyncio.create_task(ping())
        try:
            with suppress(ClientDisconnect):
                await while_connected(receive, self.stream_response(send))
        finally:
            pinging.cancel()
        if self.background:
            await self.background()
