"""Runs query functions, which take a connection first, without holding up the event loop."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate
from urllib.parse import parse_qs, urlsplit

import orjson
from sqlalchemy import Connection

from storage.news import News

type Query[**P, T] = Callable[Concatenate[Connection, P], T]


class StorageError(Exception):
    """The database cannot be opened; the message says why."""


class Unavailable(Exception):
    """The database is down or full. The same call may work later."""


def shown_address(url: str) -> str:
    """PostgreSQL's address without its password. Refuses one whose password would be taken for a host or a path."""
    with suppress(ValueError):  # whose own words may hold the password
        parts = urlsplit(url)
        hosts = parts.netloc.rpartition("@")[2]
        parse_qs(parts.query, strict_parsing=True)  # the driver would quote a bad field or port
        ports_fit = all(urlsplit(f"//{host}").port != 0 for host in hosts.split(","))
        stray_at_sign = url.count("@") > min(1, parts.netloc.count("@"))
        if parts.scheme in ("postgres", "postgresql") and ports_fit and not stray_at_sign:
            return f"{parts.scheme}://{hosts}{parts.path}"
    raise ValueError(
        "the address should look like postgresql://user@host:5432/database; "
        "put a password that has @, /, ? or # into PGPASSWORD, and write any other @ as %40"
    )


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


ENGINE_OPTIONS: dict[str, Any] = {
    "json_serializer": _to_json,
    "json_deserializer": orjson.loads,
    "hide_parameters": True,  # errors are logged, and parameters hold what people wrote
}


class Database(ABC):
    def __init__(self) -> None:
        self.failing = asyncio.Event()  # set with each Unavailable, and cleared by whoever sees to the recovery
        self.news = News()

    def _unavailable(self, error: BaseException) -> Unavailable:
        self.failing.set()
        return Unavailable(str(getattr(error, "orig", error)))

    @abstractmethod
    async def read[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """See what is committed."""

    @abstractmethod
    async def write[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """All or nothing, and on disk when it returns. If the caller is cancelled it may still commit.

        On PostgreSQL a query that loses a race is undone and run again.
        """

    async def write_unsynced[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Survives kill -9, but a power cut before the next `write` may undo it. Only for what is then redone."""
        return await self.write(query, *args, **kwargs)

    @abstractmethod
    async def close(self) -> None: ...


def sync(db: Connection) -> None:
    """As a `write`, this puts on disk what `write_unsynced` left. SQLite would not sync an empty commit."""
    if db.dialect.name == "sqlite":
        db.exec_driver_sql("PRAGMA user_version=0")


async def open_database(
    url: str | None, sqlite_file: Path, *, only_read: bool = False, shared: bool = False
) -> Database:
    """Connect and migrate. With `only_read` it changes nothing, so a service may be running.

    With `shared`, on PostgreSQL, others who say so too may have it open.
    """
    if url:
        from storage.postgres import Postgres

        return await Postgres.open(url, only_read=only_read, shared=shared)
    from storage.sqlite import Sqlite

    return Sqlite(sqlite_file, only_read=only_read)
