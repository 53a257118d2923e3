"""Secrets that are encrypted in the database, with the key kept outside it."""

import asyncio
import os
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, delete, insert, select, update

from storage.database import Database
from storage.tables.mcp import secrets

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

KEY_FILE = "secrets.key"
_C = secrets.c


class Unreadable(Exception):
    """The key is damaged, or is not the one that sealed a secret."""


class Sealer:
    """The key file has one key on each line. The first seals, and any of them opens."""

    def __init__(self, home: Path) -> None:
        self._key_file = home / KEY_FILE

    async def seal(self, value: str) -> str:
        return await asyncio.to_thread(lambda: self._keys.encrypt(value.encode(errors="replace")).decode())

    async def unseal(self, sealed: str) -> str:
        return await asyncio.to_thread(self._open, sealed)

    def _open(self, sealed: str) -> str:
        from cryptography.fernet import InvalidToken

        try:
            return self._keys.decrypt(sealed).decode()
        except InvalidToken:
            raise Unreadable(f"no key in {KEY_FILE} opens a stored secret: restore the file, or set it again") from None

    @cached_property
    def _keys(self) -> MultiFernet:
        from cryptography.fernet import Fernet, MultiFernet

        if not self._key_file.exists():
            # Linked into place, so that the file is whole and private, and of two processes only one makes it.
            with tempfile.NamedTemporaryFile(dir=self._key_file.parent, buffering=0) as draft:
                draft.write(Fernet.generate_key() + b"\n")
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, self._key_file)
        try:
            return MultiFernet([Fernet(key) for key in self._key_file.read_bytes().split()])
        except ValueError:
            raise Unreadable(f"{KEY_FILE} is damaged: each line should be a Fernet key") from None


class Vault(Sealer):
    def __init__(self, db: Database, home: Path) -> None:
        super().__init__(home)
        self._db = db

    async def put(self, owner: str, name: str, value: str) -> None:
        await self._db.write(_put, owner, name, await self.seal(value))

    async def get(self, owner: str, name: str) -> str | None:
        sealed = await self._db.read(_get, owner, name)
        return await self.unseal(sealed) if sealed else None


def _put(db: Connection, owner: str, name: str, sealed: str) -> None:
    if not db.execute(update(secrets).filter_by(owner=owner, name=name).values(sealed=sealed)).rowcount:
        db.execute(insert(secrets).values(owner=owner, name=name, sealed=sealed))


def _get(db: Connection, owner: str, name: str) -> str | None:
    sealed: str | None = db.scalar(select(_C.sealed).filter_by(owner=owner, name=name))
    return sealed


def forget(db: Connection, owner: str, name: str) -> None:
    db.execute(delete(secrets).filter_by(owner=owner, name=name))


def forget_all(db: Connection, owner: str) -> None:
    db.execute(delete(secrets).filter_by(owner=owner))


def names_by_owner(db: Connection) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for owner, name in db.execute(select(_C.owner, _C.name)):
        found.setdefault(owner, set()).add(name)
    return found


def of_person(person_id: int) -> str:
    return f"person:{person_id}"
