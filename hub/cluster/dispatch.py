"""The queue's seam, "this has work", where any process may do it."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from itertools import islice
from operator import countOf

import structlog

from hub.cluster.engine import Engine
from hub.config.schema import QueueSettings
from hub.tasks import forever
from hub.turns.queue import JOBS, Queue
from storage import conversations, engine
from storage.database import Unavailable
from storage.news import MISSED
from storage.postgres import Postgres

log = structlog.get_logger()
FEW = 8  # with no more conversations than this, a process does its new work itself and wakes no other
SWEEP_SECONDS = 2
LINGER_SECONDS = 2


class Dispatch:
    def __init__(self, db: Postgres, queue: Queue, limits: QueueSettings, *, works: bool) -> None:
        self._db, self._queue, self._limits, self._works = db, queue, limits, works
        self.engine = Engine(db, self._hold)
        self._held: dict[int, Hashable] = {}  # each conversation, and the share that it counts against
        self._turned_away: dict[Hashable, dict[int, None]] = defaultdict(dict)
        self._new: dict[int, None] = {}
        self._stirred = asyncio.Event()
        self._unheld: set[str] = set()
        self._giving_way: set[int] = set()  # to others, since every slot is taken
        queue.has_work, queue.has_room = self._submit, self._has_room
        self._lingering: set[int] = set()
        db.news.on("work", self._heard)
        db.news.on(MISSED, lambda: self._heard(list(self._held), wanted=False))

    async def start(self) -> None:
        await self.engine.start(self._limits.max_turns, works=self._works)

    async def run(self) -> None:
        await asyncio.gather(forever(self._enqueue), forever(self._sweep))

    def _submit(self, conversation_id: int) -> None:
        if not self._wake_if_held(conversation_id):
            self._new[conversation_id] = None
            self._stirred.set()

    def _wake_if_held(self, conversation_id: int) -> bool:
        if held := conversation_id in self._held:
            self._queue.turns.wake(conversation_id)
        return held

    def _heard(self, with_work: list[int], wanted: bool) -> None:
        for conversation_id in with_work:
            self._wake_if_held(conversation_id)
        if wanted:
            self.engine.wake()

    async def _enqueue(self) -> None:
        await self._stirred.wait()
        self._stirred.clear()
        new, self._new = [*self._new], {}
        with suppress(Unavailable):  # the inbox is read again after an outage
            await self._db.apart(engine.enqueue, new)
        self.engine.wake()
        busy = len(self._held) + len(new) > min(FEW, self._limits.max_turns)
        self._db.news.tell("work", new, busy or self._queue.draining or not self._works)

    async def _hold(self, conversation_id: int) -> None:
        self._held[conversation_id] = None
        try:
            self._queue.turns.wake(conversation_id)
            await self._queue.turns.settled(conversation_id)
            while await self._lingers(conversation_id) or conversation_id in self._queue.turns:
                await self._queue.turns.settled(conversation_id)
        finally:
            self._give_back(self._held.pop(conversation_id, None))
        if self._queue.draining or conversation_id in self._giving_way:
            self._giving_way.discard(conversation_id)
            self._submit(conversation_id)

    async def _lingers(self, conversation_id: int) -> bool:
        """A while longer, if it has a page or an outside agent open here. Such ones take at most half of the slots."""
        threads = {thread for toolset in self._queue.desk.toolsets for thread in toolset.open_threads()}
        leaving = self._queue.draining or conversation_id in self._giving_way
        if not threads or leaving or len(self._lingering) >= self._limits.max_turns // 2:
            return False
        self._lingering.add(conversation_id)
        try:
            with suppress(Unavailable):
                if await self._db.read(conversations.current_thread, conversation_id) not in threads:
                    return False
            if conversation_id not in self._queue.turns:
                share, self._held[conversation_id] = self._held[conversation_id], None
                self._give_back(share)
            await asyncio.sleep(LINGER_SECONDS)
            return True
        finally:
            self._lingering.discard(conversation_id)

    def _room_in(self, share: Hashable) -> int:
        most = max(1, self._limits.max_turns // 2) if share == JOBS else self._limits.max_turns_per_chat
        return max(0, most - countOf(self._held.values(), share))

    def _has_room(self, conversation_id: int, share: Hashable) -> bool:
        """One that had to wait here would keep its slot from other chats, so it waits outside the engine."""
        if before := self._held.get(conversation_id):  # it has had a go
            if len(self._held) >= self._limits.max_turns and conversation_id not in self._lingering:
                self._giving_way.add(conversation_id)
                return False
            if before == share:
                return True
        if not self._room_in(share):
            self._turned_away[share][conversation_id] = None
            return False
        self._held[conversation_id] = share
        self._give_back(before)
        return True

    def _give_back(self, share: Hashable) -> None:
        if share is not None:
            self._call_back(share, 1)

    def _call_back(self, share: Hashable, count: int) -> None:
        waiting = self._turned_away[share]
        for conversation_id in list(islice(waiting, count)):
            del waiting[conversation_id]
            self._submit(conversation_id)
        if not waiting:
            del self._turned_away[share]

    async def _sweep(self) -> None:
        await asyncio.sleep(SWEEP_SECONDS)
        for share in list(self._turned_away):  # those called back may have gone to other processes
            self._call_back(share, self._room_in(share))
        # After a broken session DBOS may count a workflow as ours that it never ran, or cannot record as finished.
        with suppress(Unavailable):
            started = await self._db.apart(engine.started_by, self._db.process)
            before, self._unheld = self._unheld, {each for each in started if started[each] not in self._held}
            if stuck := list(before & self._unheld):
                log.warning("conversations were stuck in the engine, and are queued again", count=len(stuck))
                await self.engine.delete(stuck)
                for each in stuck:
                    self._submit(started[each])

    async def prune(self) -> None:
        await asyncio.sleep(SWEEP_SECONDS)
        with suppress(Unavailable):
            while finished := await self._db.apart(engine.some_finished):
                await self.engine.delete(finished)
                if len(finished) < engine.BATCH:
                    break
