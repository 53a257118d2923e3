"""Everything about one person, as a ZIP file of JSON lines and their files."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator, Container, Iterable
from contextlib import ExitStack, closing, suppress
from itertools import batched
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from sqlalchemy import Connection, Select, select

from agent.memory.toolset import Memory
from commands.voice import later
from hub.keeping.erasing import AT_ONCE, files_in_group
from hub.services import people
from hub.services.core import Actor, Hub, Problem, note, require_admin, require_owner
from skills.shelf import Shelf
from storage import files, personal, personal_words
from storage.personal import Subject
from storage.personal_words import Part, sift
from storage.tables.core import inbox, outbox, threads, transcript
from storage.tables.direct import staged_files
from storage.windows import windows

Rows = list[dict[str, Any]]
_MESSAGES = select(*inbox.c["id", "conversation_id", "chat", "kind", "received_at", "body"]).order_by(inbox.c.id)
_SENT = select(*outbox.c["conversation_id", "inbox_id", "state", "created_at", "body"]).order_by(outbox.c.id)
_TRANSCRIPT = select(*transcript.c["thread_id", "turn_id", "role", "created_at", "body"]).order_by(transcript.c.id)
_UNSHOWN = ("route", "sealed", "attachments")  # they can hold a platform's tokens and signed links


def _rows(db: Connection, query: Select[*tuple[Any, ...]]) -> Rows:
    return [row._asdict() for row in db.execute(query)]


async def export(hub: Hub, actor: Actor, person_id: int) -> IO[bytes]:
    """A temporary file, which the caller closes."""
    require_admin(actor)
    if (await people.get(hub, actor, person_id)).owner:
        require_owner(actor)
    who = await hub.db.read(personal.find, person_id)
    await hub.db.write(note, actor, "person.export", f"#{person_id}", who.workspace_id)
    try:
        return await _written(hub, who)
    except OSError as error:
        raise Problem(507, later("The export could not be written: {reason}"), reason=error.strerror) from error


async def _written(hub: Hub, who: Subject) -> IO[bytes]:
    with ExitStack() as undo:
        file = undo.enter_context(closing(await asyncio.to_thread(hub.shop.files.temporary)))
        archive = undo.enter_context(ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1))
        await _Export(hub, who, archive, await personal_words.find(hub.db, who)).write()
        await asyncio.to_thread(archive.close)
        await asyncio.to_thread(file.flush)
        undo.pop_all()
    return file


class _Export:
    def __init__(self, hub: Hub, who: Subject, archive: ZipFile, parts: dict[int, Part]) -> None:
        self._hub, self._db, self._who, self._archive, self._parts = hub, hub.db, who, archive, parts.values()
        self._private = [here.id for here in who.private]

    async def write(self) -> None:
        hub, db, who = self._hub, self._db, self._who
        records = json.dumps(await db.read(personal.records, who), ensure_ascii=False, indent=2)
        await asyncio.to_thread(self._archive.writestr, "person.json", records)
        own = await db.read(_rows, select(threads.c.id).where(threads.c.conversation_id.in_(self._private)))
        await self._lines("messages", self._messages())
        await self._lines("sent", self._sent())
        await self._lines("transcript", self._transcript([row["id"] for row in own]))
        await self._lines("memory", self._memory())
        folders: dict[int, Container[str] | None] = dict.fromkeys(row["id"] for row in own)
        for part in self._parts:
            folders |= await files_in_group(hub, part)
        for thread_id, only in folders.items():
            await asyncio.to_thread(self._files, f"files/{thread_id}", hub.shop.files.thread(thread_id), only)
        staged = await db.read(_rows, select(staged_files.c.ref).where(who.named_by(staged_files.c.person_id)))
        await asyncio.to_thread(self._files, "files/staged", hub.shop.files.staged, {row["ref"] for row in staged})
        for digest in await db.read(personal.drafts, who):
            await asyncio.to_thread(self._files, f"skills/{digest}", Shelf(hub.home.root).version(digest), None)

    async def _messages(self) -> AsyncIterator[Rows]:
        async for window in sift(self._db, inbox, inbox.c.conversation_id.in_(self._private)):
            yield await self._db.read(_rows, _MESSAGES.where(window))
        for ids in (ids for part in self._parts for ids in batched(part.messages, AT_ONCE)):
            yield await self._db.read(_rows, _MESSAGES.where(inbox.c.id.in_(ids)))

    async def _sent(self) -> AsyncIterator[Rows]:
        async for window in sift(self._db, outbox, outbox.c.conversation_id.in_(self._private)):
            yield await self._db.read(_rows, _SENT.where(window))

    async def _transcript(self, thread_ids: Iterable[int]) -> AsyncIterator[Rows]:
        for thread_id in thread_ids:
            async for window in windows(self._db, transcript, transcript.c.thread_id == thread_id):
                yield await self._db.read(_rows, _TRANSCRIPT.where(window))
        for ids in (ids for part in self._parts for ids in batched(part.turns, AT_ONCE)):
            said = _TRANSCRIPT.where(transcript.c.turn_id.in_(ids), transcript.c.role.in_(["user", "assistant"]))
            rows = await self._db.read(_rows, said)
            yield [row for row in rows if not row["body"].keys() & {"overheard", "note"}]  # those are other people's

    async def _memory(self) -> AsyncIterator[Rows]:
        store = self._hub.toolset(Memory).store
        for audience in await self._db.read(personal.own_memories, self._who):
            yield [fact._asdict() for fact in await store.own(audience)]
        for audience, given in (await self._db.read(personal.facts_given, self._who)).items():
            for ids in batched(given, AT_ONCE):
                yield [fact._asdict() for fact in await store.get(audience, ids)]

    async def _lines(self, name: str, pages: AsyncIterator[Rows]) -> None:
        def write(rows: Rows) -> None:
            for row in rows:
                for key in _UNSHOWN:
                    row.get("body", {}).pop(key, None)
                member.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode())

        with self._archive.open(f"{name}.jsonl", "w", force_zip64=True) as member:
            async for rows in pages:
                if rows:
                    await asyncio.to_thread(write, rows)

    def _files(self, name: str, folder: Path, only: Container[str] | None) -> None:
        for each in files.walk(folder):
            if each.is_file and (only is None or each.path in only):
                path = f"{name}/{each.path}".encode(errors="replace").decode().replace("\\", "_")
                with (
                    suppress(FileNotFoundError, PermissionError),
                    each.open() as file,
                    self._archive.open(path, "w", force_zip64=True) as member,
                ):
                    shutil.copyfileobj(file, member)
