"""PostgreSQL over asyncpg."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, Self

from sqlalchemy import Connection, make_url
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from storage.database import ENGINE_OPTIONS, Database, P, StorageError, T
from storage.migrate import migrate

try:
    import asyncpg  # type: ignore[import-untyped]
except ImportError as error:
    raise StorageError("database.url needs Hubbub's `postgres` extra: pip install '.[postgres]'") from error

SERVICE_LOCK = 0x48554242
BAD_DATA = ("22", "23", "54")  # a value, a constraint or a size: any other failure may pass
FAILURES = (OSError, PoolTimeout, DBAPIError, asyncpg.PostgresError, asyncpg.InterfaceError, StorageError)


class Postgres(Database):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        # asyncpg reads the URL itself, so that libpq's options such as sslmode work.
        self._writer = create_async_engine(
            "postgresql+asyncpg://", async_creator=lambda: asyncpg.connect(url), pool_size=10, **ENGINE_OPTIONS
        )
        self._reader = self._writer.execution_options(isolation_level="AUTOCOMMIT")
        self._holder: asyncpg.Connection | None = None  # the session that has the service's lock
        self._locking = asyncio.Lock()

    @classmethod
    async def open(cls, url: str, *, only_read: bool) -> Self:
        opened = cls(url)
        try:
            async with opened._writer.begin() as connection:
                if not only_read:
                    await opened._lock()
                    await connection.run_sync(migrate)
        except FAILURES as error:
            await opened.close()
            where = make_url(url).set(query={}).render_as_string()
            raise StorageError(f"{where} cannot be opened: {getattr(error, 'orig', error)}") from error
        return opened

    async def read(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(self._reader, lambda db: query(db, *args, **kwargs))

    async def write(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(self._writer, lambda db: query(db, *args, **kwargs))

    async def close(self) -> None:
        if self._holder:
            await self._holder.close()
        await self._writer.dispose()

    async def _lock(self) -> None:
        async with self._locking:
            if self._holder and not self._holder.is_closed():
                return
            session = await asyncpg.connect(self._url)
            try:
                if not await session.fetchval("SELECT pg_try_advisory_lock($1)", SERVICE_LOCK):
                    raise StorageError("another Hubbub is using it")
            except BaseException:
                session.terminate()
                raise
            session.add_termination_listener(lambda _: self.failing.set())
            self._holder = session

    async def _run(self, engine: AsyncEngine, query: Callable[[Connection], T]) -> T:
        try:
            if self._holder and self._holder.is_closed():  # the server restarted, and the lock went with the session
                await self._lock()
            async with engine.begin() as connection:
                return await connection.run_sync(query)
        except FAILURES as error:
            if isinstance(error, DBAPIError) and (getattr(error.orig, "sqlstate", "") or "").startswith(BAD_DATA):
                raise
            raise self._unavailable(error) from error
