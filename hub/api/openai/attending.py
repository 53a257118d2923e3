"""A run for as long as a request attends it, and the threads that are made for one request. For both protocols."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from fastapi import Request
from sqlalchemy import Connection
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect

from agent.memory.toolset import Memory
from hub.api.streams import EventStream, while_connected
from hub.api.types.chat import Event, Run, Stored
from hub.services import chat, chat_runs
from hub.services.chat_erasing import erase
from hub.services.core import Actor, Hub, Problem
from storage import choices, conversations, direct, langgraph, scopes
from storage.direct import Chat

KEPT_SECONDS = 86400
TIDY_SECONDS, SWEEP_SECONDS = 0.002, 0.1  # the answer goes first
_sweeping: set[int] = set()


async def _discard(hub: Hub, conversation_id: int) -> None:
    await erase(hub, await hub.db.read(conversations.get, conversation_id))


async def _sweep(hub: Hub) -> None:
    """Deletes what was kept for a while, and what a crash left."""
    await asyncio.sleep(SWEEP_SECONDS)
    stale = set(await hub.db.read(langgraph.stale, time.time() - KEPT_SECONDS)) - _sweeping
    _sweeping.update(stale)
    try:
        for conversation_id in stale:
            await _discard(hub, conversation_id)
    finally:
        _sweeping.difference_update(stale)


@dataclass(frozen=True)
class Attended:
    hub: Hub
    actor: Actor
    chat: Chat
    run_id: str
    stops: bool = False  # when the client goes away
    discards: bool = False  # its thread, once it is over

    async def events(self) -> AsyncIterator[Event]:
        return chat_runs.events(self.hub, await chat.channel(self.hub, self.actor), self.chat, self.run_id, (0, 0))

    async def wait(self) -> Run:
        with (await chat.channel(self.hub, self.actor)).watch(self.chat.uuid) as watcher:
            return await chat_runs.wait(self.hub, watcher, self.chat, self.run_id)

    async def unless_left[T](self, request: Request, waiting: Awaitable[T]) -> T:
        try:
            return await while_connected(request.receive, waiting)
        except ClientDisconnect:
            await self.leave()
            raise Problem(499, "The client went away.") from None

    def stream(self, frames: AsyncIterator[bytes], headers: dict[str, str] | None = None) -> EventStream:
        return EventStream(frames, headers=headers, background=BackgroundTask(self.leave))

    async def leave(self) -> None:
        if self.stops or self.discards:
            self.hub.shop.background.spawn(self._tidy())

    async def _tidy(self) -> None:
        await asyncio.sleep(TIDY_SECONDS)
        with suppress(Problem):  # someone has deleted the thread
            run = await (chat.stop if self.stops else chat.get_run)(self.hub, self.actor, self.chat.uuid, self.run_id)
            if self.discards and run.over:
                told = [event.message async for event in await self.events() if isinstance(event, Stored)]
                if not any(message.role in ("file", "approval") for message in told):  # which someone may yet want
                    await _discard(self.hub, self.chat.conversation_id)


async def in_throw_away(
    hub: Hub,
    actor: Actor,
    begin: Callable[[Chat], Awaitable[Attended]],
    past: Sequence[direct.Entries] = (),
    chosen: Mapping[str, str] | None = None,
) -> Attended:
    """Begin a run in a new thread, which memory never reads and which lasts a day at most."""
    account, name = (await hub.direct(actor.workspace_id)).account, str(uuid.uuid4())

    def create(db: Connection) -> Chat:
        """In one commit, so that no crash leaves it as a lasting thread."""
        direct.add(db, account.id, actor.own_id, name, "", {})
        made = cast(Chat, direct.find(db, actor.person.id, name))
        for key, value in (chosen or {}).items():
            choices.choose(db, scopes.conversation(made.conversation_id), key, value)
        if past:
            direct.seed(db, conversations.get(db, made.conversation_id), made.thread_id, actor.person.id, past)
        langgraph.throw_away(db, made.conversation_id)
        hub.toolset(Memory).never_read(db, made.thread_id)
        return made

    here = await hub.db.write_unsynced(create)  # its message's commit follows
    hub.shop.background.spawn(_sweep(hub))
    try:
        return await begin(here)
    except Problem:
        await _discard(hub, here.conversation_id)
        raise
