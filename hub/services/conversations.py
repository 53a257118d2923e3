"""Finding and reading conversations. Opening another person's private one is written to the audit log."""

import asyncio
from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, Row

from agent.memory.words import terms
from commands.voice import later
from hub.api.types.conversations import Conversation, Exchange, Transcript
from hub.api.types.paging import PAGE_SIZE, Page, paged
from hub.services import timelines
from hub.services.commanding import not_found
from hub.services.core import Actor, Hub, Problem, note
from storage import conversations, inbox, inspecting, managing
from storage.inspecting import Reader, Rows

PAGE_ROWS = 80
MOST_ROWS_OF_A_TURN = 500
MOST_TERMS = 8


def _reader(actor: Actor) -> Reader:
    return Reader(actor.person.id, actor.scope, actor.admin)


def _shown(row: Row[*tuple[Any, ...]], *, opened: bool = False) -> Conversation:
    """A title is the start of the first message, so it is as private as that is."""
    return Conversation(**row._asdict() | {"title": row.title if row.free or opened else None})


async def every(hub: Hub, actor: Actor, query: str = "", cursor: int = 0, limit: int = PAGE_SIZE) -> Page[Conversation]:
    """The last used first. Words are never looked for in other people's private conversations."""
    reader, found = _reader(actor), set[int]()
    if query and (wanted := (await asyncio.to_thread(terms, query))[:MOST_TERMS]):
        own = await hub.db.read(managing.own_ids, actor.person.id)
        found = await hub.db.read(inspecting.with_words, reader, own, wanted)
    ids = await hub.db.read(inspecting.newest, reader, query, found, cursor, limit + 1)
    rows = await hub.db.read(inspecting.described, reader, ids)
    return paged([_shown(row) for row in rows], limit, lambda _: rows[limit - 1].last_row)


async def transcript(hub: Hub, actor: Actor, thread_id: int, cursor: int = 0) -> Transcript:
    """The latest exchanges, with the messages that still wait. The cursor leads to earlier ones."""
    if not (found := await hub.db.read(inspecting.described, _reader(actor), [thread_id])):
        raise not_found()
    if not (thread := found[0]).free:
        subject = f"{thread_id} {thread.channel}: {thread.person}"
        await hub.db.write(note, actor, "conversation.read", subject, thread.workspace_id)

    def read(db: Connection) -> Transcript:
        rows = inspecting.rows_before(db, thread_id, cursor, PAGE_ROWS + 1)
        if more := len(rows) > PAGE_ROWS:  # a turn is split only if it alone overfills a page
            rows = [row for row in rows if row.turn_id != rows[-1].turn_id] or rows[:-1]
        by_turn: dict[int, Rows] = defaultdict(list)
        for row in reversed(rows):
            by_turn[row.turn_id].append(row)
        waiting = [] if cursor or thread.parent_turn_id else inbox.in_state(db, thread.conversation_id, "waiting")
        items = timelines.of_turns(db, by_turn) + [timelines.without_turn(db, each) for each in waiting[:20]]
        return Transcript(
            conversation=_shown(thread, opened=True), items=items, next=str(rows[-1].id) if more else None
        )

    return await hub.db.read(read)


def _referred_to(db: Connection, actor: Actor, reference: str) -> tuple[inbox.Message, bool | None] | None:
    """With their access to its conversation. A member reaches no group, but does reach what they asked there."""
    if not (message := inbox.by_trace(db, reference.strip("`.。 ").lower())):
        return None
    free = inspecting.access(db, _reader(actor), message.conversation_id)
    theirs = message.person_id == actor.person.id and message.kind != "overheard"
    if free is None and not (theirs and conversations.get(db, message.conversation_id).group):
        return None
    return message, free


async def is_reference(hub: Hub, actor: Actor, text: str) -> bool:
    return bool(await hub.db.read(_referred_to, actor, text))


async def exchange(hub: Hub, actor: Actor, reference: str) -> Exchange:
    """What happened to one message."""
    if not (found := await hub.db.read(_referred_to, actor, reference)):
        raise Problem(404, later("No message of yours has that reference."))
    message, free = found
    if free is False:
        here = await hub.db.read(conversations.get, message.conversation_id)
        await hub.db.write(note, actor, "message.read", message.trace, here.account.workspace_id)

    def read(db: Connection) -> Exchange:
        if not (turn := message.turn_id):
            return timelines.without_turn(db, message)
        rows = inspecting.rows_of_turn(db, turn, MOST_ROWS_OF_A_TURN)
        [told] = timelines.of_turns(db, {turn: rows}, message)
        return told.model_copy(update={"conversation_id": None, "subagents": []}) if free is None else told

    return await hub.db.read(read)
