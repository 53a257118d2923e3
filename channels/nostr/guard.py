"""Addresses in events are a stranger's input, so they must not lead into the bot's own network."""

import asyncio
from ipaddress import ip_address

import aiohttp

from channels.errors import Rejected, RetryLater


async def public_only(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Runs for each redirect too. A name that is re-pointed after this check fails the TLS handshake."""
    url = request.url
    if url.scheme != "https":
        raise Rejected(f"{url.host} is not a public address with TLS")
    try:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port)
    except (OSError, UnicodeError):
        raise RetryLater(f"cannot resolve {url.host}") from None
    if not all(ip_address(address[0]).is_global for *_, address in found):
        raise Rejected(f"{url.host} is not a public address")
    return await send(request)


def guarded(http: aiohttp.ClientSession) -> aiohttp.ClientSession:
    """The hub's session behind the check. `ws_connect` follows redirects and takes no middleware of its own."""
    return aiohttp.ClientSession(
        connector=http.connector,
        connector_owner=False,
        request_class=http._request_class,  # it chooses the proxy
        timeout=http.timeout,
        cookie_jar=http.cookie_jar,
        middlewares=(public_only,),
    )
