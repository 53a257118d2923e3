"""The HTTP server: health checks, the page to which an invited installation returns, and the rest on demand."""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial

import structlog
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route, request_response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from channels.markdown import parse, to_text
from commands.voice import Refusal, Voice, language_of
from hub.config.live import Config
from hub.teams.workspaces import REDIRECT_PATH, Workspaces
from hub.turns.queue import Queue
from hub.turns.turn import Workshop
from hub.watching.readiness import Readiness

log = structlog.get_logger()


class _OnDemand:
    """The console, the API and metrics cost a start and memory, which a service that only chats need not pay."""

    def __init__(self, build: Callable[[], ASGIApp]) -> None:
        self._build = build
        self._built: asyncio.Future[ASGIApp] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._built = self._built or asyncio.ensure_future(asyncio.to_thread(self._build))
        await (await asyncio.shield(self._built))(scope, receive, send)


def _traced(app: ASGIApp) -> ASGIApp:
    """Outside all else, so that the answer to a crash has the id too."""

    async def traced(scope: Scope, receive: Receive, send: Send) -> None:
        # Never unbound: each request has a task of its own, in which the server also logs a crash.
        structlog.contextvars.bind_contextvars(request=(trace_id := secrets.token_hex(16)))

        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-trace-id", trace_id.encode())]
                log.debug("responded", method=scope["method"], path=scope["path"], status=message["status"])
            await send(message)

        await app(scope, receive, stamped)

    return traced


def application(
    shop: Workshop, queue: Queue, config: Config, workspaces: Workspaces, build: Callable[[], ASGIApp]
) -> ASGIApp:
    links, db = shop.links, shop.db
    readiness = Readiness(db, queue, config)

    async def health(_: Request) -> JSONResponse:
        # 200 even when degraded: a supervisor must not restart every channel because one platform is down.
        states = {link.name: link.state for link in links.chats}
        if db.failing.is_set():
            return JSONResponse({"status": "degraded", "database": "down", "channels": states})
        if not links.seats.turns_are_run:
            return JSONResponse({"status": "degraded", "turns": "no process runs them", "channels": states})
        return JSONResponse({"status": "ok" if {*states.values()} <= {"up"} else "degraded", "channels": states})

    async def ready(_: Request) -> JSONResponse:
        if obstacles := await readiness.obstacles():
            return JSONResponse({"status": "unready", "because": obstacles}, 503)
        return JSONResponse({"status": "ready"})

    def metrics() -> ASGIApp:
        from hub.watching.metrics import respond

        return request_response(partial(respond, shop, config, readiness))

    async def installed(request: Request) -> PlainTextResponse:
        voice = Voice(language_of(*request.headers.get("Accept-Language", "").split(",")))
        if not (code := request.query_params.get("code")):
            return PlainTextResponse(voice.say("Nothing was installed."), 400)
        try:
            await workspaces.accept(request.query_params.get("state", ""), code)
        except Refusal as refusal:
            return PlainTextResponse(to_text(parse(refusal.told(voice))), 400)
        return PlainTextResponse(voice.say("Hubbub is installed. Write to it in Slack."))

    routes = [
        Route("/healthz", health),
        Route("/readyz", ready),
        Route("/metrics", _OnDemand(metrics)),
        Route(REDIRECT_PATH, installed),
    ]
    by_path, rest = dict.fromkeys((route.path for route in routes), Starlette(routes=routes)), _OnDemand(build)
    return _traced(lambda scope, receive, send: by_path.get(scope["path"], rest)(scope, receive, send))
