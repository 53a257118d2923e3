"""The HTTP side: a health check, and the page to which an invited installation returns."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

from channels.markdown import parse, to_text
from commands.voice import Refusal, Voice, language_of
from hub.config.schema import Server
from hub.home import StartError
from hub.links import Links
from hub.teams.workspaces import REDIRECT_PATH, Workspaces
from storage.database import Database


def application(links: Links, db: Database, workspaces: Workspaces) -> Starlette:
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

    return Starlette(routes=[Route("/healthz", health), Route(REDIRECT_PATH, installed)])


class _Embedded(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals are the service's


def bind(settings: Server) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise StartError(f"cannot listen on {settings.host}:{settings.port} (server.port): {error}") from error


@asynccontextmanager
async def serving(app: Starlette, settings: Server) -> AsyncIterator[None]:
    listener = bind(settings)
    config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=1)
    server = _Embedded(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await task
        listener.close()
