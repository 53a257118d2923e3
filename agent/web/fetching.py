"""Downloads a URL, within limits and past the guard at every redirect."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import urljoin

import aiohttp
from yarl import URL

from agent import network
from agent.web.guard import Pinned, WebError, checked_addresses
from agent.web.settings import WebSettings

MAX_REDIRECTS = 10
MAX_URL_LENGTH = 8000
MAX_HEADER_BYTES = 1 << 16  # large sites send policies of more than the usual 8 KB
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Hubbub)"}


class Download(NamedTuple):
    url: str  # after redirects
    content_type: str
    charset: str | None
    body: bytes


def web_url(text: str) -> URL:
    """Raises WebError unless it is http or https. With no scheme it is https."""
    text = text.strip()
    try:
        url = URL(text if "://" in text[:16] else f"https://{text}")
        if url.scheme in ("http", "https") and url.host and url.port and len(text) <= MAX_URL_LENGTH:
            return network.as_written(text, url)
    except ValueError:
        pass
    raise WebError(f"Only http and https URLs of up to {MAX_URL_LENGTH} characters can be fetched")


@asynccontextmanager
async def bounded(settings: WebSettings) -> AsyncIterator[None]:
    """Limits the time, and gives each network failure as a WebError."""
    try:
        async with asyncio.timeout(settings.timeout):
            yield
    except TimeoutError:
        raise WebError(f"There was no complete answer within {settings.timeout:g} seconds") from None
    except aiohttp.ClientSSLError:
        raise WebError("The server's TLS certificate or set-up is not valid") from None
    except aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError:
        raise WebError("The proxy is down, or refused the request") from None
    except (aiohttp.ClientError, ValueError) as error:  # their texts quote the far end, or a proxy's password
        raise WebError(f"The request failed with {type(error).__name__}") from None


async def body_of(response: aiohttp.ClientResponse, settings: WebSettings) -> bytes:
    """The limit counts bytes after decompression."""
    limit, body = settings.max_megabytes << 20, bytearray()
    too_large = WebError(f"The answer is over the limit of {settings.max_megabytes} MB")
    if (response.content_length or 0) > limit:
        raise too_large
    async for chunk in response.content.iter_chunked(1 << 16):
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def fetch(address: str, settings: WebSettings) -> Download:
    """Raises WebError."""
    url, proxy_for = web_url(address), network.routes()
    cookies = aiohttp.CookieJar(unsafe=True)  # for this fetch alone: some sites redirect until one is sent back
    async with bounded(settings):
        for _ in range(MAX_REDIRECTS + 1):
            proxy = proxy_for(url)
            addresses = await checked_addresses(url, settings, proxied=bool(proxy))
            async with (
                network.open_session(str(proxy or "none"), resolver=None if proxy else Pinned(addresses)) as http,
                http.get(
                    url,
                    headers=_HEADERS,
                    cookies=cookies.filter_cookies(url),
                    allow_redirects=False,
                    max_field_size=MAX_HEADER_BYTES,
                    max_line_size=MAX_HEADER_BYTES,
                ) as response,
            ):
                if response.status in _REDIRECTS and "Location" in response.headers:
                    cookies.update_cookies(response.cookies, url)
                    url = web_url(urljoin(str(url), response.headers["Location"]))
                elif response.status >= 300:
                    raise WebError(f"The server answered HTTP {response.status}")
                else:
                    body = await body_of(response, settings)
                    return Download(str(url), response.content_type, response.charset, body)
    raise WebError(f"There were more than {MAX_REDIRECTS} redirects")
