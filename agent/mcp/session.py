"""One connection to a server. This is the only module that imports the SDK."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CONNECTION_CLOSED, ToolListChangedNotification
from yarl import URL

from agent import network
from agent.mcp import schemas
from agent.mcp.oauth import Tokens
from agent.mcp.redaction import redacted, spellings
from agent.mcp.servers import Server

MOST_TOOLS = 5000
MOST_PAGES = 500
MOST_EVENT_BYTES = 64 << 20
_STDERR_KEPT = 1 << 16

for _name in ("mcp", "client"):  # the SDK logs what servers send, secrets and all
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class Session:
    def __init__(self, server: Server, folder: Path, tokens: Tokens | None) -> None:
        self.server, self._folder, self._tokens = server, folder, tokens
        self.stirred = asyncio.Event()  # it was lost, or its tools need listing again
        self.lost = False
        self._expired = False
        self._status = 0
        self._stderr = b""

    @property
    def secrets(self) -> list[str]:
        return spellings([*self.server.hidden, *(self._tokens.issued if self._tokens else ())])

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            # The SSE transport is older than the probe for newer protocol versions.
            mode = "legacy" if self.server.type == "sse" else "auto"
            async with Client(self._watched(), mode=mode, message_handler=self._notified, cache=None) as self._client:
                yield
        finally:
            self.lost = True

    async def tools(self) -> list[dict[str, Any]]:
        found, cursor = [], None
        for _ in range(MOST_PAGES if self._client.server_capabilities.tools else 0):
            page = await self._client.list_tools(cursor=cursor)
            found += page.tools
            if len(found) > MOST_TOOLS:
                raise ValueError(f"it lists more than {MOST_TOOLS} tools")
            if not (cursor := page.next_cursor):
                break
        dumps = (tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in found)
        return await asyncio.to_thread(lambda: [schemas.listed(redacted(tool, self.secrets)) for tool in dumps])

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Not yet redacted. Raises ConnectionError: ConnectionRefusedError if the call surely did not run."""
        try:
            result = await self._client.call_tool(tool, arguments)
        except MCPError as error:
            if self._expired and error.code != CONNECTION_CLOSED:
                self._lose()
                raise ConnectionRefusedError from None
            if error.code == CONNECTION_CLOSED and error.message == "Connection closed":  # servers use the code too
                self._lose()
                raise ConnectionResetError from None
            # A gateway that gives up says nothing of what the server behind it did.
            return _failure(self.explain(error) + ". The call may have taken effect" * (self._status >= 500))
        except (RuntimeError, ValueError) as error:  # the answer breaks the protocol, or the tool's own schema
            return _failure(self.explain(error))
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    def explain(self, error: BaseException) -> str:
        """The cause on one line, without secrets."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        if self._status >= 400:
            cause = f"HTTP {self._status}" + (f": {cause}" if isinstance(error, MCPError) else "")
        last_words = redacted(self._stderr.decode(errors="replace"), self.secrets).strip()[-300:] if self.lost else ""
        cause = redacted(cause, self.secrets)[:1000]
        return " ".join((f"{cause}. It wrote: {last_words}" if last_words else cause).split())

    def _lose(self) -> None:
        self.lost = True
        self.stirred.set()

    async def _notified(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self.stirred.set()

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        """The transport's streams. The SDK tells nobody when they end, so messages pass through here."""
        async with AsyncExitStack() as stack:
            incoming, outgoing = await stack.enter_async_context(await self._transport(stack))
            sender, receiver = anyio.create_memory_object_stream[Any]()

            async def relay() -> None:
                try:
                    with sender:
                        async for message in incoming:
                            await sender.send(message)
                except anyio.BrokenResourceError, anyio.ClosedResourceError:
                    pass  # we are the ones who are closing
                self._lose()

            stack.callback(asyncio.create_task(relay()).cancel)
            yield receiver, outgoing

    async def _transport(self, stack: AsyncExitStack) -> Any:
        server = self.server
        if server.type == "stdio":
            await asyncio.to_thread(self._folder.mkdir, exist_ok=True)
            cwd = self._folder / Path(server.cwd).expanduser()
            # The SDK adds only HOME, LOGNAME, PATH, SHELL, TERM and USER to `env`.
            program = StdioServerParameters(
                command=server.command, args=server.args, env=server.env, cwd=cwd, encoding_error_handler="replace"
            )
            return stdio_client(program, stack.enter_context(self._error_pipe()))
        http = await asyncio.to_thread(self._http)  # which loads certificates
        if server.type == "sse":
            return sse_client(server.url, httpx_client_factory=lambda *_, **__: http)
        await stack.enter_async_context(http)
        return streamable_http_client(server.url, http_client=http, max_sse_event_size=MOST_EVENT_BYTES)

    def _http(self) -> httpx2.AsyncClient:
        proxy = network.routes()(URL(self.server.url))
        return httpx2.AsyncClient(
            headers=self.server.headers,
            auth=_Authorised(self._tokens) if self._tokens else None,
            proxy=str(proxy) if proxy else None,
            verify=network.trust(),
            trust_env=False,
            timeout=httpx2.Timeout(10, read=None),  # calls have limits of their own
            event_hooks={"response": [self._answered]},
        )

    async def _answered(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out."""
        if response.request.method == ("GET" if self.server.type == "sse" else "POST"):
            self._status = response.status_code
            self._expired |= response.status_code == 404 and "mcp-session-id" in response.request.headers

    @contextmanager
    def _error_pipe(self) -> Iterator[TextIO]:
        """Keeps the end of what the program writes to standard error, in memory only."""
        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()

        def keep() -> None:
            self._stderr = (self._stderr + os.read(reading, _STDERR_KEPT))[-_STDERR_KEPT:]

        with os.fdopen(reading, "rb"), os.fdopen(writing, "w") as pipe:
            os.set_blocking(reading, False)
            loop.add_reader(reading, keep)
            try:
                yield pipe
            finally:
                loop.remove_reader(reading)


def _failure(text: str) -> dict[str, Any]:
    return {"isError": True, "content": [{"type": "text", "text": text}]}


class _Authorised(httpx2.Auth):
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        request.headers["Authorization"] = header = await self._tokens.header()
        if (yield request).status_code == 401:
            request.headers["Authorization"] = await self._tokens.header(refused=header)
            yield request
