"""PostgreSQL over asyncpg."""

from collections.abc import Callable
from typing import Concatenate, Self

from sqlalchemy import Connection, func, make_url, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from storage.database import ENGINE_OPTIONS, Database, P, StorageError, T, Unavailable
from storage.migrate import migrate

try:
    import asyncpg  # type: ignore[import-untyped]
except ImportError as error:
    raise StorageError("database.url needs Hubbub's `postgres` extra: pip install '.[postgres]'") from error

SERVICE_LOCK = 0x48554242
PASSING_STATES = ("08", "40", "53", "57", "58")  # connection, deadlock, resources, shutdown, I/O
FAILURES = (OSError, PoolTimeout, DBAPIError, asyncpg.PostgresError, asyncpg.InterfaceError)


class Postgres(Database):
    def __init__(self, engine: AsyncEngine, lock: AsyncConnection) -> None:
        self._writer, self._lock = engine, lock
        self._reader = engine.execution_options(isolation_level="AUTOCOMMIT")

    @classmethod
    async def open(cls, url: str, *, only_read: bool) -> Self:
        # asyncpg reads the URL itself, so that libpq's options such as sslmode work.
        engine = create_async_engine(
            "postgresql+asyncpg://", async_creator=lambda: asyncpg.connect(url), pool_size=10, **ENGINE_OPTIONS
        )
        where = make_url(url).set(query={}).render_as_string()
        lock = None
        try:
            lock = await engine.connect()
            if not only_read:
                if not await lock.scalar(select(func.pg_try_advisory_lock(SERVICE_LOCK))):
                    raise StorageError("another Hubbub is using it")
                await lock.run_sync(migrate)
            await lock.commit()
        except (StorageError, *FAILURES) as error:
            if lock:
                await lock.close()
            await engine.dispose()
            raise StorageError(f"{where} cannot be opened: {getattr(error, 'orig', error)}") from error
        return cls(engine, lock)

    async def read(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run(self._reader, lambda db: query(db, *args, **kwargs))

    async def write(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run(self._writer, lambda db: query(db, *args, **kwargs))

    async def close(self) -> None:
        await self._lock.close()
        await self._writer.dispose()


async def _run(engine: AsyncEngine, query: Callable[[Connection], T]) -> T:
    try:
        async with engine.begin() as connection:
            return await connection.run_sync(query)
    except FAILURES as error:
        if isinstance(error, DBAPIError) and not error.connection_invalidated:
            state = getattr(error.orig, "sqlstate", None) or "08"
            if not state.startswith(PASSING_STATES):
                raise
        raise Unavailable(str(getattr(error, "orig", error))) from error
