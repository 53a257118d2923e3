"""HTTP sessions that honour the usual proxy and CA settings, for requests and WebSockets alike."""

import os
import ssl
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from hub.home import StartError

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=120)


@cache
def _trusting(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise StartError(f"the CA file {ca_file} cannot be used: {error}") from error


def open_session(proxy: str | None = None, ca_file: Path | None = None) -> aiohttp.ClientSession:
    """`proxy` and `ca_file` override the environment; the proxy "none" connects directly."""
    proxies = getproxies()

    # aiohttp's trust_env would do this in a thread for each request, and pass over HTTPS_PROXY for wss://.
    @lru_cache(256)
    def proxy_for(secure: bool, host: str) -> URL | None:
        if proxy:
            return None if proxy == "none" else URL(proxy)
        found = proxies.get("https" if secure else "http") or proxies.get("all")
        return URL(found if "://" in found else f"http://{found}") if found and not proxy_bypass(host) else None

    class Routed(aiohttp.ClientRequest):
        def __init__(self, method: str, url: URL, **options: Any) -> None:
            options["proxy"] = proxy_for(url.scheme in ("https", "wss"), url.host_port_subcomponent or "")
            super().__init__(method, url, **options)

    bundle = ca_file or next(filter(None, map(os.environ.get, CA_VARIABLES)), None)
    trust = _trusting(str(bundle)) if bundle else True
    kind = aiohttp.TCPConnector
    if any(url.startswith("socks") for url in ([proxy] if proxy else proxies.values())):
        from hub.socks import SocksAware

        kind = SocksAware
    return aiohttp.ClientSession(
        connector=kind(limit=0, ssl=trust),  # the queue and the courier bound concurrency
        request_class=Routed,
        timeout=TIMEOUT,
        cookie_jar=aiohttp.DummyCookieJar(),
    )
