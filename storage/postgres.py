"""PostgreSQL over asyncpg."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Self

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from storage import locks
from storage.database import ENGINE_OPTIONS, Database, Query, StorageError, shown_address
from storage.migrate import is_current, migrate

try:
    import asyncpg  # type: ignore[import-untyped]
except ImportError as error:
    raise StorageError("database.url needs Hubbub's `postgres` extra: pip install '.[postgres]'") from error

SERVICE_LOCK = 0x48554242  # shared by the services, and exclusive for whatever must be alone
BAD_DATA = ("22", "23", "54")  # a value, a constraint or a size: any other failure may pass
RACES = ("23505", "40P01")  # a rival made the same row first, or a deadlock
TRIES = 3
FAILURES: tuple[type[Exception], ...] = (
    OSError,
    PoolTimeout,
    DBAPIError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    StorageError,
)
FAILURES += (asyncpg.InternalClientError,)  # what a session that is ended in mid-use may raise
CONNECT_SECONDS, STATEMENT_SECONDS = 10, 60
IS_MEMBER = "SELECT 1 FROM processes WHERE name = current_setting('application_name') AND NOT gone"


class Postgres(Database):
    def __init__(self, url: str, *, shared: bool) -> None:
        super().__init__()
        self.url, self.process = url, f"hubbub-{secrets.token_hex(6)}"
        self.member = False  # of a cluster, whose other processes can shut this one out
        self.shut_out = asyncio.Event()
        self._writer = self._engine(pool_size=12, max_overflow=0)
        self._reader = self._writer.execution_options(isolation_level="AUTOCOMMIT")
        self._apart = self._engine(pool_size=3, max_overflow=0, isolation_level="AUTOCOMMIT")
        self._holder: asyncpg.Connection | None = None  # the session that has the service's lock
        self._shared, self._locking = shared, asyncio.Lock()

    def _engine(self, **options: object) -> AsyncEngine:
        return create_async_engine("postgresql+asyncpg://", async_creator=self.connect, **options, **ENGINE_OPTIONS)

    async def connect(self) -> asyncpg.Connection:
        """A take-over marks a process and then ends its sessions, so it has none left and gets no more."""
        # asyncpg reads the URL itself, so that libpq's options such as sslmode work.
        patience = STATEMENT_SECONDS if self.member else None  # a fail-over can leave a socket open and silent
        named = {"application_name": self.process}
        session = await asyncpg.connect(
            self.url, server_settings=named, timeout=CONNECT_SECONDS, command_timeout=patience
        )
        try:
            if self.member and not await session.fetchval(IS_MEMBER):
                self.shut_out.set()
                raise StorageError("the other processes have taken over from this one")
        except BaseException:
            session.terminate()
            raise
        return session

    @classmethod
    async def open(cls, url: str, *, only_read: bool, shared: bool = False) -> Self:
        opened = cls(url, shared=shared)
        try:
            async with opened._writer.begin() as connection:
                if not only_read:
                    await connection.run_sync(_migrate_alone)
            if not only_read:
                await opened._writer.dispose()  # its session has no time limit
                await opened._lock()
        except FAILURES as error:
            await opened.close()
            raise StorageError(f"{shown_address(url)} cannot be opened: {getattr(error, 'orig', error)}") from error
        return opened

    async def read[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(self._reader, lambda db: query(db, *args, **kwargs))

    async def write[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(self._writer, lambda db: query(db, *args, **kwargs))

    async def apart[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """With no transaction, on sessions of its own: the others may all be waiting for a frozen process's lock."""
        return await self._run(self._apart, lambda db: query(db, *args, **kwargs))

    async def close(self) -> None:
        if self._holder:
            await self._holder.close()
        await self._writer.dispose()
        await self._apart.dispose()

    async def _lock(self) -> None:
        async with self._locking:
            if self._holder and not self._holder.is_closed():
                return
            session = await self.connect()
            try:
                if not await session.fetchval(f"SELECT pg_try_advisory_lock{'_shared' * self._shared}({SERVICE_LOCK})"):
                    raise StorageError("another Hubbub is using it")
            except BaseException:
                session.terminate()
                raise
            session.add_termination_listener(lambda _: self.failing.set())
            self._holder = session

    async def _run[T](self, engine: AsyncEngine, query: Callable[[Connection], T], tries: int = TRIES) -> T:
        try:
            if self._holder and self._holder.is_closed():  # the server restarted, and the lock went with the session
                await self._lock()
            async with engine.begin() as connection:
                return await connection.run_sync(query)
        except FAILURES as error:
            state = getattr(getattr(error, "orig", None), "sqlstate", None) or ""
            if state in RACES and tries > 1:
                return await self._run(engine, query, tries - 1)
            if state.startswith(BAD_DATA):
                raise
            raise self._unavailable(error) from error


def _migrate_alone(db: Connection) -> None:
    locks.hold(db, "migration")
    if not is_current(db):
        if not db.scalar(select(func.pg_try_advisory_xact_lock(SERVICE_LOCK))):
            raise StorageError("this release changes its tables, so stop the other Hubbub processes first")
        migrate(db)
