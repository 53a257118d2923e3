"""Whether this process should be given work."""

import asyncio
import shutil
from contextlib import suppress

from hub.config.live import Config
from hub.turns.queue import Queue
from storage import accounts
from storage.database import Database, Unavailable

LEAST_FREE_BYTES = 4 << 20  # what SQLite's log holds between checkpoints
PATIENCE_SECONDS = 2.0


class Readiness:
    def __init__(self, db: Database, queue: Queue, config: Config) -> None:
        self._db, self._queue, self._home = db, queue, config.home.root
        self._probes: dict[str, asyncio.Task[bool]] = {}

    async def obstacles(self) -> list[str]:
        """Any of database, disk and draining."""
        for name, probe in (("database", self._database_works), ("disk", self._disk_has_room)):
            if name not in self._probes or self._probes[name].done():  # callers share one that hangs
                self._probes[name] = asyncio.create_task(probe())
        probes = dict(self._probes)
        await asyncio.wait(probes.values(), timeout=PATIENCE_SECONDS)
        failing = [name for name, probe in probes.items() if not (probe.done() and probe.result())]
        return failing + ["draining"] * self._queue.draining

    async def _database_works(self) -> bool:
        with suppress(Unavailable):
            await self._db.read(accounts.default_workspace)
        return not self._db.failing.is_set()  # which only a write clears

    async def _disk_has_room(self) -> bool:
        try:
            return (await asyncio.to_thread(shutil.disk_usage, self._home)).free >= LEAST_FREE_BYTES
        except OSError:  # a shared volume has gone
            return False
