"""Binds the port, and serves HTTP on it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from agent.waiting import set_within
from hub.config.schema import Server
from hub.home import StartError

RETRY_SECONDS = 1.0


class _Embedded(uvicorn.Server):
    """Stops at once. Uvicorn's own polls for the order and then pauses, which a CLI verb would have to wait for."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.leaving = asyncio.Event()

    async def main_loop(self) -> None:
        while not self.leaving.is_set():
            await self.on_tick(0)  # renews the Date header
            await set_within(1, self.leaving)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)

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


async def serve_when_free(app: ASGIApp, settings: Server) -> None:
    """For a process whose port another of the cluster has on this machine."""
    while True:
        await asyncio.sleep(RETRY_SECONDS)
        with suppress(StartError), bind(settings) as listener:
            await serve(app, listener)


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    async with serving(app, [listener]):
        await asyncio.Event().wait()


@asynccontextmanager
async def serving(app: ASGIApp, listeners: Sequence[socket.socket]) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app, log_config=None, lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=1
    )
    server = _Embedded(config)
    task = asyncio.create_task(server.serve([*listeners]))
    try:
        yield
    finally:
        server.leaving.set()
        await task
