"""Drains each conversation's inbox in order, one turn at a time."""

import asyncio
from collections.abc import Callable, Container, Coroutine, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import structlog
from sqlalchemy import Connection

from agent.contract import Outcome
from agent.graph import Agent
from agent.transcript import void_entry
from hub import logs
from hub.config.live import Config
from hub.tasks import Lanes
from hub.turns import goals
from hub.turns.backlog import Backlog
from hub.turns.claiming import Claim, StartJob, claim
from hub.turns.desk import Desk
from hub.turns.gate import Gate
from hub.turns.turn import Turn, Workshop
from storage import conversations, inbox, turns
from storage.conversations import Conversation, StaleEpoch
from storage.database import Unavailable
from storage.inbox import Message

log = structlog.get_logger()
JOBS = "jobs"
RIVAL_SECONDS = 0.25
ALONE_AFTER = 2  # crashes; the third can then be blamed on this turn and no other


class Jobs(Protocol):
    """What the queue needs of the schedules."""

    @property
    def posting(self) -> Container[tuple[int, str]]:
        """The chats, by account, where a job has posted something that their threads do not hold yet."""

    async def settle(self, chat: tuple[int, str]) -> object: ...

    async def carry_out(self, here: Conversation, row: Message, *, alone: bool) -> None: ...


class Queue:
    jobs: Jobs  # set when the schedules are attached

    def __init__(self, shop: Workshop, config: Config, agent: Agent) -> None:
        self._shop, self._db, self._config = shop, shop.db, config
        self._agent = agent
        self._gate = Gate(config.settings.queue.max_turns, config.settings.queue.max_turns_per_chat)
        self._running: dict[int, asyncio.Task[None]] = {}  # by conversation
        self._counted: dict[int, turns.Turn] = {}  # unfinished turns that this process has started
        self._giving_way: set[int] = set()  # conversations whose job is only waiting or reading
        self._make_way = shop.db.news.everywhere("make way", self._make_way_here)
        self.desk = Desk(shop, config, agent.toolsets, self.interrupt)
        self.turns: Lanes[int] = Lanes(self._step)
        self.express: Lanes[int] = Lanes(self._express_step)
        self.draining = False
        self._backlog = Backlog(self.turns, self._gate)
        # The seam. A cluster replaces both, and wakes the lane in whichever process gets the conversation.
        self.has_work: Callable[[int], None] = self._backlog.add
        self.has_room: Callable[[int, Hashable], bool] = lambda conversation_id, share: True
        shop.db.news.on("express", self._hurry_if_held)
        shop.db.news.on_change("interrupt", self._interrupt_the_stopped)

    def submit(self, conversation_id: int) -> None:
        self.has_work(conversation_id)

    def wake(self, conversation_id: int) -> None:
        """For a person's message, which goes ahead of a job."""
        self.has_work(conversation_id)
        self._make_way(conversation_id)

    def hurry(self, conversation_id: int, account_id: int) -> None:
        """For an express row. The account's holder takes it, since every slot for turns may be in use."""
        if not self._hurry_if_held(conversation_id, account_id):
            self._db.news.tell("express", conversation_id, account_id)

    def _hurry_if_held(self, conversation_id: int, account_id: int) -> bool:
        if held := not self._shop.links.shared or bool(self._shop.links.holding(account_id)):
            self.express.wake(conversation_id)
        return held

    def _make_way_here(self, conversation_id: int) -> None:
        if conversation_id in self._giving_way:
            self._running[conversation_id].cancel()

    @contextmanager
    def giving_way(self, conversation_id: int) -> Iterator[None]:
        """A person's message cancels the job that is in this block, which starts again after their turn."""
        self._giving_way.add(conversation_id)
        try:
            yield
        finally:
            self._giving_way.discard(conversation_id)

    async def resume(self, only_account: int | None = None) -> None:
        """Pick up what an earlier process left."""
        work = [(*each, False) for each in await self._db.read(turns.running_conversations)]
        for conversation_id, account_id, express in work + await self._db.read(inbox.waiting_conversations):
            if only_account in (None, account_id):
                self._hurry_if_held(conversation_id, account_id) if express else self.submit(conversation_id)

    async def close(self) -> None:
        """Stop, and take back the attempts of unfinished turns: this is no crash."""
        await self._backlog.feeder.close()
        await self.turns.close()
        await self.express.close()
        with suppress(Unavailable):
            for turn in [*self._counted.values()]:
                await self._db.write(turns.set_attempts, turn.id, turn.attempts - 1)

    def interrupt(self, conversation_id: int) -> None:
        self._interrupt_here(conversation_id)
        self._db.news.tell("interrupt", conversation_id)

    async def _interrupt_the_stopped(self, *named: int) -> None:
        """The news may be late or lost, so the database says which turns those are."""
        for each, turn in [(each, self._counted.get(each)) for each in named or self._counted]:
            if (not turn or await self._db.read(turns.was_stopped, turn.id)) and self._counted.get(each) is turn:
                self._interrupt_here(each)

    def _interrupt_here(self, conversation_id: int) -> None:
        self._counted.pop(conversation_id, None)
        if task := self._running.get(conversation_id):
            task.cancel()

    async def _express_step(self, conversation_id: int) -> bool:
        if not (row := await self._db.read(inbox.next_express, conversation_id)):
            return False
        # In a cluster its account may have passed to another process, which then finds the row too.
        async with self._db.news.only_here(f"express {conversation_id}") as alone:
            if not alone:
                await asyncio.sleep(RIVAL_SECONDS)
            elif not self._shop.links.shared or row == await self._db.read(inbox.next_express, conversation_id):
                await self.desk.handle(row)
        if row.kind == "stop":
            self.submit(conversation_id)
        return True

    async def _step(self, conversation_id: int) -> bool:
        if self.draining or not (found := await self._db.read(_next_work, conversation_id)):
            return False
        conversation, interrupted, head = found
        if (chat := (conversation.account.id, conversation.chat)) in self.jobs.posting:
            await self.jobs.settle(chat)
        first = await self._db.read(inbox.get, interrupted.inbox_id) if interrupted else head[0]
        if not interrupted and not self.has_room(conversation_id, JOBS if first.kind == "job" else chat):
            return False
        alone = interrupted is not None and interrupted.attempts == ALONE_AFTER
        if first.kind == "job":
            await self._supervise(conversation, self.jobs.carry_out(conversation, first, alone=alone))
        elif first.kind == "command":
            await self._supervise(conversation, self.desk.handle(first))
        elif head and (pause := head[-1].pause):
            await asyncio.sleep(pause)
        else:
            await self._supervise(conversation, self._work(conversation, head, alone=alone))
            await asyncio.sleep(0.001)  # its answer leaves before we look for more
        return True

    async def _supervise(self, conversation: Conversation, work: Coroutine[Any, Any, None]) -> None:
        """Run a turn as a task that /stop can cancel without ending the lane."""
        self._running[conversation.id] = task = asyncio.create_task(work)
        try:
            await task
        except StaleEpoch:
            pass
        except asyncio.CancelledError:
            if (lane := asyncio.current_task()) and lane.cancelling():
                raise
        finally:
            del self._running[conversation.id]

    async def _work(self, conversation: Conversation, head: list[Message], *, alone: bool) -> None:
        async with self._gate.enter((conversation.account.id, conversation.chat), alone=alone):
            if not self.draining:
                await (
                    self._judge(conversation, head[0]) if head and head[0].kind == "goal" else self._run(conversation)
                )

    async def run_job(self, here: Conversation, start: StartJob, make: Callable[[Claim], Turn], *, alone: bool) -> None:
        async with self._gate.enter((here.account.id, here.chat, JOBS), alone=alone):  # not a slot of its chat's
            if not self.draining:
                await self._run(here, start, make)

    async def _judge(self, conversation: Conversation, row: Message) -> None:
        structlog.contextvars.bind_contextvars(trace=row.trace)
        await goals.check(self._shop.resources, self._agent.toolsets, conversation, row, self._config)
        self._shop.courier.wake(conversation)

    async def _run(
        self, conversation: Conversation, job: StartJob | None = None, make: Callable[[Claim], Turn] | None = None
    ) -> None:
        settings, count = self._config.settings, conversation.id not in self._counted
        # The messages are safe in the inbox, and whatever the turn does next is synced along with this.
        held = await self._db.write_unsynced(claim, conversation, settings.timezone.key, count=count, job=job)
        if not held:
            return
        self._counted[conversation.id] = held.turn
        held = held._replace(choices=self._config.defaults(conversation.account) | held.choices)
        turn = make(held) if make else Turn(self._shop, conversation, held, settings.language)
        try:
            await turn.open()
            if held.turn.attempts > ALONE_AFTER + 1:
                outcome = Outcome("set_aside", entries=[void_entry()], detail="in flight at three crashes")
            else:
                outcome = await self._agent.run(turn, self._config.models, settings)
            await turn.close(outcome)
        except StaleEpoch, Unavailable:
            raise
        except Exception as error:
            log.exception("turn failed")
            await turn.close(Outcome("failed", entries=[void_entry()], detail=logs.reason(error)))
        finally:
            turn.end_previews()
        self._counted.pop(conversation.id, None)


def _next_work(db: Connection, conversation_id: int) -> tuple[Conversation, turns.Turn | None, list[Message]] | None:
    interrupted = turns.running(db, conversation_id)
    head = [] if interrupted else inbox.head(db, conversation_id)
    return (conversations.get(db, conversation_id), interrupted, head) if interrupted or head else None
