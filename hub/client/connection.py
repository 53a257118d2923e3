"""HTTP to a service, local or remote, that outlasts its restart. Every failure is a HubbubError."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import aiohttp
from pydantic import TypeAdapter
from yarl import URL

from hub.api.types.chat import Run
from hub.client.embedded import local_service
from hub.home import Home, StartError

type Reader[T] = Callable[[aiohttp.ClientResponse], AsyncIterator[T]]
LOST = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError)
PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)
CONNECT_SECONDS = 10
STEADY_SECONDS = 20  # a connection that lasted this long was not a failed attempt
LONGEST_EVENT = 32 << 20
adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class HubbubError(Exception):
    """It has the HTTP `status` if the service refused the request, and the `run` if that is what failed."""

    def __init__(self, message: str, status: int | None = None, run: Run | None = None) -> None:
        super().__init__(message)
        self.status, self.run = status, run


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (StartError, OSError, ValueError, aiohttp.ClientError) as error:
        raise HubbubError(str(error) or type(error).__name__) from error


async def _refusal(response: aiohttp.ClientResponse) -> Exception:
    if response.content_type != "application/json":
        if response.status in (502, 503, 504):  # the service is stopping, or a proxy cannot reach it
            return aiohttp.ServerDisconnectedError(f"HTTP {response.status}")
        return HubbubError(f"{response.url.path}: HTTP {response.status} {response.reason}", response.status)
    body = await response.json()
    return HubbubError(str(body.get("detail", body) if isinstance(body, dict) else body), response.status)


class Connection:
    def __init__(self, home: str | Path | None, url: str | None, token: str | None) -> None:
        if bool(url) != bool(token) or (url and home):
            raise HubbubError("give either `home`, or both `url` and `token`")
        if url and not url.startswith(("http://", "https://")):
            raise HubbubError("`url` must start with http:// or https://")
        self._home, self._token, self._remote = Home(Path(home) if home else None), token, bool(url)
        self._root = f"{(url or 'http://localhost').rstrip('/')}/api/v1"
        self._http: aiohttp.ClientSession | None = None
        self._held, self._finding = AsyncExitStack(), asyncio.Lock()
        self._reached = self._closed = False

    async def open(self, failed: aiohttp.ClientSession | None = None) -> aiohttp.ClientSession:
        """The local service may have belonged to a program that has ended, so it is looked for after each failure."""
        async with self._finding:
            if self._closed:
                raise HubbubError("the client is closed")
            if not self._http or (self._http is failed and not self._remote):
                self._http = await self._held.enter_async_context(await self._session())
            return self._http

    async def _session(self) -> aiohttp.ClientSession:
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)
        options: dict[str, Any] = {"timeout": timeout, "read_bufsize": LONGEST_EVENT // 2}
        if self._remote:
            options |= {"headers": {"Authorization": f"Bearer {self._token}"}, "trust_env": True}
            return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), **options)
        service = ExitStack()
        self._held.push_async_callback(asyncio.to_thread, service.close)
        with explained():
            finding = asyncio.ensure_future(
                asyncio.to_thread(service.enter_context, local_service(self._home, Home.API_SOCKET))
            )
            self._held.push_async_callback(asyncio.wait, [finding])  # a start that was cancelled still ends
            path = await asyncio.shield(finding)
        return aiohttp.ClientSession(connector=aiohttp.UnixConnector(path, limit=0), **options)

    async def close(self) -> None:
        async with self._finding:
            self._closed = True
            await self._held.aclose()

    async def exchange[T](
        self, read: Reader[T], method: str, path: str, *, repeatable: bool = False, **given: Any
    ) -> AsyncGenerator[T]:
        """What `read` makes of the response. A request that may have arrived is repeated only if that is harmless."""
        with explained():
            address, http, failures = URL(self._root + path, encoded=True), await self.open(), 0
            while True:
                began = time.monotonic()
                try:
                    async with http.request(method, address, allow_redirects=False, **given) as response:
                        self._reached = True
                        if response.status >= 300:
                            raise await _refusal(response)
                        async for each in read(response):
                            yield each
                    return
                except LOST as error:
                    failures = 0 if time.monotonic() - began > STEADY_SECONDS else failures
                    if failures == len(PAUSES) or (self._remote and not self._reached):
                        raise HubbubError(f"the service does not answer: {error}") from error
                    if not (repeatable or method == "GET" or isinstance(error, aiohttp.ClientConnectorError)):
                        raise HubbubError(f"the connection was lost, so this may not be done: {error}") from error
                await asyncio.sleep(PAUSES[failures])
                http, failures = await self.open(failed=http), failures + 1

    async def call[T](self, kind: type[T], method: str, path: str, **given: Any) -> T:
        async def read(response: aiohttp.ClientResponse) -> AsyncIterator[T]:
            yield adapter(kind).validate_json(await response.read() or "null")

        [found] = [each async for each in self.exchange(read, method, path, **given)]
        return found
