"""Follows mcp.json, and offers each person the tools that they can use."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import aiohttp
import structlog

from agent.mcp import deferring
from agent.mcp.config import ADDED, FILE, ConfigError, read_servers
from agent.mcp.link import FOLDER, Link, session_class
from agent.mcp.oauth import Tokens
from agent.mcp.servers import Server
from agent.settings import Sections
from agent.tools.base import Context, Result, tool
from agent.toolset import Diagnosis, Offer, Resources, Scope, Toolset
from storage import mcp, secrets
from storage.database import Unavailable

log = structlog.get_logger()
WATCH_SECONDS = 2.0
MOST_PROMPT = 2000  # characters


def _stamps(home: Path) -> dict[str, tuple[int, int]]:
    found = {}
    for name in (FILE, ADDED, ".env"):
        with suppress(OSError):
            status = (home / name).stat()
            found[name] = status.st_mtime_ns, status.st_size
    return found if found.keys() - {".env"} else {}


class Mcp(Toolset):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self.servers: dict[str, Server] = {}
        self.links: dict[tuple[str, str], Link] = {}  # by server and owner
        self.problem = ""  # why the file on disk is not the one in force
        self._vault = secrets.Vault(resources.db, resources.home)
        self._tokens: list[Tokens] = []
        self._tasks: dict[Link, asyncio.Task[None]] = {}
        self._stamps: dict[str, tuple[int, int]] = {}
        self._changing = asyncio.Lock()
        self._loaded = False
        self._search = tool(read_only=True)(self.tool_search)
        resources.db.news.on_change("secret", self._secret_changed)

    async def run(self) -> None:
        try:
            while True:
                with suppress(Unavailable):
                    await self.refresh()
                await asyncio.sleep(WATCH_SECONDS)
        finally:
            for link in list(self.links.values()):
                self._drop(link)
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def refresh(self) -> None:
        """Apply the files if they have changed. This waits for no server."""
        async with self._changing:
            if (stamps := _stamps(self.resources.home)) != self._stamps:
                self.resources.settings()  # which brings .env into the environment
                try:
                    self.servers = await asyncio.to_thread(read_servers, self.resources.home, dict(os.environ))
                    self.problem = ""
                except ConfigError as error:
                    self.problem = str(error)
                    log.error("the edit is ignored, and the last good servers stay in force", problem=self.problem)
                await self._relink()
            self._stamps, self._loaded = stamps, True

    async def set_secret(self, person_id: int, name: str, value: str | None) -> None:
        """None forgets it."""
        owner, db = secrets.of_person(person_id), self.resources.db
        await (self._vault.put(owner, name, value) if value else db.write(secrets.forget, owner, name))
        db.news.tell("secret", owner, name)
        await self._secret_changed(owner, name)

    async def _secret_changed(self, owner: str = "", name: str = "") -> None:
        async with self._changing:
            stale = [link for link in self.links.values() if link.owner == owner and name in link.server.personal]
            for link in stale:
                self._drop(link)
            await self.resources.db.write(mcp.forget_listings, [link.key for link in stale])
            await self._relink()

    async def offer(self, scope: Scope) -> Offer:
        if not self._loaded:  # a call that was approved just before a restart must find its tool
            await self.refresh()
        if not self.servers:
            return Offer()
        links = self._links_of(scope)
        catalogues = [link.catalogue for link in links.values()]
        lines = [
            f"To use {name}, the person first sends you /secret in a private chat. Never ask for the secret itself."
            for name in self.servers
            if name not in links
        ]
        if deferring.too_many(catalogues, scope.settings.mcp.defer_after):
            tools = [self._search, *deferring.chosen(catalogues, scope)]
            listed = (f"{name} {link.server.description[:80]}".strip() for name, link in links.items())
            lines.insert(0, f"tool_search loads more tools, from: {'; '.join(listed)}")
        else:
            tools = [each for catalogue in catalogues for each in catalogue.tools.values()]
        return Offer(tools, "\n".join(lines)[:MOST_PROMPT])

    def tool_search(self, context: Context, query: str) -> Result:
        """Find and load more tools, by keywords or by exact names."""
        catalogues = [link.catalogue for link in self._links_of(context.scope).values()]
        return deferring.find(catalogues, context.scope, query)

    def _links_of(self, scope: Scope) -> dict[str, Link]:
        owner = secrets.of_person(scope.turn.requester.person_id)
        found = (self.links.get((name, "")) or self.links.get((name, owner)) for name in self.servers)
        return {link.name: link for link in found if link}

    async def _relink(self) -> None:
        db, held = self.resources.db, await self.resources.db.read(secrets.names_by_owner)
        wanted = {
            (name, owner): server
            for name, server in self.servers.items()
            for owner in ([who for who in held if server.personal <= held[who]] if server.personal else [""])
        }
        for place, link in list(self.links.items()):
            if wanted.get(place) != link.server:
                self._drop(link)
        new = [
            Link(name, server, owner, self.resources, self._vault, self._tokens_for(server))
            for (name, owner), server in wanted.items()
            if (name, owner) not in self.links
        ]
        listings = await db.read(mcp.listings, [link.key for link in new])
        for link in new:
            await link.know(listings.get(link.key, []))
            self.links[link.name, link.owner] = link
            self._tasks[link] = asyncio.create_task(link.run())
        self._tasks = {link: task for link, task in self._tasks.items() if not task.done()}

    def _drop(self, link: Link) -> None:
        del self.links[link.name, link.owner]
        self._tasks[link].cancel()

    def _tokens_for(self, server: Server) -> Tokens | None:
        """Shared, because a refresh token may work only once."""
        if server.oauth and all(each.oauth != server.oauth for each in self._tokens):
            self._tokens.append(Tokens(server.oauth, self.resources.http, self._vault))
        return next((each for each in self._tokens if each.oauth == server.oauth), None)

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        try:
            servers = await asyncio.to_thread(read_servers, home, os.environ)
            if not servers:
                return ()
            kind = await session_class()
        except (ConfigError, ImportError) as error:
            return [Diagnosis(False, str(error), "Correct that, and run `hubbub doctor` again.")]

        async def examine(name: str, server: Server) -> Diagnosis:
            # Using a refresh token here could void the one that the service holds.
            if server.personal or (server.oauth and server.oauth.grant_type == "refresh_token"):
                return Diagnosis(True, f"{name} was not tried, as it needs stored secrets", "/mcp shows its state.")
            session = kind(server, home / FOLDER, Tokens(server.oauth, http, None) if server.oauth else None)
            try:
                async with asyncio.timeout(settings.mcp.connect_timeout), session.opened():
                    count = len(await session.tools())
            except Exception as error:  # noqa: BLE001 - any failure is the finding
                return Diagnosis(False, f"{name}: {session.explain(error)}", f"Check its entry in {home / FILE}.")
            return Diagnosis(True, f"{name} has {count} tools")

        return await asyncio.gather(*(examine(name, server) for name, server in servers.items()))
