"""Threads in the console and the API. Each is one direct conversation, and only its person can use it."""

import re
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from typing import cast

from pydantic import ValidationError
from sqlalchemy import Connection

from agent.contract import Entry, Said
from agent.profile import MODES, THINKING, Profile, agent_names, models_for
from agent.transcript import assistant_entry, note_entry, user_entry
from channels.messages import Attachment, Inbound, Sender
from commands.registry import COMMANDS
from commands.voice import later
from hub.api.types.chat import (
    Earlier,
    Event,
    Goal,
    Message,
    NewMessage,
    NewThread,
    Run,
    Subagent,
    Thread,
    ThreadChange,
    ThreadState,
)
from hub.api.types.paging import Page
from hub.direct import Direct
from hub.services import chat_history, chat_runs
from hub.services.chat_erasing import erase
from hub.services.core import Actor, Hub, Problem
from storage import choices, conversations, direct, direct_history, goals, inbox, scopes, turns
from storage.database import sync
from storage.direct import Chat

Id = str | uuid.UUID
NOTHING_TO_SEND = later("Write something, or attach a file.")
BAD_CURSOR = later("That cursor is not one of ours.")


async def own_chat(hub: Hub, actor: Actor, thread_id: Id) -> Chat:
    with suppress(ValueError):
        if chat := await hub.db.read(direct.find, actor.person.id, str(uuid.UUID(str(thread_id)))):
            return chat
    raise Problem(404, later("There is no such thread."))


async def channel(hub: Hub, actor: Actor) -> Direct:
    return cast(Direct, (await hub.direct(actor.workspace_id)).channel)


def _thread(chat: Chat) -> Thread:
    times = {"created_at": chat.created_at, "updated_at": chat.updated_at}
    return Thread(id=chat.uuid, title=chat.title, metadata=chat.details, busy=chat.busy, **times)


async def create_thread(
    hub: Hub, actor: Actor, new: NewThread | None = None, *, chosen: Mapping[str, str] | None = None
) -> Thread:
    """A 409 if its id is taken. `chosen` are stored unchecked, so they must not come from outside."""
    new = new or NewThread()
    account, name = (await hub.direct(actor.workspace_id)).account, str(new.id or uuid.uuid4())
    past = _as_turns(new.messages)

    def create(db: Connection) -> Chat:
        added = direct.add(db, account.id, actor.own_id, name, new.title, new.metadata)
        if not (chat := added and direct.find(db, actor.person.id, name)):
            raise Problem(409, later("A thread with that id exists."), "id")
        for key, value in (chosen or {}).items():
            choices.choose(db, scopes.conversation(chat.conversation_id), key, value)
        return chat

    chat = await hub.db.write(create)
    await seed(hub, actor, chat, past)
    return _thread(chat)


def _as_turns(messages: Sequence[Earlier]) -> list[list[Entry]]:
    past: list[list[Entry]] = []
    for message in messages:
        if not past or (message.role != "assistant" and past[-1][-1].role == "assistant"):
            past.append([])
        if message.role == "user":
            past[-1].append(user_entry(Said(text=message.text, sent_at=time.time())))
        elif message.text:
            past[-1].append(note_entry(message.text) if message.role == "system" else assistant_entry(message.text))
        if not past[-1]:
            past.pop()
    return past


async def seed(hub: Hub, actor: Actor, chat: Chat, past: Sequence[direct.Entries]) -> None:
    for some in batched(past, 50):  # each commit holds the event loop
        here = await hub.db.read(conversations.get, chat.conversation_id)
        await hub.db.write(direct.seed, here, chat.thread_id, actor.person.id, some)


async def get_thread(hub: Hub, actor: Actor, thread_id: Id) -> Thread:
    return _thread(await own_chat(hub, actor, thread_id))


async def list_threads(hub: Hub, actor: Actor, cursor: str | None = None, limit: int = 50) -> Page[Thread]:
    """The last used first."""
    try:
        at, _, number = (cursor or "").partition("_")
        before = (float(at), int(number[:18])) if cursor else None
    except ValueError:
        raise Problem(422, BAD_CURSOR, "cursor") from None
    found = await hub.db.read(direct.newest, actor.person.id, before, limit + 1)
    more = f"{found[limit - 1].updated_at!r}_{found[limit - 1].conversation_id}" if len(found) > limit else None
    return Page(items=[_thread(chat) for chat in found[:limit]], next=more)


async def change_thread(hub: Hub, actor: Actor, thread_id: Id, change: ThreadChange) -> Thread:
    chat = await own_chat(hub, actor, thread_id)
    try:
        merged = ThreadChange(metadata=chat.details | change.metadata).metadata
    except ValidationError:
        raise Problem(422, later("The thread's metadata would grow too large."), "metadata") from None
    await hub.db.write(direct.change, chat.conversation_id, change.title, merged)
    return await get_thread(hub, actor, thread_id)


async def delete_thread(hub: Hub, actor: Actor, thread_id: Id) -> None:
    await erase(hub, await hub.db.read(conversations.get, (await own_chat(hub, actor, thread_id)).conversation_id))


async def profile_in(hub: Hub, actor: Actor, chat: Chat) -> Profile:
    here = await hub.db.read(conversations.get, chat.conversation_id)
    chosen = hub.config.defaults(here.account) | await hub.db.read(choices.in_force, here, actor.person.id)
    return Profile.of(hub.home.root, hub.config.settings, chosen, actor.person.role)


async def thread_state(hub: Hub, actor: Actor, thread_id: Id) -> ThreadState:
    chat = await own_chat(hub, actor, thread_id)
    profile, goal = await profile_in(hub, actor, chat), await hub.db.read(goals.of, chat.thread_id)
    return ThreadState(
        agent=profile.name,
        model=profile.model,
        context_tokens=await hub.db.read(turns.context_tokens, chat.thread_id),
        context_window=next((m.context_window for m in hub.config.settings.models if m.name == profile.model), 0),
        goal=Goal(text=goal.text, state=goal.state, evidence=goal.evidence) if goal else None,
        run=await hub.db.read(direct_history.unfinished, chat.conversation_id),
    )


async def history(hub: Hub, actor: Actor, thread_id: Id, cursor: str | None = None, limit: int = 50) -> Page[Message]:
    """The messages of the latest `limit` turns, oldest first. The cursor leads to earlier ones."""
    chat = await own_chat(hub, actor, thread_id)
    if cursor and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 18):
        raise Problem(422, BAD_CURSOR, "cursor")
    messages, more = await chat_history.page(hub, chat, int(cursor) if cursor else None, limit)
    return Page(items=messages, next=str(more) if more else None)


async def subagents(hub: Hub, actor: Actor, thread_id: Id, turn: int) -> list[Subagent]:
    return await hub.db.read(chat_history.subagents, await own_chat(hub, actor, thread_id), turn)


def run_id_for(key: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, key) if key else uuid.uuid4())


def said_by(actor: Actor, chat: Chat, run_id: str, text: str, locale: str = "") -> Inbound:
    sender = Sender(str(chat.own_id), actor.person.name or "?", locale or actor.person.locale)
    return Inbound(id=run_id, chat=chat.uuid, sender=sender, sent_at=time.time(), text=text)


async def send(hub: Hub, actor: Actor, thread_id: Id, new: NewMessage, locale: str = "") -> Run:
    """Returns once the message is stored. A running turn takes it at its next step."""
    chat, run_id = await own_chat(hub, actor, thread_id), run_id_for(new.key)
    await accept(hub, actor, chat, run_id, new, locale)
    return await chat_runs.report(hub, chat, run_id)


async def ask(hub: Hub, actor: Actor, thread_id: Id, new: NewMessage, locale: str = "") -> Run:
    """Send and wait, with no look at the database until there is something to see."""
    chat, run_id = await own_chat(hub, actor, thread_id), run_id_for(new.key)
    with (await channel(hub, actor)).watch(chat.uuid) as watcher:
        is_new = await accept(hub, actor, chat, run_id, new, locale)
        return await chat_runs.wait(hub, watcher, chat, run_id, just_sent=is_new)


async def accept(
    hub: Hub,
    actor: Actor,
    chat: Chat,
    run_id: str,
    new: NewMessage,
    locale: str = "",
    prepare: Callable[[], Awaitable[None]] | None = None,
) -> bool:
    """False if it was stored before. `prepare` is only for a message that is new and sound."""
    if not (new.text.strip() or new.files):
        raise Problem(422, NOTHING_TO_SEND, "text")
    if new.key and await hub.db.read(inbox.find, chat.account_id, chat.uuid, run_id) is not None:
        await hub.db.write(sync)  # the first request may not have come so far
        return False
    staged = await hub.db.read(direct.staged, chat.conversation_id, new.files) if new.files else {}
    if set(new.files) - set(staged):
        raise Problem(422, later("An upload is unknown, or over a day old. Upload it again."), "files")
    if prepare:
        await prepare()
    await _choose(hub, actor, chat, {key: name for key, name in new.choices.items() if name})
    files = [staged[ref] for ref in dict.fromkeys(new.files)]
    attached = tuple(Attachment(file.ref, file.name, size=file.size) for file in files)
    message = replace(said_by(actor, chat, run_id, new.text, locale), attachments=attached)
    if not all(await (await channel(hub, actor)).inbox.accept(message)):
        raise Problem(403, later("That message was not admitted."))
    return True


def options(hub: Hub, actor: Actor, key: str) -> Sequence[str]:
    """What this person may choose as their agent, model, mode or thinking."""
    settings, role = hub.config.settings, actor.person.role
    if not COMMANDS[key].open_to(role, settings):
        return ()
    if key == "agent":
        return agent_names(hub.home.root, settings)
    return {"model": models_for(settings, role), "mode": [*MODES], "think": [*THINKING]}[key]


async def current_choices(hub: Hub, actor: Actor, chat: Chat) -> dict[str, str]:
    now = await profile_in(hub, actor, chat)
    return {"agent": now.name, "model": now.model, "mode": now.mode, "think": now.think}


async def _choose(hub: Hub, actor: Actor, chat: Chat, wanted: Mapping[str, str]) -> None:
    if not wanted:
        return
    current = await current_choices(hub, actor, chat)
    for key, name in wanted.items():
        if name != current[key] and name not in options(hub, actor, key):
            raise Problem(422, later("You cannot choose {name} as {key}."), "choices", name=name, key=key)
    if any(name != current[key] for key, name in wanted.items()):
        for key, name in wanted.items():
            await hub.db.write(choices.choose, scopes.conversation(chat.conversation_id), key, name)


async def get_run(hub: Hub, actor: Actor, thread_id: Id, run_id: Id) -> Run:
    return await chat_runs.report(hub, await own_chat(hub, actor, thread_id), str(run_id))


async def follow(hub: Hub, actor: Actor, thread_id: Id, run_id: Id, after: str = "") -> AsyncIterator[Event]:
    """`async for event in await follow(...)`: the run from its start, or from a cursor, to its `End`.

    It works at any time, also after a restart. An assistant message's deltas add up to its text, and precede it.
    """
    chat = await own_chat(hub, actor, thread_id)
    await chat_runs.report(hub, chat, str(run_id))  # a refusal comes now, and not in mid-stream
    return chat_runs.events(hub, await channel(hub, actor), chat, str(run_id), _cursor(after))


async def send_and_follow(
    hub: Hub, actor: Actor, thread_id: Id, new: NewMessage, locale: str = "", after: str = ""
) -> AsyncIterator[Event]:
    chat, run_id, cursor = await own_chat(hub, actor, thread_id), run_id_for(new.key), _cursor(after)
    if any(cursor) and not await hub.db.read(inbox.find, chat.account_id, chat.uuid, run_id):
        raise Problem(422, BAD_CURSOR, "key")  # without its key, the message would be sent a second time
    await accept(hub, actor, chat, run_id, new, locale)
    return chat_runs.events(hub, await channel(hub, actor), chat, run_id, cursor)


def _cursor(after: str) -> tuple[int, int]:
    if not (counts := re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", after or "0.0")):
        raise Problem(422, BAD_CURSOR, "after")
    return int(counts[1]), int(counts[2])


async def wait(hub: Hub, actor: Actor, thread_id: Id, run_id: Id) -> Run:
    chat = await own_chat(hub, actor, thread_id)
    with (await channel(hub, actor)).watch(chat.uuid) as watcher:
        return await chat_runs.wait(hub, watcher, chat, str(run_id))


async def stop(hub: Hub, actor: Actor, thread_id: Id, run_id: Id) -> Run:
    """Drops a run that has not begun. One that has is ended by /stop, and one that is over stays as it is."""
    chat = await own_chat(hub, actor, thread_id)
    row = await hub.db.read(chat_runs.row_of, chat, str(run_id))
    if await hub.db.write(direct.drop_waiting, row.id):
        (await channel(hub, actor)).stored(chat.uuid)
    elif not (await get_run(hub, actor, thread_id, run_id)).over:
        await ask(hub, actor, thread_id, NewMessage(text="/stop"))
    return await get_run(hub, actor, thread_id, run_id)
