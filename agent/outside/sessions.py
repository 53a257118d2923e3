"""The outside agents that are running: who may use them, and the requests for permission that they wait on."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from agent.contract import Requester, Turn
from agent.extras import imported
from agent.kept import Kept, Key, key_for
from agent.outside.notices import Declined, later
from agent.outside.settings import OutsideSettings
from agent.tools.base import ToolError
from agent.toolset import Resources
from agent.transcript import UNTRUSTED
from storage import accounts, outside
from storage.database import Unavailable

if TYPE_CHECKING:
    from agent.outside.session import Request, Session

TOOL = "outside_agent"
MARK = "outside"  # its last value names the request that waits, if one does
LOOK_SECONDS = 1.0
_EXPIRED = later(
    "That request has expired, so the action was not taken: Hubbub restarted, or {name} is no longer waiting. "
    "Ask again to go on."
)


def is_steered(sources: Iterable[str]) -> bool:
    """Given the sources of untrusted text: whether any is not an outside agent itself."""
    return any(source != TOOL for source in sources)


class Sessions:
    def __init__(self, resources: Resources, kept: Kept[Session]) -> None:
        self.resources, self._db, self.kept = resources, resources.db, kept
        self._workspaces: dict[int, str] = {}
        self._watchers: set[asyncio.Task[None]] = set()

    async def open_to(self, who: Requester, settings: OutsideSettings) -> list[str]:
        if who.workspace_id not in self._workspaces:
            self._workspaces[who.workspace_id] = await self._db.read(accounts.workspace_name, who.workspace_id)
        here = self._workspaces[who.workspace_id]
        return [name for name, agent in settings.agents.items() if who.role in agent.roles and here in agent.workspaces]

    async def was_steered(self, turn: Turn) -> bool:
        """Whether another person, or text from outside, may have had a part in what our model wrote in this thread."""
        return turn.group or is_steered(await self._db.read(outside.marked, turn.thread_id, UNTRUSTED))

    def find(self, turn: Turn, name: str, settings: OutsideSettings) -> Session | None:
        """Its running session, unless its settings have been edited since."""
        if (session := self.kept.get(key := key_for(turn, name))) and session.agent != settings.agents.get(name):
            self.kept.drop(*key)
            return None
        return session

    def waiting(self, turn: Turn, name: str, settings: OutsideSettings, token: str) -> Request | None:
        request = session.request if (session := self.find(turn, name, settings)) else None
        return request if request and request.token == token else None

    @asynccontextmanager
    async def use(
        self, turn: Turn, name: str, settings: OutsideSettings, *, token: str = "", allowed: bool = False
    ) -> AsyncIterator[Session]:
        """With a `token` it first answers that request. /stop or a failure ends the process."""
        module = await imported("agent.outside.session", "An outside agent", "acp", ToolError)
        agent, key = settings.agents[name], key_for(turn, name)
        if request := self.waiting(turn, name, settings, token):
            request.allowed.set_result(allowed)
        elif token:
            raise Declined(_EXPIRED, name=name)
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

    async def _watch(self, conversation_id: int, key: Key, request: Request) -> None:
        """No turn runs while a request waits, so /stop only voids its row, perhaps from another process."""
        while not (await asyncio.wait([request.allowed], timeout=LOOK_SECONDS))[0]:
            with suppress(Unavailable):
                if await self._db.read(outside.is_void, conversation_id, request.token):
                    self.kept.drop(*key)
                    return
