"""One turn: holds the conversation's epoch, and stores what the agent does."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import structlog
from sqlalchemy import Connection

from agent.budgets import Meter
from agent.contract import Entry, Outcome, Requester, SharedFile, Stored, Usage
from agent.toolset import Resources
from agent.transcript import user_entry
from commands import asking
from commands.general import NO_MODEL
from commands.limits import over_budget
from commands.voice import later
from hub import logs, records
from hub.delivery.courier import Courier
from hub.delivery.previews import Previewer
from hub.links import Link, Links
from hub.records import Recipient
from hub.tasks import Background, back_off
from hub.turns.claiming import Claim
from hub.turns.goals import after_turn
from hub.turns.intake import Intake
from storage import accounts, asks, conversations, inbox, people, turns
from storage.conversations import Conversation, StaleEpoch
from storage.database import Database, Unavailable
from storage.files import Files
from storage.inbox import Message

log = structlog.get_logger()

NOTICES = {
    "cut_short": later("The model reached its length limit. Say “continue” for the rest."),
    "no_model": NO_MODEL,
    "bad_key": later("The model's provider refused Hubbub's key or settings. Please tell an admin. Reference: {trace}"),
    "model_down": later("The model is not answering. Please try again in a moment. Reference: {trace}"),
    "refused": later("The model refused this request. Your next message will start without it. Reference: {trace}"),
    "too_long": later("That is too long for this model. Please send less at a time. Reference: {trace}"),
    "empty": later("The model gave no answer. Please try again. Reference: {trace}"),
    "step_limit": later("I stopped at the limit of steps for one answer. Say “continue” to go on."),
    "looping": later("I stopped because I kept repeating the same step."),
    "set_aside": later("Hubbub stopped three times while handling your message, so I set it aside. Reference: {trace}"),
    "failed": later("Something went wrong while I was answering. Please try again. Reference: {trace}"),
}


@dataclass
class Workshop:
    """What every turn works with."""

    db: Database
    files: Files
    links: Links
    intake: Intake
    courier: Courier
    background: Background
    resources: Resources
    preview: Callable[[Link, Recipient, int], Previewer]  # for a turn with that epoch


class Turn:
    """The agent's `Turn`."""

    def __init__(self, shop: Workshop, conversation: Conversation, claim: Claim, default_language: str) -> None:
        self._shop, self._claim, self._unread, self._conversation = shop, claim, claim.unread, conversation
        self.id, self.thread_id, self.resumed = claim.turn.id, claim.turn.thread_id, bool(claim.spent)
        self._just_claimed = not self.resumed
        self.choices, self.goal, self.group = claim.choices, claim.goal, conversation.group
        self.requester = Requester.of(conversation, claim.person)
        self.meter = Meter(shop.db, shop.resources.settings, self.requester, claim.spent)
        self.can_ask = True
        self.destinations: Sequence[Conversation] = (conversation,)
        self._default_language = default_language
        self._previews: Previewer | None = None

    @property
    def folder(self) -> Path:
        return self._shop.files.thread(self._claim.turn.thread_id)

    async def open(self) -> None:
        opener, shop = self._claim.opener, self._shop
        structlog.contextvars.bind_contextvars(trace=opener.trace)
        message = await shop.intake.named(opener, self._conversation)
        self.choices = {"platform_timezone": message.sender.timezone, **self.choices}  # new at a first message
        locales = (self._claim.person.language, message.sender.locale, self._default_language)
        self.to = Recipient.answering(message, self._conversation, opener.id, *locales)
        if link := shop.links.by_account.get(self._conversation.account.id):
            self._previews = shop.preview(link, self.to, self._claim.epoch)

    def end_previews(self) -> None:
        if self._previews:
            self._previews.close()

    async def _write[T](self, change: Callable[[Connection], T], *, synced: bool = True) -> T:
        def checked(db: Connection) -> T:
            if conversations.epoch(db, self._conversation.id) != self._claim.epoch:
                raise StaleEpoch
            done.append(change(db))
            return done[-1]

        done: list[T] = []
        failures = 0
        while True:
            try:
                return await (self._shop.db.write if synced else self._shop.db.write_unsynced)(checked)
            except Unavailable:
                if done:  # it may have committed, so the turn must resume from what is stored
                    raise
                await asyncio.sleep(back_off(failures := failures + 1))

    async def branch(self) -> Branch:
        thread_id = await self._write(lambda db: conversations.new_thread(db, self._conversation.id, self.id))
        turn = self._claim.turn._replace(thread_id=thread_id)
        return Branch(self._shop, self._conversation, self._claim._replace(turn=turn, unread=[]), self)

    async def read(self, after: int) -> Sequence[Stored]:
        return [Stored(*row) for row in await self._shop.db.read(turns.entries, self._claim.turn.thread_id, after)]

    async def summarise(self, summary: Entry) -> None:
        await self._write(lambda db: turns.add_summary(db, self._claim.turn.thread_id, self.id, summary.body))

    async def take_messages(self) -> None:
        joining = [] if self._unread or self._just_claimed else await self._shop.db.read(self._joining)
        self._just_claimed = False
        if joining:
            self._unread = await self._write(
                lambda db: inbox.take(db, inbox.with_overheard(db, self._joining(db)), self.id)
            )
        if not (rows := self._unread):
            return
        intake = self._shop.intake
        prepared = [await intake.prepare(row, self._conversation, self.folder, self.to.voice) for row in rows]
        notices = [notice for each in prepared for notice in each.notices]
        newest = records.inbound(rows[-1])
        self.to = replace(self.to, reply_to=newest.edit_of or newest.id, route=newest.route)

        def append(db: Connection) -> None:
            turns.append(db, self._claim.turn, [user_entry(each.said, self._claim.zone) for each in prepared])
            inbox.mark(db, rows, "done")
            if notices:
                self.to.queue(db, "\n".join(notices))

        await self._write(append)
        self._unread = []
        if notices:
            self._queued()
        for row in rows:
            await intake.release(row)

    def _joining(self, db: Connection) -> list[Message]:
        head = inbox.head(db, self._conversation.id)
        mine = head and head[0].kind == "message" and head[0].person_id == self._claim.turn.person_id
        return head if mine and not head[-1].pause else []

    async def record(
        self, entries: Sequence[Entry], *, usage: Usage | None = None, text: str = "", files: Sequence[SharedFile] = ()
    ) -> None:
        copies = await self._copy(files)

        def store(db: Connection) -> None:
            self._store(db, entries, usage)
            self.requester = self.requester._replace(role=people.get(db, self.requester.person_id).role)
            if text.strip():
                self.to.queue(db, text)
            for name, copy in copies:
                self.to.queue(db, name, file=copy)

        await self._write(store)
        if text.strip() or files:
            self._queued()

    async def _copy(self, files: Sequence[SharedFile]) -> list[tuple[str, tuple[str, int]]]:
        return [(file.name, await asyncio.to_thread(self._shop.files.store, file.content)) for file in files]

    def _store(self, db: Connection, entries: Sequence[Entry], usage: Usage | None) -> None:
        turns.append(db, self._claim.turn, entries)
        if usage:
            self.meter.book(db, usage)
            latest = {} if isinstance(self, Branch) else {"model": usage.model, "context_tokens": usage.tokens}
            latest |= {"costs": self.meter.own.money} if usage.currency else {}
            turns.spend(db, self.id, usage.input_tokens, usage.output_tokens, usage.cached_tokens, latest)

    def _queued(self) -> None:
        if self._previews:
            self._previews.next_bubble()
        self._shop.courier.wake(self._conversation)

    def say(self, message: str, /, **values: object) -> str:
        return self.to.voice.say(message, **values)

    def show(self, text: str) -> None:
        if self._previews:
            self._previews.show(text)

    def working(self, tools: Sequence[str]) -> None:
        if self._previews:
            self._previews.working(tools)

    def plan(self, steps: Sequence[str], done: int) -> None:
        if self._previews:
            self._previews.plan(steps, done)

    async def close(self, outcome: Outcome) -> None:
        """End the turn and queue its answer or notice, in one transaction."""
        self.end_previews()
        notice = self._notice(outcome)
        copies = await self._copy(outcome.files)

        def finish(db: Connection) -> None:
            self._end(db, outcome)
            for name, copy in copies:
                self.to.queue(db, name, file=copy)
            if outcome.left_out:
                self.to.queue(db, self._left_out(outcome))
            paused = self.goal and after_turn(db, self._conversation, self._claim.turn, outcome.ending, self.to.voice)
            if ask := outcome.ask:
                number = asks.add(db, self._conversation.id, self.requester.person_id, ask._asdict())
                message = asking.put(self.to.voice, ask, number)
                asks.put_by(db, number, self.to.queue(db, message.text, "answer", message.buttons))
            else:
                whole = "\n\n".join(filter(None, (outcome.text, notice, paused)))
                self.to.queue(db, whole, "answer" if outcome.ending in ("answered", "cut_short") else "notice")

        # The courier syncs this with its claim, before anything leaves. Until then a power cut only redoes the step.
        await self._write(finish, synced=self._conversation.account.platform == accounts.DIRECT)
        self._queued()
        if notice:
            log.warning("turn ended without a full answer", ending=outcome.ending, reason=_detail(outcome))

    def _notice(self, outcome: Outcome) -> str:
        voice = self.to.voice
        if outcome.ending == "over_budget":
            return over_budget(voice, self._shop.resources.settings(), outcome.detail)
        return voice.say(NOTICES[outcome.ending], trace=self._claim.opener.trace) if outcome.ending in NOTICES else ""

    def _left_out(self, outcome: Outcome) -> str:
        names = ", ".join(outcome.left_out[:10]) + "…" * (len(outcome.left_out) > 10)
        return self.to.voice.say("Too many or too large to send; ask me for an archive: {names}", names=names)

    def _end(self, db: Connection, outcome: Outcome) -> None:
        self._store(db, outcome.entries, outcome.usage)
        inbox.mark(db, self._unread, "done")
        turns.finish(db, self.id, outcome.ending, _detail(outcome), outcome.changed)
        conversations.next_epoch(db, self._conversation.id)


def _detail(outcome: Outcome) -> str:
    return logs.redact(outcome.detail)[:500]


class Branch(Turn):
    """A sub-agent's turn. It writes under its parent's epoch, spends on its account, and says nothing in the chat."""

    def __init__(self, shop: Workshop, conversation: Conversation, claim: Claim, parent: Turn) -> None:
        super().__init__(shop, conversation, claim, "")
        self._parent, self.meter, self.requester, self.can_ask = parent, parent.meter, parent.requester, False
        self.destinations, self.group = parent.destinations, parent.group

    @property
    def folder(self) -> Path:
        return self._parent.folder

    def say(self, message: str, /, **values: object) -> str:
        return self._parent.say(message, **values)

    async def take_messages(self) -> None:
        """New messages are for the parent."""

    async def record(
        self, entries: Sequence[Entry], *, usage: Usage | None = None, text: str = "", files: Sequence[SharedFile] = ()
    ) -> None:
        for file in files:  # the parent sends whatever is new in outputs
            file.content.close()
        await super().record(entries, usage=usage)
