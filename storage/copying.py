"""Whole databases: snapshots, and copies between SQLite and PostgreSQL. For commands only, since it blocks."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, Table, create_engine, func, insert, inspect, select, text
from sqlalchemy.exc import DBAPIError

from storage import tables
from storage.database import StorageError, shown_address
from storage.migrate import is_current, migrate

Report = Callable[[int, int], object]  # how much is done, and of how much
BATCH = 500
# JSON passes as text, which is quicker and keeps SQL's NULL apart from JSON's null.
_VERBATIM: dict[str, Any] = {
    "json_serializer": lambda value: value,
    "json_deserializer": lambda value: value,
    "hide_parameters": True,
    "poolclass": NullPool,
}


def lasting_tables() -> list[Table]:
    """Parents first. The cluster's own tables are left out, as they describe processes that are running now."""
    modules = [vars(getattr(tables, name)) for name in tables.__all__ if name not in ("cluster", "metadata")]
    shared = {each for module in modules for each in module.values() if isinstance(each, Table)}
    live = {each for each in vars(tables.cluster).values() if isinstance(each, Table)} - shared
    return [table for table in tables.metadata.sorted_tables if table not in live]


@contextmanager
def sqlite_file(path: Path) -> Iterator[Connection]:
    """One transaction on a database that nobody else is using, at this release's schema."""
    engine = create_engine(URL.create("sqlite", database=str(path)), **_VERBATIM)
    path.touch(mode=0o600)
    with engine.begin() as db:
        db.exec_driver_sql("BEGIN")
        migrate(db)
        yield db


class Server:
    """One session with PostgreSQL, for code that has no event loop."""

    def __init__(self, url: str, stack: ExitStack) -> None:
        from sqlalchemy.ext.asyncio import create_async_engine

        from storage import postgres

        try:
            self.name = shown_address(url)
        except ValueError as error:
            raise StorageError(str(error)) from None
        connect = postgres.asyncpg.connect  # type: ignore[attr-defined]
        engine = create_async_engine("postgresql+asyncpg://", async_creator=lambda: connect(url), **_VERBATIM)
        self._postgres, self._loop = postgres, stack.enter_context(asyncio.Runner())
        self._session = engine.execution_options(isolation_level="REPEATABLE READ").connect()
        self._wait(self._session.start())
        stack.callback(lambda: self._wait(self._session.close()))

    def _wait(self, work: Any) -> Any:
        try:
            return self._loop.run(work)
        except self._postgres.FAILURES as error:
            raise StorageError(f"{self.name}: {getattr(error, 'orig', error)}") from error

    def run[T](self, work: Callable[[Connection], T]) -> T:
        """One transaction, which sees the database as it was at its start."""

        async def transaction() -> T:
            async with self._session.begin():
                return await self._session.run_sync(work)

        result: T = self._wait(transaction())
        return result

    def hold(self) -> None:
        """No Hubbub can start on it until the session ends."""
        lock = select(func.pg_try_advisory_lock(self._postgres.SERVICE_LOCK))
        if not self.run(lambda db: db.scalar(lock)):
            raise StorageError(f"Hubbub is running on {self.name}: stop every process first")

    def fill(self, source: Path, report: Report) -> int:
        """From a SQLite file: all of it, or nothing. Returns the number of rows."""

        def load(db: Connection) -> int:
            present = set(inspect(db).get_table_names())
            for table in lasting_tables():
                if table.name in present and db.scalar(select(1).select_from(table).limit(1)):
                    raise StorageError(f"it has data already, in the table {table.name}: use an empty database")
            migrate(db)
            rows = _copy(original, db, report)
            db.execute(text("ANALYZE"))
            return rows

        with sqlite_file(source) as original:
            return self.run(load)

    def snapshot(self, target: Path, report: Report) -> None:
        def unload(db: Connection) -> None:
            if not is_current(db):
                raise StorageError("it is empty, or from an older release: start Hubbub once, or use that release")
            _copy(db, copy, report)

        with sqlite_file(target) as copy:
            self.run(unload)


def snapshot(source: Path, target: Path, report: Report) -> None:
    """Of a SQLite database, whatever its schema, without its free pages. Writers do not wait for it."""
    size = source.stat().st_size

    def tell() -> None:
        report(min(size, target.stat().st_size), size)

    target.touch(mode=0o600)
    with closing(sqlite3.connect(source)) as db:
        db.set_progress_handler(tell, 20_000)
        db.execute("VACUUM INTO ?", [str(target)])
    with closing(sqlite3.connect(target)) as db, db:
        present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        for name in present & tables.metadata.tables.keys() - {table.name for table in lasting_tables()}:
            db.execute(f'DELETE FROM "{name}"')
    report(size, size)


def _copy(source: Connection, target: Connection, report: Report) -> int:
    done, total = 0, sum(source.scalar(select(func.count()).select_from(each)) or 0 for each in lasting_tables())
    for table in lasting_tables():
        with source.execute(select(table).order_by(*table.primary_key).execution_options(yield_per=BATCH)) as rows:
            for batch in rows.partitions():
                target.execute(insert(table), [row._asdict() for row in batch])
                report(done := done + len(batch), total)
        _copy_counter(source, target, table)
    return done


def _copy_counter(source: Connection, target: Connection, table: Table) -> None:
    """Ids name folders, so not even those of deleted rows may come again."""
    if (column := table.autoincrement_column) is None:
        return
    names, sequence = {"table": table.name, "column": column.name}, "pg_get_serial_sequence(:table, :column)"
    if source.dialect.name == "sqlite":
        counted = source.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :table"), names)
        if last := counted or source.scalar(select(func.max(column))):
            target.execute(text(f"SELECT setval({sequence}, :last)"), names | {"last": last})
    elif last := source.scalar(text(f"SELECT pg_sequence_last_value(CAST({sequence} AS regclass))"), names):
        target.execute(text("DELETE FROM sqlite_sequence WHERE name = :table"), names)
        target.execute(text("INSERT INTO sqlite_sequence VALUES (:table, :last)"), names | {"last": last})


FAILURES = (StorageError, sqlite3.Error, DBAPIError, OSError)
