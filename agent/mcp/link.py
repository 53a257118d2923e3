"""Keeps one server connected, for everyone or with one person's secrets, and passes calls to it."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, cast

import structlog

from agent.extras import imported
from agent.mcp.catalogue import LINKS, Catalogue, links_in, tool_name
from agent.mcp.deferring import MARK
from agent.mcp.oauth import Tokens
from agent.mcp.results import to_result
from agent.mcp.servers import Server
from agent.tools.base import Arguments, Context, Result, ToolError
from agent.toolset import Resources
from agent.waiting import set_within
from storage import mcp
from storage.database import Unavailable
from storage.secrets import Vault

if TYPE_CHECKING:
    from agent.mcp.session import Session

log = structlog.get_logger()
FOLDER = "mcp"  # where stdio servers run, rather than beside .env
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 300.0
REFRESH_SECONDS = 300.0  # also how long a person's own connection stays open unused
State = Literal["connecting", "up", "idle", "down"]


async def session_class() -> type[Session]:
    return cast("type[Session]", (await imported("agent.mcp.session", "MCP", "mcp", ImportError)).Session)


class Link:
    def __init__(
        self, name: str, server: Server, owner: str, resources: Resources, vault: Vault, tokens: Tokens | None
    ) -> None:
        """`owner` is empty if the connection is everyone's."""
        self.name, self.server, self.owner = name, server, owner
        self._resources, self._vault, self._tokens = resources, vault, tokens
        self.key = hashlib.sha256(ascii((name, server.url, server.command, server.args, owner)).encode()).hexdigest()
        self.catalogue = Catalogue(name, server, (), self._call)
        self.state: State = "idle" if owner else "connecting"
        self.reason = ""
        self._session: Session | None = None
        self._wanted, self._settled = asyncio.Event(), asyncio.Event()
        self._calls, self._used_at = 0, 0.0

    async def know(self, listing: Sequence[dict[str, Any]]) -> None:
        self.catalogue = await asyncio.to_thread(Catalogue, self.name, self.server, listing, self._call)

    async def run(self) -> None:
        pause = FIRST_PAUSE
        try:
            while True:
                if self.owner and self.catalogue.listing:  # a process for each person is too much to keep running
                    await self._wanted.wait()
                began = time.monotonic()
                if await self._attempt():
                    continue
                pause = FIRST_PAUSE if time.monotonic() - began > LONGEST_PAUSE else min(2 * pause, LONGEST_PAUSE)
                await set_within(pause, self._wanted)
        finally:
            self._settled.set()  # for good, so that calls on a link that was replaced fail at once

    async def _attempt(self) -> bool:
        """Connect and stay so. True if it ended only because nobody used it."""
        session = None
        self.state = "connecting"
        try:
            secrets = {name: await self._vault.get(self.owner, name) or "" for name in self.server.personal}
            folder = self._resources.home / FOLDER
            session = (await session_class())(self.server.with_secrets(secrets), folder, self._tokens)
            await self._serve(session)
        except Exception as error:  # noqa: BLE001 - whatever a server does, it is tried again
            reason = session.explain(error) if session else str(error)
            if reason != self.reason:
                log.warning("an MCP server is down", server=self.name, reason=reason)
            if self.state != "connecting":  # calls that came as it closed wait for the next attempt
                self.state, self.reason = "down", reason
            else:
                self._settle("down", reason)
            return False
        self.state = "idle"
        return True

    async def _serve(self, session: Session) -> None:
        patience = self._resources.settings().mcp.connect_timeout
        async with asyncio.timeout(patience) as connecting, session.opened():
            await self._list(session)
            connecting.reschedule(None)
            self._session, self._used_at = session, time.monotonic()
            self._settle("up")
            try:
                while True:
                    await set_within(REFRESH_SECONDS, session.stirred)
                    asked = session.stirred.is_set()
                    session.stirred.clear()
                    if session.lost:
                        raise ConnectionError("the connection was lost")
                    if self.owner and not self._calls and time.monotonic() - self._used_at >= REFRESH_SECONDS:
                        return
                    if asked or not self._calls:  # a server that is busy with a call may not answer
                        async with asyncio.timeout(patience):
                            await self._list(session)
            finally:
                self._session = None

    async def _list(self, session: Session) -> None:
        if (listing := await session.tools()) != self.catalogue.listing:
            await self.know(listing)
            with suppress(Unavailable):
                await self._resources.db.write(mcp.save_listing, self.key, listing)

    def _settle(self, state: State, reason: str = "") -> None:
        self.state, self.reason = state, reason
        self._wanted.clear()
        self._settled.set()
        self._settled = asyncio.Event()

    async def _connected(self) -> Session:
        if not self._session or self._session.lost:
            self._wanted.set()
            await self._settled.wait()
        if not self._session:
            # The reason may quote the server, and is for admins.
            raise ToolError(f"Nothing was done: the server {self.name} cannot be reached. An admin can see why in /mcp")
        return self._session

    async def _call(self, tool: dict[str, Any], context: Context, arguments: Arguments) -> Result:
        limit = self.server.timeout or context.scope.settings.mcp.timeout
        session = None
        self._calls += 1
        try:
            async with asyncio.timeout(limit):
                session = await self._connected()
                try:
                    answer = await session.call(tool["name"], arguments)
                except ConnectionError as error:
                    if not (tool["read_only"] or isinstance(error, ConnectionRefusedError)):
                        raise
                    session = await self._connected()
                    answer = await session.call(tool["name"], arguments)
        except TimeoutError:
            if not session:
                raise ToolError(f"Nothing was done: the server {self.name} is still starting") from None
            session.stirred.set()  # see whether it is alive at all
            raise ToolError(f"There was no answer within {limit:g} seconds. The call may have taken effect") from None
        except ConnectionError:
            raise ToolError("The connection was lost. The call may have taken effect") from None
        finally:
            self._calls, self._used_at = self._calls - 1, time.monotonic()
        result = await asyncio.to_thread(to_result, answer, context.folders, session.secrets)
        links = await asyncio.to_thread(links_in, result.text, arguments)
        return replace(result, marks={MARK: [tool_name(self.name, tool["name"])], LINKS: links})
