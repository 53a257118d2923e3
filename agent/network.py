"""HTTP sessions that honour the usual proxy and CA settings, for requests and WebSockets alike."""

import os
import re
import ssl
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=120)
_ESCAPED = re.compile(
    r"[A-Za-z]+://[^/?#]*(/[\w.~!$&'()*+,;=:@%/-]*)?(?:\?([\w.~!$&'()*+,;=:@%/?-]*))?(?:#.*)?", re.ASCII
)


def as_written(text: str, url: URL) -> URL:
    """`url`, parsed from `text`, without a fragment. Its escapes stay as they were, or a signed link would break."""
    if not (parts := _ESCAPED.fullmatch(text)):
        return url.with_fragment(None)
    path, query = parts.groups("")
    return URL.build(scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True)


def ca_bundle(env: Mapping[str, str] | None = None) -> str | None:
    return next(filter(None, map((env or os.environ).get, CA_VARIABLES)), None)


@cache
def _trusting(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise OSError(f"the CA file {ca_file} cannot be used: {error}") from error


def trust(ca_file: Path | None = None) -> ssl.SSLContext | bool:
    """True stands for the system's own authorities."""
    return _trusting(str(bundle)) if (bundle := ca_file or ca_bundle()) else True


def routes(proxy: str | None = None) -> Callable[[URL], URL | None]:
    """Gives the proxy for a URL. `proxy` overrides the environment, and "none" connects directly."""
    proxies = getproxies()

    # aiohttp's trust_env would do this in a thread for each request, and pass over HTTPS_PROXY for wss://.
    @lru_cache(256)
    def proxy_for(secure: bool, host: str) -> URL | None:
        if proxy:
            return None if proxy == "none" else URL(proxy)
        found = proxies.get("https" if secure else "http") or proxies.get("all")
        return URL(found if "://" in found else f"http://{found}") if found and not proxy_bypass(host) else None

    return lambda url: proxy_for(url.scheme in ("https", "wss"), url.host_port_subcomponent or "")


def open_session(
    proxy: str | None = None, ca_file: Path | None = None, resolver: AbstractResolver | None = None
) -> aiohttp.ClientSession:
    """Raises OSError if the CA file cannot be used."""
    proxy_for = routes(proxy)

    class Routed(aiohttp.ClientRequest):
        def __init__(self, method: str, url: URL, **options: Any) -> None:
            options["proxy"] = proxy_for(url)
            super().__init__(method, url, **options)

    kind = aiohttp.TCPConnector
    if any(url.startswith("socks") for url in ([proxy] if proxy else getproxies().values())):
        from agent.socks import SocksAware

        kind = SocksAware
    return aiohttp.ClientSession(
        connector=kind(limit=0, ssl=trust(ca_file), resolver=resolver),  # callers bound their own concurrency
        request_class=Routed,
        timeout=TIMEOUT,
        cookie_jar=aiohttp.DummyCookieJar(),
    )
