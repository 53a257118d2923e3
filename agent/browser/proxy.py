"""The only way out for a session's pages: a proxy on loopback that puts each connection to the address guard."""

import asyncio
import base64
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

from cachetools import LRUCache
from python_socks import ProxyError
from python_socks.async_.asyncio import Proxy
from yarl import URL

from agent import network
from agent.web.guard import WebError, checked_addresses
from agent.web.settings import WebSettings

CONNECT_SECONDS = 10
LONGEST_HEAD = 1 << 20
MOST_CONNECTIONS = 128  # or a page could use up Hubbub's file descriptors
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class GuardedProxy:
    url: str

    def __init__(self, settings: Callable[[], WebSettings]) -> None:
        self._settings, self._proxy_for = settings, network.routes()
        self._tasks: set[asyncio.Task[None]] = set()
        self._failures = LRUCache[tuple[str | None, int | None], str](MOST_CONNECTIONS)

    def failure(self, address: str) -> str:
        """Why the latest connection to its host and port was not made, if it was not."""
        url = URL(address, encoded=True)
        return self._failures.get((url.raw_host, url.port), "")

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0, limit=LONGEST_HEAD)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield
        finally:
            server.close()
            for task in self._tasks:
                task.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._tasks) >= MOST_CONNECTIONS:
            writer.close()
            return
        self._tasks.add(task := asyncio.create_task(self._relay(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            request, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            method, target, version = request.split(" ")
            url = URL(f"https://{target}" if (tunnel := method == "CONNECT") else target, encoded=True)
            headers = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
            headers += [] if tunnel else ["Connection: close"]  # a second request on it would go unchecked
            proxy = self._proxy_for(url)
            try:
                far_reader, far_writer = await self._connect(url, proxy)
            except (WebError, OSError, ProxyError) as error:
                reason = str(error) if isinstance(error, WebError) else "The host or the proxy did not answer"
                self._failures[url.raw_host, url.port] = reason
                return
            self._failures.pop((url.raw_host, url.port), None)
            if proxy and proxy.scheme.startswith("http"):
                login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
                far_writer.write(_head(request, *headers, *[f"Proxy-Authorization: Basic {login}"] * bool(proxy.user)))
            elif tunnel:
                writer.write(_head("HTTP/1.1 200 OK"))
            else:
                far_writer.write(_head(f"{method} {url.raw_path_qs} {version}", *headers))
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

    async def _connect(self, url: URL, proxy: URL | None) -> Streams:
        addresses = await checked_addresses(url, self._settings(), proxied=bool(proxy))
        if proxy:
            return await asyncio.wait_for(_through(proxy, url), CONNECT_SECONDS)
        for address in addresses:  # the very ones that were checked, so that a second DNS answer cannot differ
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(str(address), url.port), CONNECT_SECONDS)
        raise ConnectionError


async def _through(proxy: URL, url: URL) -> Streams:
    if proxy.scheme.startswith("http"):
        secure: ssl.SSLContext | bool = proxy.scheme == "https" and network.trust()
        return await asyncio.open_connection(proxy.host, proxy.port, ssl=secure or None)
    socks = Proxy.from_url(str(proxy.with_scheme("socks4" if "4" in proxy.scheme else "socks5")), rdns=True)
    return await asyncio.open_connection(sock=await socks.connect(url.raw_host or "", url.port or 0))


def _head(*lines: str) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while (data := await reader.read(1 << 16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
