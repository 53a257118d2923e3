"""Deletes a conversation's history and files."""

import asyncio
from collections.abc import Container, Iterable
from contextlib import suppress
from itertools import batched, chain, product
from pathlib import Path

import structlog
from sqlalchemy import Connection

from commands.voice import later
from hub import records
from hub.direct import Direct
from hub.records import Recipient
from hub.services.core import Actor, Hub, Problem, note, require_admin
from hub.turns.turn import Workshop
from storage import conversations, direct_erasing, inbox, inspecting, turns
from storage import files as stored_files
from storage.accounts import DIRECT
from storage.conversations import Conversation
from storage.direct_erasing import BATCH, Doomed

log = structlog.get_logger()
WIND_DOWN_SECONDS = 5
ELSEWHERE_SECONDS = 1  # for a turn in another process, which cannot be watched


async def delete_conversation(hub: Hub, actor: Actor, thread_id: int) -> None:
    """That thread and the others of its chat, on any platform. A chat that is written to again starts empty."""
    reader = inspecting.Reader(actor.person.id, actor.scope, actor.admin)
    if not (found := await hub.db.read(inspecting.described, reader, [thread_id])):
        raise Problem(404, later("There is no such conversation."))
    require_admin(actor)
    here = await hub.db.read(conversations.get, found[0].conversation_id)
    subject = f"{thread_id} {here.account.name}:{here.chat}"
    await hub.db.write(note, actor, "conversation.delete", subject, here.account.workspace_id)
    await erase(hub, here, tell=here.account.platform != DIRECT)


async def erase(hub: Hub, here: Conversation, *, tell: bool = False) -> None:
    # A caller who hangs up must not leave it half done.
    await asyncio.shield(hub.shop.background.spawn(_erase(hub, here, tell=tell)))


async def _erase(hub: Hub, here: Conversation, *, tell: bool) -> None:
    to, doomed = await hub.db.write(lambda db: (cut_off(db, hub, here), direct_erasing.halt(db, here)))
    await wind_down(hub, here, running=bool(to))
    await wipe(hub.shop, doomed)
    for toolset, thread_id in product(hub.toolsets, doomed.threads):
        toolset.thread_ended(thread_id)
    if to and tell:  # only now, or it would go with the rest
        await hub.db.write(apologise, to)
    hub.shop.courier.wake(here)  # a letter that held up the chat may have gone
    if (link := hub.shop.links.by_account.get(here.account.id)) and isinstance(link.channel, Direct):
        link.channel.mirror(here.chat, "", "")


def cut_off(db: Connection, hub: Hub, here: Conversation, but: Container[int] = ()) -> Recipient | None:
    """Who waits for the turn that is running, unless they are one of those people."""
    conversations.epoch(db, here.id)  # takes the row's lock
    if not (turn := turns.running(db, here.id)) or turn.person_id in but:
        return None
    opener, language = inbox.get(db, turn.inbox_id), hub.config.settings.language
    if opener.kind == "job":
        return Recipient(here, language)
    asked = records.inbound(opener)
    return Recipient.answering(asked, here, opener.id, asked.sender.locale, language)


def apologise(db: Connection, to: Recipient) -> None:
    to.queue(db, to.voice.say("I was stopped, as an admin erased part of this chat. Please ask again."), "notice")


async def wind_down(hub: Hub, here: Conversation, *, running: bool) -> None:
    """End a turn that has lost its epoch, and wait until it can write no more files."""
    hub.queue.interrupt(here.id)
    if running and hub.shop.links.shared and here.id not in hub.queue.turns:
        await asyncio.sleep(ELSEWHERE_SECONDS)
    with suppress(TimeoutError):
        async with asyncio.timeout(WIND_DOWN_SECONDS):
            while here.id in hub.queue.turns:
                await asyncio.sleep(0.01)


async def wipe(shop: Workshop, doomed: Doomed, digests: Iterable[str] = ()) -> None:
    """In small commits. Files go before the rows that lead to them, so after a crash it can be done again."""
    db, files, here, sent = shop.db, shop.files, doomed.here, set(digests)
    for thread_id in doomed.threads:
        await remove_folder(files.thread(thread_id))
        while await db.write(direct_erasing.erase_some_of_thread, here, thread_id, sent):
            pass
    for some in batched(doomed.messages, BATCH):
        sent |= await db.write(direct_erasing.erase_messages, here, some)
    staged = await db.write(direct_erasing.finish, here, sent) if doomed.whole else ()
    sent -= await db.read(direct_erasing.awaited_files) if sent else set()
    theirs = set(map(str, doomed.messages))
    unread = (path for path in files.incoming.glob("*") if path.stem in theirs)
    await asyncio.to_thread(remove, chain(unread, map(files.stored, sent), (files.staged / ref for ref in staged)))


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


async def remove_folder(folder: Path) -> None:
    try:
        await asyncio.to_thread(stored_files.remove_folder, folder)
    except OSError as error:
        log.error("files could not be erased: remove them by hand", reason=str(error))
        raise Problem(500, later("Some files could not be erased. Hubbub's log says which.")) from None
