"""The HTTP server: a health check, the page to which an invited installation returns, and the rest on demand."""

import asyncio
from collections.abc import Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from channels.markdown import parse, to_text
from commands.voice import Refusal, Voice, language_of
from hub.config.live import Config
from hub.teams.workspaces import REDIRECT_PATH, Workspaces
from hub.turns.queue import Queue
from hub.turns.turn import Workshop


def _on_demand(build: Callable[[], ASGIApp]) -> ASGIApp:
    """The console and the API cost a start and memory, which a service that only chats need not pay."""
    built: list[asyncio.Future[ASGIApp]] = []

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if not built:
            built.append(asyncio.ensure_future(asyncio.to_thread(build)))
        await (await asyncio.shield(built[0]))(scope, receive, send)

    return app


def application(
    shop: Workshop, queue: Queue, config: Config, workspaces: Workspaces, build: Callable[[], ASGIApp]
) -> ASGIApp:
    links, db = shop.links, shop.db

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
