"""A real MCP server, made with the SDK: as a program for stdio, or on loopback behind a token check."""

import asyncio
import base64
import io
import json
import os
import socket
import sys
from contextlib import nullcontext
from urllib.parse import parse_qsl

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp_types import BlobResourceContents, EmbeddedResource, ToolAnnotations
from starlette.requests import Request
from starlette.responses import JSONResponse

READS = ToolAnnotations(read_only_hint=True)


def make(more=0):
    server = MCPServer("shop", log_level="CRITICAL")
    server.orders, server.hanging = [], asyncio.Event()

    @server.tool(annotations=READS)
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    def order(item: str) -> str:
        """Order an item from the warehouse. 下单购买"""
        server.orders.append(item)
        return f"Ordered {item}"

    @server.tool(annotations=READS)
    def whoami(context: Context) -> str:
        """Show what the server was given."""
        return json.dumps(dict(context.headers or os.environ))

    @server.tool(annotations=READS)
    async def hang() -> str:
        """Never answer."""
        server.hanging.set()
        await asyncio.Future()

    @server.tool()
    def crash() -> str:
        """End the process."""
        os._exit(1)

    @server.tool(annotations=READS, structured_output=False)
    def export():
        """Give a picture and a file."""
        import PIL.Image

        PIL.Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
        sheet = BlobResourceContents(uri="file:///out/sales.csv", blob=base64.b64encode(b"a,b").decode())
        return [Image(data=png.getvalue(), format="png"), EmbeddedResource(resource=sheet)]

    def report(region: str, year: int = 2027) -> str:
        return region or "See https://example.org/north."

    for number in range(more):
        server.add_tool(
            report, f"report_{number}", description=f"Get the figures of branch {number}.", annotations=READS
        )
    return server


class Remote:
    """With `tokens` set it takes only those, and /token issues them and rotates the refresh token."""

    def __init__(self, transport="http", more=0, *, sessions=False):
        self.transport, self.server, self._sessions = transport, make(more), sessions
        self.port, self.tokens, self.grants, self.refresh_token, self.authorised = 0, None, [], "refresh-0", []

    async def start(self):
        self._app = self.server.sse_app() if self.transport == "sse" else self.server.streamable_http_app()
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = self.root + ("/sse" if self.transport == "sse" else "/mcp")
        config = uvicorn.Config(self._attend, interface="asgi3", log_config=None, timeout_graceful_shutdown=0.01)
        self._uvicorn = uvicorn.Server(config)
        self._uvicorn.capture_signals = nullcontext
        self._task = asyncio.create_task(self._uvicorn.serve([listener]))

    async def stop(self):
        self._uvicorn.should_exit = True
        await self._task

    async def _attend(self, scope, receive, send):
        if scope["type"] == "http" and (refusal := await self._check(Request(scope, receive))):
            return await refusal(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _check(self, request):
        if request.url.path == "/token":
            self.grants.append(form := dict(parse_qsl((await request.body()).decode())))
            basic = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic "))
            known = form.get("client_secret") == "client-secret" or basic == b"hub:basic-only"
            if form.get("client_secret") == "basic-only":
                return JSONResponse({"error": "invalid_client"}, 401)
            if not known and form.get("refresh_token") != self.refresh_token:
                return JSONResponse({"error": "invalid_grant"}, 400)
            self.tokens, self.refresh_token = {token := f"access-{len(self.grants)}"}, f"refresh-{len(self.grants)}"
            return JSONResponse({"access_token": token, "token_type": "bearer", "refresh_token": self.refresh_token})
        self.authorised.append(given := request.headers.get("authorization", "").removeprefix("Bearer "))
        if self.tokens is not None and given not in self.tokens:
            return JSONResponse({}, 401)
        if self._sessions and request.headers.get("mcp-method") == "server/discover":  # as older servers do
            return JSONResponse({}, 400)
        return None


if __name__ == "__main__":
    make(int(sys.argv[1]) if sys.argv[1:] else 0).run()
