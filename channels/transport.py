"""HTTP and WebSockets as every adapter uses them, and what their failures mean for a send."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import aiohttp
import orjson
from yarl import URL

from channels.errors import ChannelError, Rejected, RetryLater, TooLarge, UnknownOutcome

CONNECT_SECONDS = 10
HANDSHAKE_SECONDS = 15.0
CLOSE_SECONDS = 1.0
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)  # reading odd JSON


@contextmanager
def network(peer: str) -> Iterator[None]:
    """Tell a request that never left from one that got no answer.

    aiohttp's errors can quote the URL, which may hold a token, so only their kind is passed on.
    """
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise RetryLater(f"cannot reach {peer}: {cause}") from None
    except aiohttp.WSServerHandshakeError as error:
        why = (error.headers and error.headers.get("handshake-msg")) or f"HTTP {error.status}"
        raise RetryLater(f"{peer} refused the socket: {why}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise UnknownOutcome(f"no answer from {peer}: {type(error).__name__}") from None


def http_failure(peer: str, status: int, retry_after: str = "") -> ChannelError:
    """For an answer that says no more than its status. A gateway that gives up may have passed the request on."""
    reason = f"{peer} answered HTTP {status}"
    if status in (408, 429, 503):
        return RetryLater(reason, int(retry_after) if retry_after.isdecimal() else 0)
    return (UnknownOutcome if status >= 500 else TooLarge if status == 413 else Rejected)(reason)


def check(peer: str, response: aiohttp.ClientResponse) -> None:
    if response.status >= 300:
        raise http_failure(peer, response.status, response.headers.get("Retry-After", ""))


@asynccontextmanager
async def exchange(
    http: aiohttp.ClientSession, peer: str, method: str, url: str, body: object, seconds: float, **options: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """One call to a platform's API. It follows no redirect, which could take the credentials elsewhere."""
    if isinstance(body, dict | list):
        body = aiohttp.BytesPayload(orjson.dumps(body), content_type="application/json; charset=utf-8")
    timeout = aiohttp.ClientTimeout(total=seconds, connect=CONNECT_SECONDS)
    with network(peer):
        async with http.request(method, url, data=body, timeout=timeout, allow_redirects=False, **options) as response:
            yield response


async def fetch(http: aiohttp.ClientSession, peer: str, url: str | URL, **options: Any) -> AsyncIterator[bytes]:
    with network(peer):
        async with http.get(url, **options) as response:
            check(peer, response)
            async for chunk in response.content.iter_any():
                yield chunk


async def open_socket(
    http: aiohttp.ClientSession, peer: str, url: str | URL, close_seconds: float = CLOSE_SECONDS, **options: Any
) -> aiohttp.ClientWebSocketResponse:
    closing = aiohttp.ClientWSTimeout(ws_close=close_seconds)
    with network(peer):
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            socket: aiohttp.ClientWebSocketResponse = await http.ws_connect(url, timeout=closing, **options)
    return socket


def why_lost(peer: str, socket: aiohttp.ClientWebSocketResponse) -> str:
    deaf = isinstance(socket.exception(), TimeoutError)
    return f"{peer} stopped answering pings" if deaf else f"the connection to {peer} was cut"


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Raises the first ChannelError itself, rather than a group that holds it."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except ExceptionGroup as group:
        ours, others = group.split(ChannelError)
        if others or not ours:
            raise
        raise ours.exceptions[0] from None
