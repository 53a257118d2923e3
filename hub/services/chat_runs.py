"""A run is a message's row in the inbox. The database says what became of it, and a watcher when to look."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection

from agent.waiting import set_within
from commands.voice import later
from hub.api.types.chat import Delta, End, Event, Message, Run, Status, Stored
from hub.direct import Direct, Watcher
from hub.services import chat_history
from hub.services.core import Hub, Problem
from storage import direct_history, inbox
from storage.database import Query, Unavailable
from storage.direct import Chat
from storage.direct_history import Rows

LOOK_SECONDS = 1.0  # for the few changes that send nothing to the chat
COMMAND_LOOK_SECONDS = 0.05  # /stop is one of them
_STATES = {"answered": "done", "cut_short": "done", "running": "running", "waiting": "waiting", "stopped": "stopped"}


class _Seen(NamedTuple):
    run: Run
    row_id: int
    turn: Any
    letters: Rows
    patience: float


async def patiently[**P, T](hub: Hub, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """A run outlasts an outage of the database, so whoever waits for it must too, or they would ask again."""
    while True:
        with suppress(Unavailable):
            return await hub.db.read(query, *args, **kwargs)
        await asyncio.sleep(LOOK_SECONDS)


def row_of(db: Connection, chat: Chat, run_id: str) -> inbox.Message:
    row = inbox.find(db, chat.account_id, chat.uuid, run_id)
    if not (row and row.body and row.conversation_id == chat.conversation_id):
        raise Problem(404, later("There is no such run."))
    return row


def _look(db: Connection, chat: Chat, run_id: str, row_id: int | None = None) -> _Seen:
    row = inbox.get(db, row_id) if row_id else row_of(db, chat, run_id)
    turn = direct_history.turn(db, row.turn_id) if row.turn_id else None
    opener = turn.inbox_id if turn else row.id
    letters = [] if row.state == "waiting" else direct_history.replies(db, row.conversation_id, opener)
    last = letters[-1].body if letters else {}
    facts = {}
    if turn:
        state = _STATES.get(turn.state, "failed")
        facts = {"turn": turn.id, "ending": "" if state == "running" else turn.state, "model": turn.model}
        facts |= {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens}
    elif row.state in ("waiting", "stopped"):
        state = "pending" if row.state == "waiting" else "stopped"
    else:
        state = "failed" if last.get("ending") == "notice" else "done"
    facts |= {"state": state, "text": "" if state == "running" else last.get("text", "")}
    run = Run(id=run_id, thread_id=chat.uuid, trace=row.trace, created_at=row.received_at, **facts)
    return _Seen(run, row.id, turn, letters, COMMAND_LOOK_SECONDS if row.kind == "stop" else LOOK_SECONDS)


async def _told(hub: Hub, seen: _Seen) -> Run:
    for text in (await chat_history.unsealed(hub, seen.letters[-1:])).values():
        seen.run.text = text
    return seen.run


async def report(hub: Hub, chat: Chat, run_id: str) -> Run:
    return await _told(hub, await hub.db.read(_look, chat, run_id))


async def wait(hub: Hub, watcher: Watcher, chat: Chat, run_id: str, *, just_sent: bool = False) -> Run:
    if just_sent:  # there is nothing to see yet
        await set_within(LOOK_SECONDS, watcher.stored)
    row_id = None  # once it is known, the run still ends if its thread is deleted
    while True:
        watcher.stored.clear()
        if (seen := await patiently(hub, _look, chat, run_id, row_id)).run.over:
            return await _told(hub, seen)
        row_id = seen.row_id
        await set_within(seen.patience, watcher.stored)


def _messages(db: Connection, chat: Chat, seen: _Seen) -> tuple[list[Message], list[Message]]:
    """From the transcript, and from the outbox. Each list only ever grows."""
    turn = seen.turn
    rows = direct_history.entries(db, turn.thread_id, turn.id, turn.id) if turn else []
    sent = [*chat_history.delivered(db, chat, seen.letters, rows, turn)]
    if not seen.run.over:  # whatever ends the run comes with its end
        sent = [each for each in sent if each.role not in ("approval", "question")]
    return chat_history.transcribed(rows, turn.started_at if turn else 0), sent


class _Writing:
    """What a follower has been told of the step that the model is writing."""

    def __init__(self) -> None:
        self.shown = self.status = ""

    def up_to(self, text: str, message_id: str) -> Iterator[Event]:
        if text != self.shown:
            restart = not text.startswith(self.shown)
            yield Delta(message_id=message_id, text=text if restart else text[len(self.shown) :], restart=restart)
            self.shown = text

    def stored(self, message: Message, watcher: Watcher) -> Iterator[Event]:
        yield from self.up_to(message.text, message.id)
        if watcher.text.strip() == message.text.strip():  # the turn has yet to clear it
            watcher.text = ""
        self.shown = ""

    def live(self, watcher: Watcher, message_id: str) -> Iterator[Event]:
        if text := watcher.text.strip():
            yield from self.up_to(text, message_id)
        if watcher.status != self.status:
            self.status = watcher.status
            yield Status(text=self.status)


async def events(hub: Hub, channel: Direct, chat: Chat, run_id: str, after: tuple[int, int]) -> AsyncIterator[Event]:
    row, writing = await patiently(hub, row_of, chat, run_id), _Writing()
    said_count, sent_count = after
    with channel.watch(chat.uuid) as watcher:
        while True:
            watcher.stored.clear()
            seen = await patiently(hub, _look, chat, run_id, row.id)
            said, sent = await patiently(hub, _messages, chat, seen)
            for message in said[said_count:]:
                for event in writing.stored(message, watcher) if message.role == "assistant" else ():
                    yield event
                said_count += 1
                yield Stored(cursor=f"{said_count}.{sent_count}", message=message)
            texts = await chat_history.unsealed(hub, seen.letters)
            for message in sent[sent_count:]:
                message.text, sent_count = texts.get(message.id, message.text), sent_count + 1
                yield Stored(cursor=f"{said_count}.{sent_count}", message=message)
            if seen.run.over:
                yield End(run=await _told(hub, seen))
                return
            step = 1 + sum(message.role == "assistant" for message in said)
            while not watcher.stored.is_set():
                watcher.changed.clear()
                silent = not watcher.text
                if seen.turn:
                    for event in [*writing.live(watcher, chat_history.message_id(seen.turn.id, "assistant", step))]:
                        yield event
                if not await set_within(seen.patience, watcher.changed) or silent:
                    break  # what led up to a step's first words goes ahead of them
