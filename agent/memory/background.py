"""Background jobs that read each thread's finished turns once, by a stored cursor."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import structlog
from sqlalchemy import Connection

from agent.contract import Requester, Stored
from agent.memory.audiences import audience_of
from agent.profile import permits
from agent.settings import Sections
from agent.toolset import Resources
from agent.transcript import UNTRUSTED, marks_in
from agent.waiting import set_within
from storage import conversations, memory_past, people
from storage.database import Unavailable
from storage.memory_audience import Audience, on_since
from storage.memory_past import Cursor, PastTurn

log = structlog.get_logger()
KEEPER = "memory_of"  # marks the turns of an agent with its own memory
RETRY_SECONDS = 30.0


class Kept(NamedTuple):
    """A turn that memory may keep something of."""

    turn: PastTurn
    rows: list[Stored]
    who: Requester
    audience: Audience


def is_said(role: str, body: dict[str, Any]) -> bool:
    """Whether it is a person's own words to the bot. An option that a tainted turn offered is not."""
    foreign = "note" in body or "overheard" in body or UNTRUSTED in body.get("marks", ())
    return role == "user" and "text" in body and not foreign


def keepable(db: Connection, settings: Sections, turns: Sequence[PastTurn]) -> list[Kept]:
    """Leaves out what was cleared, and the turns of people whose memory is or was off, or whose role has none."""
    here, kept = conversations.get(db, turns[0].conversation_id), []
    whose = {each: Requester.of(here, people.get(db, each)) for each in {turn.person_id for turn in turns}}
    since = {each: on_since(db, each) for each in whose}
    places: dict[str, tuple[Audience, int]] = {}
    for turn in turns:
        rows, who = [Stored(*row) for row in turn.rows], whose[turn.person_id]
        if (agent := marks_in(rows).get(KEEPER, [""])[-1]) not in places:
            places[agent] = (found := audience_of(db, who, agent)), memory_past.cleared_through(db, found)
        audience, cleared = places[agent]
        allowed = permits(settings.roles.of(who.role).tools, "remember") and not audience.off
        if allowed and turn.id > cleared and turn.started_at > since[turn.person_id]:
            kept.append(Kept(turn, rows, who, audience))
    return kept


class Job(ABC):
    """Works on one thread at a time, and sleeps while none is due."""

    name: str

    def __init__(self, resources: Resources) -> None:
        self.resources, self.db = resources, resources.db
        self._due: dict[int, float] = {}
        self._wake, self._next = asyncio.Event(), float("inf")

    @property
    @abstractmethod
    def delay(self) -> float:
        """Seconds from a turn to the work on it."""

    @abstractmethod
    async def take(self, thread_id: int, cursor: Cursor, turns: list[PastTurn]) -> bool:
        """Do the first of these turns, or more, and move the cursor. False leaves the rest for later."""

    def plan(self, thread_id: int, seconds: float, *, postpone: bool = False) -> None:
        at = time.monotonic() + seconds
        self._due[thread_id] = at if postpone else min(at, self._due.get(thread_id, at))
        if at < self._next:
            self._wake.set()

    async def run(self) -> None:
        await self._find_unread()
        while True:
            self._wake.clear()
            self._next = min(self._due.values(), default=float("inf"))
            await set_within(self._next - time.monotonic() if self._due else None, self._wake)
            for thread_id in list(self._due):
                if self._due[thread_id] <= time.monotonic():
                    del self._due[thread_id]
                    await self._supervised(thread_id)

    async def _find_unread(self) -> None:
        after = 0
        while True:
            try:
                if not (page := await self.db.read(memory_past.threads_after, after, self.name)):
                    return
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            for thread_id in (thread_id for thread_id, unread in page if unread):
                self.plan(thread_id, self.delay)
            after = page[-1][0]
            await asyncio.sleep(0)

    async def _supervised(self, thread_id: int) -> None:
        try:
            async with self.db.news.only_here(f"memory {self.name} {thread_id}") as mine:
                if not mine:
                    self.plan(thread_id, RETRY_SECONDS)
                while mine and self.resources.settings().memory.enabled and await self._step(thread_id):
                    await asyncio.sleep(0)
        except Unavailable:
            self.plan(thread_id, RETRY_SECONDS)
        except Exception:
            log.exception("memory could not read a thread", job=self.name, thread=thread_id)

    async def _step(self, thread_id: int) -> bool:
        cursor = await self.db.read(memory_past.cursor, thread_id, self.name)
        page = await self.db.read(memory_past.turns_after, thread_id, cursor.last_row)
        if finished := list(takewhile(lambda turn: not turn.running, page)):
            return await self.take(thread_id, cursor, finished)
        if page:
            self.plan(thread_id, self.delay)
        return False
