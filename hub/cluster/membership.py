"""This process among the others: its heartbeat, its leases, and taking over from one that has fallen silent."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import structlog

from agent.waiting import set_within
from hub.home import StartError
from hub.links import Links
from hub.seats import Seats
from hub.tasks import insist
from storage import cluster
from storage.cluster import Process
from storage.database import Unavailable
from storage.postgres import Postgres

log = structlog.get_logger()
BEAT_SECONDS = 1.0
SURE_SECONDS = 2.5  # for this long after a beat, nobody can have taken over
CRASHED_SECONDS = 3.0  # of silence, for a process that has no session left
FROZEN_SECONDS = 5.0
MARK_FILE = ".cluster"
CHANGED = "membership"


def _mark(home: Path) -> str:
    """The same for all who share the folder."""
    with suppress(FileExistsError):  # a link is made with its content in one step
        (home / MARK_FILE).symlink_to(secrets.token_hex(8))
    return str((home / MARK_FILE).readlink())


class Membership(Seats):
    def __init__(self, db: Postgres, links: Links, recover: Callable[[str], Awaitable[None]], *, works: bool) -> None:
        """`recover` frees the work of a process that can no longer write."""
        self._db, self._links, self._recover, self._works = db, links, recover, works
        self.peers: list[Process] = []
        self.leaving = False
        self._holders: dict[str, str] = {}
        self._beat_at = self._troubled_at = -FROZEN_SECONDS
        self._beaten, self._hurry = asyncio.Event(), asyncio.Event()
        db.news.on(CHANGED, self._hurry.set)

    async def join(self, home: Path) -> None:
        mark = _mark(home)
        self.peers = [each for each in await self._db.apart(cluster.everyone) if each.connected and not each.gone]
        if any(each.home != mark for each in self.peers):
            raise StartError(f"the other processes on this database do not share {home}: mount one folder for all")
        await self._db.apart(cluster.join, self._db.process, mark, works=self._works)
        self._db.member = True

    async def leave(self) -> None:
        """The others take over as from a process that has died, but at once."""
        with suppress(Unavailable):
            await self._db.apart(cluster.mark_gone, self._db.process)
        self._db.news.tell(CHANGED)

    async def run(self) -> None:
        while True:
            self._hurry.clear()
            try:
                async with asyncio.timeout(FROZEN_SECONDS):
                    await self._beat()
            except Unavailable, TimeoutError:
                self._troubled_at = time.monotonic()
            await set_within(BEAT_SECONDS, self._hurry)

    async def _beat(self) -> None:
        began, me = time.monotonic(), self._db.process
        mine = {link.name: (link.state, link.reason) for link in self._links.chats if link.held}
        if not await self._db.apart(cluster.beat, me, mine):
            self._db.shut_out.set()
            return
        self._beat_at = began
        self.peers = [each for each in await self._db.apart(cluster.everyone) if each.name != me]
        self._holders = await self._db.apart(cluster.holders)
        if time.monotonic() - began > 2 * BEAT_SECONDS:  # the database stalled, for the others too
            self._troubled_at = time.monotonic()
        self.turns_are_run = self._works or any(each.works and not each.gone for each in self.peers)
        theirs = {name: state for each in self.peers if not each.gone for name, state in each.channels.items()}
        for link in self._links.chats:
            if link.standing_by:
                link.state, link.reason = theirs.get(link.name, ("down", "no process holds it"))
        beaten, self._beaten = self._beaten, asyncio.Event()
        beaten.set()

    async def watch(self) -> None:
        await self._beaten.wait()
        for each in filter(self._is_dead, self.peers):
            with suppress(Unavailable):
                await self._take_over(each)

    def _is_dead(self, peer: Process) -> bool:
        # After an outage every heartbeat looks stale.
        silence = min(peer.silent_for, time.monotonic() - self._troubled_at)
        return peer.gone or silence > (FROZEN_SECONDS if peer.connected else CRASHED_SECONDS)

    async def _take_over(self, peer: Process) -> None:
        if not await self._db.apart(cluster.mark_gone, peer.name, CRASHED_SECONDS):
            return
        if not peer.gone:
            log.warning("taking over from a silent process", process=peer.name, frozen=peer.connected)
        if await self._db.apart(cluster.end_sessions, peer.name):
            if peer.connected:
                await self._db.apart(cluster.doubt_sends, peer.name)
            await self._recover(peer.name)
            await self._db.apart(cluster.forget, peer.name)
            self._changed()

    def _changed(self) -> None:
        self._hurry.set()
        self._db.news.tell(CHANGED)

    async def sure(self) -> None:
        while time.monotonic() - self._beat_at > SURE_SECONDS:
            await self._beaten.wait()

    @asynccontextmanager
    async def holding(self, name: str) -> AsyncIterator[None]:
        try:
            while not await self._take(name):
                await self._beaten.wait()
            yield
        finally:
            if not self.leaving:
                await insist(self._db, cluster.release, name, self._db.process)
                self._changed()

    async def _take(self, lease: str) -> bool:
        with suppress(Unavailable):
            if self._holders.get(lease, self._db.process) == self._db.process:
                return await self._db.apart(cluster.take, lease, self._db.process)
        return False
