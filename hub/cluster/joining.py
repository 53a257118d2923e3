"""Makes a service one of several on its database."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import cast

from hub.cluster.dispatch import Dispatch
from hub.cluster.membership import Membership
from hub.cluster.relay import Relays
from hub.cluster.wire import Wire
from hub.config.live import Config
from hub.home import StartError
from hub.tasks import Background, forever
from hub.turns.queue import Queue
from hub.turns.turn import Workshop
from storage.postgres import FAILURES, Postgres


class Cluster:
    def __init__(self, shop: Workshop, queue: Queue, config: Config, *, runs_turns: bool) -> None:
        db = cast(Postgres, shop.db)
        self._home, self._own_work, self.shut_out = config.home.root, Background(), db.shut_out
        self._wire = Wire(db, shop.background)
        self._dispatch = Dispatch(db, queue, config.settings.queue, works=runs_turns)
        shop.links.shared = True
        shop.links.seats = self.membership = Membership(db, shop.links, self._recover, works=runs_turns)
        shop.preview = Relays(db.news, shop.links, shop.preview).open

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self._wire.close)
            try:
                await self._wire.open()
            except FAILURES as error:
                raise StartError(f"the database takes no listener: {error}") from error
            await self.membership.join(self._home)
            stack.push_async_callback(self._leave)
            stack.push_async_callback(self._dispatch.engine.close)
            stack.push_async_callback(self._own_work.close)
            self._own_work.spawn(forever(self._wire.run))
            self._own_work.spawn(forever(self.membership.run))
            yield

    async def start(self) -> None:
        """Begin to take work."""
        await self._dispatch.start()
        for work in (self._dispatch.run(), forever(self.membership.watch), self._prune()):
            self._own_work.spawn(work)

    def drain(self) -> None:
        self.membership.leaving = True
        self._dispatch.engine.take_no_more()

    async def _recover(self, process: str) -> None:
        await self._dispatch.engine.recover(process)
        self._wire.everyone_missed()  # it may have died between a commit and the news of it

    async def _prune(self) -> None:
        async with self.membership.holding("engine"):
            await forever(self._dispatch.prune)

    async def _leave(self) -> None:
        with suppress(*FAILURES):
            async with asyncio.timeout(2):
                await self.membership.leave()
                await self._wire.flush()
