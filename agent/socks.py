"""SOCKS proxies, chosen for each request as HTTP proxies are."""

from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError


class SocksAware(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._options = options
        self._tunnels: dict[str, ProxyConnector] = {}

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Connection:
        if not (req.proxy and req.proxy.scheme.startswith("socks")):
            return await super().connect(req, traces, timeout)
        url = str(req.proxy.with_scheme("socks4" if "4" in req.proxy.scheme else "socks5"))
        if url not in self._tunnels:
            self._tunnels[url] = ProxyConnector.from_url(url, rdns=True, **self._options)
        req.proxy = None
        try:
            return await self._tunnels[url].connect(req, traces, timeout)
        except (ProxyConnectionError, ProxyError, ProxyTimeoutError) as error:
            # As a connection error, callers know that nothing was sent.
            raise aiohttp.ClientProxyConnectionError(req.connection_key, OSError(0, str(error))) from error

    async def close(self, **options: Any) -> None:
        for tunnel in self._tunnels.values():
            await tunnel.close()
        await super().close(**options)
