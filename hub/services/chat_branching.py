"""The transcript is never changed, so going back means copying its start into a new thread."""

import asyncio
from contextlib import suppress
from itertools import batched, groupby
from pathlib import Path

from agent.folders import AREAS, MOUNT, Folders
from commands.voice import later
from hub.api.types.chat import NewMessage, NewThread, Rerun, Run, Thread
from hub.services import chat, chat_files
from hub.services.core import Actor, Hub, Problem
from storage import direct_history, scopes
from storage.direct import Chat
from storage.direct_history import Rows

MOST_TURNS = 1000
MOST_FILE_BYTES = 100 << 20
_NO_MESSAGE = later("There is no such message in this thread's history.")


async def _turn_of(hub: Hub, source: Chat, message_id: str) -> Rows:
    number = message_id.partition("-")[0]
    if number.isascii() and number.isdecimal() and len(number) < 18:
        rows = await hub.db.read(direct_history.entries, source.thread_id, int(number), int(number))
        if rows:
            return rows
    raise Problem(404, _NO_MESSAGE)


async def branch(hub: Hub, actor: Actor, thread_id: chat.Id, through: str = "") -> Thread:
    """A new thread with the turns up to that message's, or with all, and the files as they are now."""
    source = await chat.own_chat(hub, actor, thread_id)
    before = (await _turn_of(hub, source, through))[0].turn_id + 1 if through else None
    return await _copy(hub, actor, source, before)


async def rerun(hub: Hub, actor: Actor, thread_id: chat.Id, again: Rerun, locale: str = "") -> Run:
    """Ask a turn's question again, or another in its place, in a new thread."""
    source = await chat.own_chat(hub, actor, thread_id)
    rows = await _turn_of(hub, source, again.message)
    asked = [row.body for row in rows if row.role == "user" and "note" not in row.body]
    # An approval holds once, and an option that a tainted turn offered must not come back as the person's own words.
    if not asked or (again.text is None and any("approved" in body or body.get("marks") for body in asked)):
        raise Problem(409, later("That turn cannot be run again. Go back to an earlier message."))
    text = "\n\n".join(body.get("text", "") for body in asked) if again.text is None else again.text
    paths = [path for body in asked for path in body.get("files", ())]
    if not (text.strip() or paths):
        raise Problem(422, chat.NOTHING_TO_SEND, "text")
    thread, files = await _copy(hub, actor, source, rows[0].turn_id, frozenset(paths)), []
    for path in paths:
        with (
            suppress(Problem),
            await chat_files.open_file(hub, actor, thread_id, path) as file,
        ):  # the agent may have removed it
            files.append((await chat_files.upload(hub, actor, thread.id, Path(path).name, chat_files.chunks(file))).id)
    return await chat.send(hub, actor, thread.id, NewMessage(text=text, files=files[:100]), locale)


async def _copy(
    hub: Hub, actor: Actor, source: Chat, before: int | None, left_out: frozenset[str] = frozenset()
) -> Thread:
    found = await hub.db.read(direct_history.last_turns, source.thread_id, before, MOST_TURNS + 1)
    if len(found) > MOST_TURNS:
        raise Problem(413, later("A branch can copy at most {count} turns."), count=MOST_TURNS)
    turn_ids, rows = [turn.id for turn in reversed(found) if turn.state != "running"], []
    for some in batched(turn_ids, 50):
        rows += await hub.db.read(direct_history.entries, source.thread_id, some[0], some[-1])
        await asyncio.sleep(0)
    void = {each for row in rows if row.role == "void" for each in (row.turn_id, *row.body.get("also", ()))}
    kept = (row for row in rows if row.role != "summary" and row.turn_id not in void)
    past = [[(row.role, row.body) for row in turn] for _, turn in groupby(kept, lambda row: row.turn_id)]
    chosen = await hub.db.read(direct_history.chosen, scopes.conversation(source.conversation_id))
    new = NewThread(title=source.title if past else "", metadata={"branched_from": source.uuid})
    thread = await chat.create_thread(hub, actor, new, chosen=chosen)
    copy = await chat.own_chat(hub, actor, thread.id)
    await chat.seed(hub, actor, copy, past)
    folders = [Folders(hub.shop.files.thread(each.thread_id)) for each in (source, copy)]
    await asyncio.to_thread(_copy_files, folders[0], folders[1], left_out)
    return thread


def _copy_files(source: Folders, target: Folders, left_out: frozenset[str]) -> None:
    for area in AREAS:
        with suppress(OSError):  # past the limit of files
            for path in (path for path in source.walk(f"{MOUNT}/{area}") if path not in left_out):
                with suppress(OSError):  # too large, or gone meanwhile
                    target.write(path, source.read(path, MOST_FILE_BYTES))
