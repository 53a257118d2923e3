"""Costly things, such as processes, that stay open between turns: bounded in number, and closed when unused."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import structlog

from agent.contract import Turn
from agent.tools.base import ToolError
from agent.toolset import Resources, Toolset

log = structlog.get_logger()
Key = tuple[Hashable, ...]
SAFE_SECONDS = 60  # after its last use, in which a session does not give way to a new one


class _Slot[T]:
    def __init__(self, opening: AbstractAsyncContextManager[T]) -> None:
        self.opened: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold(opening))
        self.task.add_done_callback(self._ended)
        self.users, self.used_at = 0, 0.0
        self.expiry: asyncio.TimerHandle | None = None

    async def _hold(self, opening: AbstractAsyncContextManager[T]) -> None:
        async with opening as thing:
            self.opened.set_result(thing)
            await asyncio.Event().wait()

    def _ended(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if not self.opened.done():
            self.opened.set_exception(error or ToolError("It was closed while it started"))
            self.opened.exception()  # nobody may be waiting any more
        elif error:
            log.warning("a session did not close cleanly", reason=str(error))


class Kept[T]:
    def __init__(self, alive: Callable[[T], bool], refusal: Callable[[int], Exception] | None = None) -> None:
        """Without a `refusal`, any unused thing gives way to a new one, which waits if all are in use."""
        self._alive, self._refusal = alive, refusal
        self._slots: dict[Key, _Slot[T]] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # with those that are still closing
        self._freed = asyncio.Event()

    @property
    def keys(self) -> list[Key]:
        return list(self._slots)

    def get(self, key: Key) -> T | None:
        if (slot := self._slots.get(key)) and slot.opened.done():
            if not slot.opened.exception() and self._alive(slot.opened.result()):
                return slot.opened.result()
            self.drop(*key)
        return None

    @asynccontextmanager
    async def use(
        self, key: Key, opening: Callable[[], AbstractAsyncContextManager[T]], most: int, idle_seconds: float
    ) -> AsyncIterator[T]:
        """Opens it unless it is open and alive."""
        while not self.get(key) and key not in self._slots:
            if len(self._tasks) < most:
                self._slots[key] = _Slot(opening())
                self._tasks.add(task := self._slots[key].task)
                task.add_done_callback(self._closed)
            else:
                self._make_room(most)
                self._freed.clear()
                await self._freed.wait()
        slot = self._slots[key]
        slot.users += 1
        if slot.expiry:
            slot.expiry.cancel()
        try:
            yield await asyncio.shield(slot.opened)
        finally:
            slot.users, slot.used_at = slot.users - 1, time.monotonic()
            if not slot.users and self._slots.get(key) is slot:
                slot.expiry = asyncio.get_running_loop().call_later(idle_seconds, self.drop, *key)
                self.get(key)  # what failed or died frees its place now
                self._freed.set()

    def _closed(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._freed.set()

    def _make_room(self, most: int) -> None:
        if len(self._slots) >= most:
            cold = time.monotonic() - (SAFE_SECONDS if self._refusal else 0)
            if spare := [key for key, slot in self._slots.items() if not slot.users and slot.used_at <= cold]:
                self.drop(*min(spare, key=lambda key: self._slots[key].used_at))
            elif self._refusal:
                raise self._refusal(most)

    def drop(self, *start: Hashable) -> None:
        """Close everything whose key begins so."""
        for key in [key for key in self._slots if key[: len(start)] == start]:
            slot = self._slots.pop(key)
            slot.task.cancel()
            if slot.expiry:
                slot.expiry.cancel()

    async def close(self) -> None:
        self.drop()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def key_for(turn: Turn, *more: Hashable) -> Key:
    """For a session of `Keeping`. That of a job or a sub-agent ends with the turn, as nobody comes back to it."""
    return turn.thread_id if turn.can_ask else f"turn {turn.id}", turn.thread_id, *more


class Keeping(Toolset):
    """A toolset that has sessions open for threads, each under its `key_for`."""

    def __init__(self, resources: Resources, kept: Kept[Any]) -> None:
        super().__init__(resources)
        self.kept = kept
        self._end = resources.db.news.everywhere(f"{type(self).__name__} ends", kept.drop)

    async def run(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            await self.kept.close()

    def finished(self, turn: Turn) -> None:
        self.kept.drop(f"turn {turn.id}")

    def thread_ended(self, thread_id: int) -> None:
        self._end(thread_id)

    def open_threads(self) -> list[int]:
        return [key[0] for key in self.kept.keys if isinstance(key[0], int)]
