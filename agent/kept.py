"""Costly things, such as processes, that stay open between turns: bounded in number, and closed when unused."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from types import ModuleType
from typing import Generic, TypeVar

import structlog

from agent.tools.base import ToolError

log = structlog.get_logger()
T = TypeVar("T")
Key = tuple[Hashable, ...]
SAFE_SECONDS = 60  # after its last use, in which a thing does not give way to a new one


async def imported(module: str, extra: str) -> ModuleType:
    """A module that needs one of Hubbub's extras, imported off the event loop."""
    try:
        return await asyncio.to_thread(importlib.import_module, module)
    except ImportError:
        raise ToolError(f"This needs Hubbub's `{extra}` extra: pip install '.[{extra}]'") from None


class _Slot(Generic[T]):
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


class Kept(Generic[T]):
    def __init__(self, what: str, alive: Callable[[T], bool]) -> None:
        self._what, self._alive = what, alive
        self._slots: dict[Key, _Slot[T]] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # with those that are still closing

    @property
    def threads(self) -> list[int]:
        """For things whose key begins with a thread."""
        return [key[0] for key in self._slots if isinstance(key[0], int)]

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
        if not self.get(key) and key not in self._slots:
            self._make_room(most)
            self._slots[key] = _Slot(opening())
            self._tasks.add(task := self._slots[key].task)
            task.add_done_callback(self._tasks.discard)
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

    def _make_room(self, most: int) -> None:
        if len(self._slots) >= most:
            cold = time.monotonic() - SAFE_SECONDS
            spare = [key for key, slot in self._slots.items() if not slot.users and slot.used_at < cold]
            if not spare:
                raise ToolError(f"All {most} {self._what} are in use. Try again in a minute")
            self.drop(*min(spare, key=lambda key: self._slots[key].used_at))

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
