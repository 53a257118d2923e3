"""The agent's memory tools. Their results hold references, which are filled in whenever the rows are read."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated

from pydantic import Field

from agent.contract import Turn
from agent.memory import past
from agent.memory.formats import MOST_CHARACTERS
from agent.memory.store import Store
from agent.tools.base import Context, Result, ToolError, tool, when_tainted
from storage.database import Database
from storage.memory import Draft
from storage.memory_audience import Audience, on_since

FACTS = "facts"  # the mark: ids of facts, and references to passages
FOUND_FACTS, FOUND_PASSAGES = 8, 4
_NOTHING = "-"  # an empty mark would not be stored
_Ids = Annotated[list[int], Field(default_factory=list)]


def _result(text: str, references: Iterable[object] = (), *, untrusted: bool = False) -> Result:
    return Result(text, untrusted=untrusted, marks={FACTS: [*map(str, references)] or [_NOTHING]})


def _possible(ids: list[int]) -> list[int]:
    return [each for each in ids[:500] if 0 < each < 2**63]


class Tools:
    def __init__(self, db: Database, store: Store, audience: Callable[[Turn], Awaitable[Audience]]) -> None:
        self._db, self._store, self._audience = db, store, audience
        writing = tool(read_only=False, guard=when_tainted)
        self.reading = (tool(read_only=True)(self.search_memory),)
        self.all = (*self.reading, writing(self.remember), writing(self.forget))

    async def search_memory(self, context: Context, query: str) -> Result:
        """Search saved facts and past conversations by keywords."""
        audience = await self._audience(turn := context.scope.turn)
        facts = await self._store.search(audience, query, FOUND_FACTS, turn.meter)
        forgotten = await self._store.forgotten(audience)
        passages, tainted = await past.search(self._db, audience, forgotten, query, FOUND_PASSAGES)
        references = [*(fact.id for fact in facts), *passages]
        return _result("Found:" if references else "Nothing was found.", references, untrusted=tainted)

    async def remember(self, context: Context, fact: str, replaces: _Ids, core: bool = False) -> Result:
        """Save one lasting fact when asked to, as a sentence that stands alone. replaces: ids of facts that it outdates. core: it matters in every conversation."""  # noqa: E501
        audience = await self._audience(turn := context.scope.turn)
        if audience.off or await self._db.read(on_since, turn.requester.person_id) == float("inf"):
            raise ToolError("This person has turned memory off. They can send /memory on")
        if not 0 < len(fact := " ".join(fact.split())) <= MOST_CHARACTERS:
            raise ToolError(f"A fact has 1 to {MOST_CHARACTERS} characters")
        draft = Draft(fact, "tool", turn.requester.person_id, turn.id, core, _possible(replaces))
        return _result("Saved.", await self._store.add(audience, [draft], turn.meter))

    async def forget(self, context: Context, ids: list[int]) -> Result:
        """Erase saved facts by id, when asked to."""
        if not (count := await self._store.forget(await self._audience(context.scope.turn), _possible(ids))):
            raise ToolError("No fact of this chat has such an id. Only an admin's /memory changes the workspace's")
        return _result(f"Erased {count} of {len(ids)}. What repeated them now reads as forgotten.")
