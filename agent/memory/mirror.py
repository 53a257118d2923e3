"""Keeps a copy of each fact in an outside service, and searches there.

The database stays the record. Only ids and scores are taken from the service, so it cannot widen an audience.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence

import structlog

from agent.memory.remote import Remote, ServiceError, connect
from agent.memory.settings import ServiceSettings
from agent.toolset import Resources
from agent.waiting import set_within
from storage import memory_copies
from storage.memory_copies import Copy

log = structlog.get_logger()
WRITE_SECONDS = 30.0
HOLD_SECONDS = 60.0  # a copy is left alone this long after an attempt, which may still arrive
RETRY_SECONDS = 10.0
PAUSE_SECONDS = 60.0  # of searching, after a failure, so that only one turn waits for it
SWEEP_SECONDS = 3600.0  # for what a process that died left undone


class Mirror:
    def __init__(self, resources: Resources) -> None:
        self._resources, self._db = resources, resources.db
        self._remotes: dict[ServiceSettings, Remote] = {}
        self._unsettled: set[int] = set()  # shelves
        self._wake = asyncio.Event()
        self._paused_until = 0.0
        self._swept: tuple[ServiceSettings | None, float] = None, 0.0

    @property
    def settings(self) -> ServiceSettings | None:
        memory = self._resources.settings().memory
        return memory.service if memory.enabled else None

    def changed(self, shelves: Iterable[int]) -> None:
        self._unsettled.update(shelves)
        self._wake.set()

    async def similar(self, shelves: Sequence[int], query: str, most: int) -> dict[int, float]:
        """By fact id, how far its score is above the least that counts."""
        if not (settings := self.settings) or time.monotonic() < self._paused_until:
            return {}
        if settings != self._swept[0]:
            self._wake.set()
        try:
            async with asyncio.timeout(settings.timeout):
                found = await (await self._remote(settings)).search(shelves, query, most)
        except (ServiceError, TimeoutError) as error:
            log.warning("memory is searched without its service for a while", reason=str(error) or "it is too slow")
            self._paused_until = time.monotonic() + PAUSE_SECONDS
            return {}
        return {fact: score - settings.least_score for fact, score in found.items()}

    async def _remote(self, settings: ServiceSettings) -> Remote:
        if settings not in self._remotes:
            self._remotes.setdefault(settings, await asyncio.to_thread(connect, settings, self._resources.http))
        return self._remotes[settings]

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                if settings := self.settings:
                    await self._supervised(settings)
                pause = RETRY_SECONDS if self._unsettled else SWEEP_SECONDS
                await set_within(pause if settings else None, self._wake)
        finally:
            await asyncio.gather(*(remote.close() for remote in self._remotes.values()))

    async def _supervised(self, settings: ServiceSettings) -> None:
        try:
            if settings != self._swept[0] or time.monotonic() >= self._swept[1] + SWEEP_SECONDS:
                self._unsettled.update(await self._db.read(memory_copies.shelf_ids))
                self._swept = settings, time.monotonic()
            for shelf in list(self._unsettled):
                await self._settle(settings, shelf)
                await asyncio.sleep(0)
        except (ServiceError, TimeoutError) as error:
            log.warning("facts wait for the memory service", reason=str(error) or "it is too slow")
            await asyncio.sleep(RETRY_SECONDS)
            self._wake.set()
        except Exception:
            log.exception("facts were not copied to the memory service")

    async def _settle(self, settings: ServiceSettings, shelf: int) -> None:
        self._unsettled.discard(shelf)  # before it is read, so that a change meanwhile brings it back
        try:
            left = await self._db.read(memory_copies.unsettled, settings.place, shelf)
        except Exception:
            self._unsettled.add(shelf)
            raise
        if left:
            self._unsettled.add(shelf)
        for fact in [fact for fact, held_until in left.items() if (held_until or 0) < time.time()]:
            await self._copy(await self._remote(settings), Copy(settings.place, shelf, fact))
            self._wake.set()

    async def _copy(self, remote: Remote, copy: Copy) -> None:
        if not (claim := await self._db.write(memory_copies.claim, copy, HOLD_SECONDS)):
            return
        async with asyncio.timeout(WRITE_SECONDS):
            if claim.remote is not None:  # also before a second attempt, or the first could stay as a double
                await remote.remove(copy.shelf_id, copy.fact_id, claim.remote)
            name = claim.text and await remote.put(copy.shelf_id, copy.fact_id, claim.text)
        await self._db.write(memory_copies.settle, copy, name)
