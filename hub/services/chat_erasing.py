"""Deletes a conversation's history and files."""

import asyncio
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from commands.voice import later
from hub.direct import Direct
from hub.services.core import Actor, Hub, Problem, note, require_admin
from storage import conversations, direct_erasing, inspecting
from storage.conversations import Conversation
from storage.direct_erasing import BATCH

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
    """In small commits. The chat stays listed until the last, so after a crash it can be deleted again."""
    doomed, digests, files = await hub.db.write(direct_erasing.halt, here), set[str](), hub.shop.files
    hub.queue.interrupt(here.id)
    with suppress(TimeoutError):
        async with asyncio.timeout(WIND_DOWN_SECONDS):
            while here.id in hub.queue.turns:
                await asyncio.sleep(0.01)
    for thread_id in doomed.threads:
        while await hub.db.write(direct_erasing.erase_some_of_thread, here, thread_id, digests):
            pass
        await asyncio.to_thread(shutil.rmtree, files.thread(thread_id), ignore_errors=True)
    for start in range(0, len(doomed.messages), BATCH):
        digests |= await hub.db.write(direct_erasing.erase_messages, here, doomed.messages[start : start + BATCH])
    unwanted, staged = await hub.db.write(direct_erasing.finish, here, digests)
    await asyncio.to_thread(remove, [*map(files.stored, unwanted), *(staging(hub) / ref for ref in staged)])
    if (link := hub.shop.links.by_account.get(here.account.id)) and isinstance(link.channel, Direct):
        link.channel.mirror(here.chat, "", "")


def staging(hub: Hub) -> Path:
    return hub.home.files / "staged"


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
