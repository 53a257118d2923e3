"""The HTTP server: a health check, the page to which an invited installation returns, and the rest on demand."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from channels.markdown import parse, to_text
from commands.voice import Refusal, Voice, language_of
from hub.config.schema import Server
from hub.home import StartError
from hub.links import Links
from hub.teams.workspaces import REDIRECT_PATH, Workspaces
from storage.database import Database


def _on_demand(build: Callable[[], ASGIApp]) -> ASGIApp:
    """The console and the API cost a start and memory, which a service that only chats need not pay."""
    built: list[asyncio.Future[ASGIApp]] = []

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if not built:
            built.append(asyncio.ensure_future(asyncio.to_thread(build)))
        await (await asyncio.shield(built[0]))(scope, receive, send)

    return app


def application(links: Links, db: Database, workspaces: Workspaces, build: Callable[[], ASGIApp]) -> Starlette:
    async def health(_: Request) -> JSONResponse:
        # 200 even when degraded: a supervisor must not restart every channel because one platform is down.
        states = {link.name: link.state for link in links.chats}
        if db.failing.is_set():
            return JSONResponse({"status": "degraded", "database": "down", "channels": states})
        return JSONResponse({"status": "ok" if {*states.values()} <= {"up"} else "degraded", "channels": states})

    async def installed(request: Request) -> PlainTextResponse:
        voice = Voice(language_of(*request.headers.get("Accept-Language", "").split(",")))
        if not (code := request.query_params.get("code")):
            return PlainTextResponse(voice.say("Nothing was installed."), 400)
        try:
            await workspaces.accept(request.query_params.get("state", ""), code)
        except Refusal as refusal:
            return PlainTextResponse(to_text(parse(refusal.told(voice))), 400)
        return PlainTextResponse(voice.say("Hubbub is installed. Write to it in Slack."))

    return Starlette(routes=[Route("/healthz", health), Route(REDIRECT_PATH, installed), Mount("", _on_demand(build))])


class _Embedded(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals are the service's


def bind(settings: Server) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise StartError(f"cannot listen on {settings.host}:{settings.port} (server.port): {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making
    return listener


@asynccontextmanager
async def serving(app: Starlette, listeners: Sequence[socket.socket]) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app, log_config=None, lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=1
    )
    server = _Embedded(config)
    task = asyncio.create_task(server.serve([*listeners]))
    try:
        yield
    finally:
        server.should_exit = True
        await task
