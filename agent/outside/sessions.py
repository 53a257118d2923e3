"""The outside agents that are running: who may use them, and the requests for permission that they wait on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from agent.contract import Requester, Turn
from agent.kept import Kept, Key, imported
from agent.outside.settings import OutsideSettings
from agent.tools.base import ToolError
from agent.toolset import Resources
from storage import accounts, outside
from storage.database import Unavailable

if TYPE_CHECKING:
    from agent.outside.session import Request, Session

TOOL = "outside_agent"
MARK = "outside"  # its last value names the request that waits, if one does
LOOK_SECONDS = 1.0
EXPIRED = (
    "That request has expired, so the action was not taken: Hubbub restarted, or {name} is no longer waiting. "
    "Ask again to go on."
)


class Expired(ToolError):
    pass


class Sessions:
    def __init__(self, resources: Resources) -> None:
        self.resources, self._db = resources, resources.db
        self.kept: Kept[Session] = Kept("sessions with outside agents", lambda session: session.alive())
        self._workspaces: dict[int, str] = {}
        self._watchers: set[asyncio.Task[None]] = set()

    async def open_to(self, who: Requester, settings: OutsideSettings) -> list[str]:
        if who.workspace_id not in self._workspaces:
            self._workspaces[who.workspace_id] = await self._db.read(accounts.workspace_name, who.workspace_id)
        here = self._workspaces[who.workspace_id]
        return [name for name, agent in settings.agents.items() if who.role in agent.roles and here in agent.workspaces]

    def find(self, turn: Turn, name: str, settings: OutsideSettings) -> "Session | None":
        """Its running session, unless its settings have been edited since."""
        if (session := self.kept.get((turn.thread_id, name))) and session.agent != settings.agents.get(name):
            self.kept.drop(turn.thread_id, name)
            return None
        return session

    def waiting(self, turn: Turn, name: str, settings: OutsideSettings, token: str) -> "Request | None":
        request = session.request if (session := self.find(turn, name, settings)) else None
        return request if request and request.token == token else None

    @asynccontextmanager
    async def use(
        self, turn: Turn, name: str, settings: OutsideSettings, *, token: str = "", allowed: bool = False
    ) -> AsyncIterator["Session"]:
        """With a `token` it first answers that request. /stop or a failure ends the process."""
        module = await imported("agent.outside.session", "acp")
        agent, key = settings.agents[name], (turn.thread_id, name)
        if request := self.waiting(turn, name, settings, token):
            request.allowed.set_result(allowed)
        elif token:
            raise Expired(EXPIRED.format(name=name))
        limits = settings.max_sessions, settings.idle_minutes * 60
        try:
            async with self.kept.use(key, lambda: module.opened(name, agent, turn.folder), *limits) as session:
                yield session
        except BaseException:
            self.kept.drop(*key)
            raise
        if request := session.request:
            self._watchers.add(task := asyncio.create_task(self._watch(turn.requester.conversation_id, key, request)))
            task.add_done_callback(self._watchers.discard)

    async def _watch(self, conversation_id: int, key: Key, request: "Request") -> None:
        """No turn runs while a request waits, so /stop only voids its row, perhaps from another process."""
        while not (await asyncio.wait([request.allowed], timeout=LOOK_SECONDS))[0]:
            with suppress(Unavailable):
                if await self._db.read(outside.is_void, conversation_id, request.token):
                    self.kept.drop(*key)
                    return

    async def close(self) -> None:
        for task in self._watchers:
            task.cancel()
        await self.kept.close()
