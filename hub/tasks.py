"""Supervised background work."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from typing import Any

import structlog

from storage.database import Database, Query, Unavailable

log = structlog.get_logger()
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 15.0
DATABASE_PAUSE = 3.0
CLEAN_UP_SECONDS = 15.0


def back_off(failures: int) -> float:
    """The pause after that many failures in a row."""
    return float(min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(failures - 1, 20)))


async def insist[**P](db: Database, change: Query[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
    """Write what only this task knows, waiting while the database is down. The change must be safe to repeat."""
    failures = 0
    while True:
        try:
            await db.write(change, *args, **kwargs)
            return
        except Unavailable as error:
            await _pause_after(error, failures := failures + 1, "a write")


async def forever(step: Callable[[], Awaitable[None]]) -> None:
    failures = 0
    while True:
        try:
            await step()
            failures = 0
        except Exception as error:  # noqa: BLE001 - supervised
            await _pause_after(error, failures := failures + 1, step.__qualname__)


async def _pause_after(error: Exception, failures: int, work: object) -> None:
    if isinstance(error, Unavailable):
        log.warning("waiting for the database", work=work)
        await asyncio.sleep(min(DATABASE_PAUSE, back_off(failures)))
    else:
        log.error("work failed and will be tried again", work=work, exc_info=error)
        await asyncio.sleep(back_off(failures))


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Again if need be, since a library may turn a cancellation into an error that the task then survives."""
    ended = asyncio.gather(*(doomed := list(tasks)), return_exceptions=True)
    while not ended.done():
        for task in doomed:
            task.cancel()
        await asyncio.wait([ended], timeout=CLEAN_UP_SECONDS)


class Background:
    """Tasks that nobody waits for. Their failures are logged."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any], *, afresh: bool = False) -> asyncio.Task[Any]:
        """With `afresh` it does not log under its starter's trace id."""
        self._tasks.add(task := asyncio.create_task(work, context=contextvars.Context() if afresh else None))
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed", exc_info=error)

    async def close(self) -> None:
        await cancel(self._tasks)


class Lanes[K: Hashable]:
    """At most one worker for each key, alive only while there is work. The work itself is in the database."""

    def __init__(self, step: Callable[[K], Awaitable[bool]]) -> None:
        """`step` does the key's next piece of work, and returns False if there was none."""
        self._step = step
        self._workers: dict[K, asyncio.Task[None]] = {}
        self._woken: set[K] = set()
        self._closed = False

    def __contains__(self, key: K) -> bool:
        return key in self._workers

    def __len__(self) -> int:
        return len(self._workers)

    def wake(self, key: K) -> None:
        if key in self._workers:
            self._woken.add(key)
        elif not self._closed:
            # A fresh context, or the worker would log under its waker's trace id.
            self._workers[key] = asyncio.create_task(self._work(key), context=contextvars.Context())

    async def _work(self, key: K) -> None:
        failures = 0
        try:
            while True:
                self._woken.discard(key)
                try:
                    if not await self._step(key) and key not in self._woken:
                        return
                    failures = 0
                except Exception as error:  # noqa: BLE001 - supervised
                    await _pause_after(error, failures := failures + 1, key)
        finally:
            del self._workers[key]

    async def settled(self, key: K | None = None) -> None:
        """Wait until that key has no worker, or until none has."""
        while self._workers if key is None else key in self._workers:
            await asyncio.wait(self._workers.values() if key is None else [self._workers[key]])

    async def close(self) -> None:
        self._closed = True
        await cancel(self._workers.values())
