"""What every request passes before a route sees it, or its body is read."""

import asyncio
from collections.abc import Sequence
from functools import partial
from ipaddress import ip_address
from typing import Any, cast
from urllib.parse import urlsplit

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from commands.voice import later
from hub.api import bodies, errors
from hub.api.auth import api_token, identify, is_local, signed_in
from hub.config.schema import Server
from hub.services.core import Hub, Problem

STOPPING = "Hubbub is stopping. A message that it has stored is answered after the restart."
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, browsers send our own forms with `Origin: null`
    "Cross-Origin-Opener-Policy": "same-origin",
}


class Gate:
    def __init__(self, app: ASGIApp, hub: Hub, public: Sequence[BaseRoute]) -> None:
        self._app, self._hub, self._public = app, hub, public
        self._follow(hub.config.settings.server)

    def _follow(self, server: Server) -> None:
        self._server = server
        self._chain: ASGIApp = self._serve
        if server.cors_origins:  # without credentials: another site's script needs a token
            self._chain = CORSMiddleware(
                self._chain,
                server.cors_origins,
                ["*"],
                ["*"],
                expose_headers=["Content-Location", "Location", "X-Trace-Id"],
            )
        if server.public_url:
            proxies = [*map(str, server.trusted_proxies)]
            self._chain = cast(ASGIApp, ProxyHeadersMiddleware(cast(Any, self._chain), proxies))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (server := self._hub.config.settings.server) is not self._server:
            self._follow(server)
        await self._chain(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, send = Request(scope, receive), partial(_secured, scope, send)
        try:
            await self._admit(request)
            await self._app(scope, bodies.limited(request), send)
        except errors.EXPECTED as error:
            await (await errors.refuse(request, error))(scope, receive, send)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # uvicorn is stopping, and would log a traceback and answer 500
            if "answering" not in scope:  # else it stays cut off, so that the client knows to resume
                await PlainTextResponse(STOPPING, 503, errors.FINAL)(scope, receive, send)

    async def _admit(self, request: Request) -> None:
        host = request.headers.get("host", "")
        if not is_local(request) and not self._is_ours(host):
            raise Problem(400, later("Hubbub is not served under this name. Set server.public_url to its address."))
        if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
            raise Problem(400, later("The address holds a NUL character."))
        request.state.actor = actor = await identify(request, self._hub)
        if not actor and all(route.matches(request.scope)[0] is Match.NONE for route in self._public):
            await signed_in(request)
        # Another site can make a browser send our cookie, but neither a token nor a false Origin.
        is_safe = request.method in ("GET", "HEAD", "OPTIONS") or is_local(request) or api_token(request)
        own = (f"{request.scope['scheme']}://{host}", self._server.public_url)
        if not is_safe and request.headers.get("origin", "") not in own:
            raise Problem(403, later("This request did not come from Hubbub's own pages, so nothing was changed."))

    def _is_ours(self, host: str) -> bool:
        """A stranger's name that resolves to this machine would put their scripts on our origin. A number cannot."""
        server = self._server
        names = {"localhost", server.host, urlsplit(server.public_url or "//localhost").hostname, *server.allowed_hosts}
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in names or bool(ip_address(name))
        except ValueError:
            return False


async def _secured(scope: Scope, send: Send, message: Message) -> None:
    if message["type"] == "http.response.start":
        headers, scope["answering"] = MutableHeaders(scope=message), True
        for name, value in HEADERS.items():
            headers.setdefault(name, value)
        headers.setdefault("Cache-Control", "no-cache" if scope["path"].startswith("/static/") else "no-store")
        if scope["scheme"] == "https":
            headers["Strict-Transport-Security"] = "max-age=31536000"
    await send(message)
