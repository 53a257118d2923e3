"""Erases everything about one person. Each step can be repeated, and they stay listed until the last."""

import asyncio
import os
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from sqlalchemy import Connection

from agent.mcp.toolset import Mcp
from agent.memory.toolset import Memory
from commands.voice import later
from hub.services import chat_erasing, people
from hub.services.core import Actor, Hub, Problem, note, require_admin
from skills.shelf import Shelf
from storage import conversations, direct_erasing, files, personal, personal_words
from storage import turns as turn_queries
from storage.conversations import Conversation
from storage.direct_erasing import Doomed
from storage.personal import Subject
from storage.personal_words import Part
from storage.tables.core import transcript, turns
from storage.tables.teams import chat_lines
from storage.windows import windows

AT_ONCE = 50


async def erase(hub: Hub, actor: Actor, person_id: int) -> None:
    require_admin(actor)
    if (await people.get(hub, actor, person_id)).owner:
        raise Problem(409, later("The owner cannot be erased. Unlink the other accounts first, and erase those."))
    who = await hub.db.read(personal.find, person_id)
    await hub.db.write(note, actor, "person.erase", f"#{person_id}", who.workspace_id)
    await asyncio.shield(hub.shop.background.spawn(_erase(hub, who)))  # even if the caller hangs up


async def _erase(hub: Hub, who: Subject) -> None:
    db, seen = hub.db, 0
    while True:
        newest = await db.write(personal.shut_out, who)
        who = who._replace(private=await db.read(personal.private_of, who.id))
        for here in who.private:
            await chat_erasing.erase(hub, here)
        parts = await personal_words.find(db, who, seen)
        async for window in windows(db, chat_lines):  # before a new thread could read them
            await db.write(personal_words.erase_lines, who, window)
        for conversation_id, part in parts.items():
            await _erase_in_group(hub, who, await db.read(conversations.get, conversation_id), part)
        await _forget(hub, who)
        if await db.write(personal.finish, who, seen := newest):
            return


async def _erase_in_group(hub: Hub, who: Subject, here: Conversation, part: Part) -> None:
    def leave(db: Connection) -> tuple[bool, Sequence[int]]:
        if to := chat_erasing.cut_off(db, hub, here, but=who.ids):
            chat_erasing.apologise(db, to)
        personal_words.withhold(db, here.id, part)
        return bool(turn_queries.running(db, here.id)), direct_erasing.leave_threads(db, here)

    db, sent = hub.db, set[str]()
    running, old = await db.write(leave)
    hub.shop.courier.wake(here)
    await chat_erasing.wind_down(hub, here, running=running)
    for thread_id, paths in (await files_in_group(hub, part)).items():
        await asyncio.to_thread(_remove, hub.shop.files.thread(thread_id), paths)
    for thread_id in old:
        async for window in windows(db, transcript, transcript.c.thread_id == thread_id):
            await db.write(personal_words.erase_in_thread, who, part, thread_id, window)
    for ids in batched(part.turns, AT_ONCE):
        sent |= await db.write(direct_erasing.erase_traces_of_turns, here, turns.c.id.in_(ids))
    for ids in batched(part.quoting, AT_ONCE):
        await db.write(personal_words.unquote, ids)
    await chat_erasing.wipe(hub.shop, Doomed(here, (), part.messages, whole=False), sent)


async def files_in_group(hub: Hub, part: Part) -> dict[int, set[str]]:
    found: dict[int, set[str]] = {}
    for ids in batched(part.turns, AT_ONCE):
        for thread_id, path in await hub.db.read(personal_words.files_of, ids):
            found.setdefault(thread_id, set()).add(path)
        await asyncio.sleep(0)
    return found


def _remove(folder: Path, paths: set[str]) -> None:
    for each in files.walk(folder):
        if each.is_file and each.path in paths:
            os.unlink(each.name, dir_fd=each.folder)


async def _forget(hub: Hub, who: Subject) -> None:
    """Through the toolsets, which know where else these are held."""
    db, memory = hub.db, hub.toolset(Memory)
    for audience in await db.read(personal.own_memories, who):
        await memory.clear(audience)
    for audience, given in (await db.read(personal.facts_given, who)).items():
        for ids in batched(given, AT_ONCE):
            await memory.store.forget(audience, ids)
    for name in await db.read(personal.secret_names, who):
        for each in who.ids:
            await hub.toolset(Mcp).set_secret(each, name, None)
    for digest in await db.read(personal.drafts, who, only_theirs=True):
        await chat_erasing.remove_folder(Shelf(hub.home.root).version(digest))
