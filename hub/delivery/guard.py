"""Sessions for addresses that a stranger chose, which must not lead into the bot's own network."""

import asyncio
from ipaddress import ip_address

import aiohttp

from agent.network import routes
from agent.web.guard import is_public
from channels.errors import Rejected, RetryLater


def guarded(http: aiohttp.ClientSession, proxy: str | None) -> aiohttp.ClientSession:
    """A session of its own, because `ws_connect` follows redirects and takes no middleware."""
    proxy_for = routes(proxy)

    async def public_only(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Runs for each redirect too. A name that is re-pointed after this check fails the TLS handshake."""
        url = request.url
        if url.scheme != "https":
            raise Rejected(f"{url.host} is not a public address with TLS")
        try:
            found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port)
        except OSError, UnicodeError:
            raise RetryLater(f"cannot resolve {url.host}") from None
        if not all(is_public(ip_address(address[0])) for *_, address in found):
            raise Rejected(f"{url.host} is not a public address")
        request.update_proxy(proxy_for(url), None, None)
        return await send(request)

    return aiohttp.ClientSession(
        connector=http.connector,
        connector_owner=False,
        timeout=http.timeout,
        cookie_jar=http.cookie_jar,
        middlewares=(public_only,),
    )
