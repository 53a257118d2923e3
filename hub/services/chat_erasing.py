"""Deletes a conversation's history and files."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from commands.voice import later
from hub.direct import Direct
from hub.services.core import Actor, Hub, Problem, note, require_admin
from hub.turns.turn import Workshop
from storage import conversations, direct_erasing, inspecting
from storage.conversations import Conversation
from storage.direct_erasing import BATCH, Doomed
from storage.files import remove_folder

WIND_DOWN_SECONDS = 5


async def delete_conversation(hub: Hub, actor: Actor, thread_id: int) -> None:
    """That thread and the others of its chat, on any platform. A chat that is written to again starts empty."""
    reader = inspecting.Reader(actor.person.id, actor.scope, actor.admin)
    if not (found := await hub.db.read(inspecting.described, reader, [thread_id])):
        raise Problem(404, later("There is no such conversation."))
    require_admin(actor)
    here = await hub.db.read(conversations.get, found[0].conversation_id)
    subject = f"{thread_id} {here.account.name}:{here.chat}"
    await hub.db.write(note, actor, "conversation.delete", subject, here.account.workspace_id)
    await erase(hub, here)


async def erase(hub: Hub, here: Conversation) -> None:
    # A caller who hangs up must not leave it half done.
    await asyncio.shield(hub.shop.background.spawn(_erase(hub, here)))


async def _erase(hub: Hub, here: Conversation) -> None:
    doomed = await hub.db.write(direct_erasing.halt, here)
    await wind_down(hub, here)
    await wipe(hub.shop, doomed)
    if (link := hub.shop.links.by_account.get(here.account.id)) and isinstance(link.channel, Direct):
        link.channel.mirror(here.chat, "", "")


async def wind_down(hub: Hub, here: Conversation) -> None:
    """End a turn that has lost its epoch, and wait until it can write no more files."""
    hub.queue.interrupt(here.id)
    with suppress(TimeoutError):
        async with asyncio.timeout(WIND_DOWN_SECONDS):
            while here.id in hub.queue.turns:
                await asyncio.sleep(0.01)


async def wipe(shop: Workshop, doomed: Doomed, digests: Iterable[str] = ()) -> None:
    """In small commits. Files go before the rows that lead to them, so after a crash it can be done again."""
    db, files, here, sent = shop.db, shop.files, doomed.here, set(digests)
    for thread_id in doomed.threads:
        await asyncio.to_thread(remove_folder, files.thread(thread_id))
        while await db.write(direct_erasing.erase_some_of_thread, here, thread_id, sent):
            pass
    for start in range(0, len(doomed.messages), BATCH):
        sent |= await db.write(direct_erasing.erase_messages, here, doomed.messages[start : start + BATCH])
    staged = await db.write(direct_erasing.finish, here, sent) if doomed.whole else ()
    sent -= await db.read(direct_erasing.awaited_files) if sent else set()
    theirs = set(map(str, doomed.messages))
    unread = (path for path in files.incoming.glob("*") if path.stem in theirs)
    await asyncio.to_thread(remove, chain(unread, map(files.stored, sent), (files.staged / ref for ref in staged)))


def staging(hub: Hub) -> Path:
    return hub.shop.files.staged


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
