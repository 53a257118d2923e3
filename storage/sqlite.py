"""SQLite with group commit.

Statements take microseconds, less than a hop to a thread, so they run on the event loop. The commit waits for the disk,
so unless that is quick it runs in a thread. The writes that arrive meanwhile share the next one.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sqlalchemy import URL, NullPool, create_engine
from sqlalchemy.exc import DatabaseError

from storage.database import ENGINE_OPTIONS, Database, Query, StorageError
from storage.migrate import migrate
from storage.prepared import PreparingConnection

Job = tuple[Callable[[], Any], asyncio.Future[Any]]
BATCH = 64  # bounds how long one batch holds the loop
QUICK_SYNC_SECONDS = 0.0008  # on a disk this quick, the hop to a thread and back costs as much as the wait


def _blames_the_database(error: Exception) -> bool:
    """A damaged file raises the plain DatabaseError, whose other subclasses blame the statement."""
    return type(getattr(error, "orig", error)) in (
        sqlite3.DatabaseError,
        sqlite3.OperationalError,
        sqlite3.InternalError,
    )


class Sqlite(Database):
    def __init__(self, path: Path, *, only_read: bool) -> None:
        super().__init__()
        path.touch(mode=0o600)
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",  # we say where transactions begin
            connect_args={"check_same_thread": False, "timeout": 0.1},
            **ENGINE_OPTIONS,
        )
        try:
            self._writer, self._reader = PreparingConnection(engine), PreparingConnection(engine)
            self._driver = self._writer.driver
            self._driver.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; BEGIN")
            if not only_read:
                migrate(self._writer)
            self._driver.commit()
            self._driver.executescript("PRAGMA foreign_keys=ON; PRAGMA wal_checkpoint(PASSIVE)")
        except (DatabaseError, sqlite3.DatabaseError) as error:
            raise StorageError(f"{path} cannot be opened: {getattr(error, 'orig', error)}") from error
        self._jobs: list[Job] = []
        self._flushing: asyncio.Task[None] | None = None
        self._sync_seconds = QUICK_SYNC_SECONDS  # a moving average
        self._disk = ThreadPoolExecutor(1, "commit")

    async def read[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return query(self._reader, *args, **kwargs)
        except DatabaseError as error:
            if _blames_the_database(error):
                raise self._unavailable(error) from error
            raise

    async def write[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append((lambda: query(self._writer, *args, **kwargs), result))
        self._flushing = self._flushing or asyncio.create_task(self._flush())
        return await result

    async def write_unsynced[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._flushing:  # a sync is being paid for anyway
            return await self.write(query, *args, **kwargs)
        try:
            # Nor a checkpoint, which would wait for the disk on the loop.
            self._driver.executescript("PRAGMA synchronous=NORMAL; PRAGMA wal_autocheckpoint=0; BEGIN IMMEDIATE")
            result = query(self._writer, *args, **kwargs)
            self._driver.commit()
        except Exception as error:
            self._driver.rollback()
            if _blames_the_database(error):
                raise self._unavailable(error) from error
            raise
        finally:
            self._driver.executescript("PRAGMA synchronous=FULL; PRAGMA wal_autocheckpoint=1000")
        return result

    async def close(self) -> None:
        if self._flushing:
            await self._flushing
        self._disk.shutdown()
        self._reader.close()
        self._writer.close()

    async def _flush(self) -> None:
        try:
            while self._jobs:
                batch, self._jobs = self._jobs[:BATCH], self._jobs[BATCH:]
                await self._commit([job for job in batch if not job[1].cancelled()])
        finally:
            self._flushing = None

    async def _commit(self, batch: list[Job]) -> None:
        try:
            self._driver.execute("BEGIN IMMEDIATE")
            outcomes = [self._apply(query) for query, _ in batch]
            if self._sync_seconds < QUICK_SYNC_SECONDS:
                self._sync()
            else:
                await asyncio.get_running_loop().run_in_executor(self._disk, self._sync)
        except (DatabaseError, sqlite3.Error) as error:
            self._driver.rollback()
            outcomes = [self._unavailable(error) for _ in batch]
        for (_, result), outcome in zip(batch, outcomes, strict=True):
            if not result.cancelled():
                (result.set_exception if isinstance(outcome, Exception) else result.set_result)(outcome)

    def _sync(self) -> None:
        began = time.perf_counter()
        self._driver.commit()
        self._sync_seconds += (time.perf_counter() - began - self._sync_seconds) / 8

    def _apply(self, query: Callable[[], Any]) -> Any:
        """The query's result, or its exception. A failed query undoes only itself."""
        self._driver.execute("SAVEPOINT job")
        try:
            outcome = query()
        except Exception as error:  # raised again in the caller's task
            if _blames_the_database(error):
                raise  # a full disk ends the whole transaction
            self._driver.execute("ROLLBACK TO job")
            outcome = error
        self._driver.execute("RELEASE job")
        return outcome
