"""Queues what a job wrote, and follows it until it has arrived or cannot."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import batched, groupby
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from agent.folders import Folders
from agent.transcript import assistant_entry, note_entry
from agent.waiting import set_within
from commands.voice import Voice, language_of
from hub import records
from hub.records import Recipient
from hub.schedules import clock
from hub.schedules.checking import setting_of
from storage import accounts, conversations, inbox, people, schedules, turns
from storage import schedules_runs as runs
from storage.conversations import Conversation
from storage.files import Files
from storage.news import MISSED
from storage.schedules import Job
from storage.schedules_runs import Post, Run

if TYPE_CHECKING:
    from hub.config.live import Config
    from hub.turns.turn import Workshop

Chat = tuple[int, str]
File = tuple[str, tuple[str, int]]  # its name, and its stored copy
FIRST_LOOK, SLOWEST_LOOK = 0.25, 30.0  # seconds between looks at what is on its way
BATCH = 25
REPLIES_FORM_A_TOPIC = {"slack"}  # whose id is the message's
POSTED = "[At {time} a scheduled job posted the next message in this chat.]"


class Posts:
    """Methods that take a connection work in the caller's transaction. Call `committed` after it."""

    def __init__(self, shop: Workshop, config: Config) -> None:
        self._shop, self._config = shop, config
        self.chats: dict[Chat, object] = {}  # those with unsettled posts; each new post changes its chat's value
        self._news = asyncio.Event()
        self._note = shop.db.news.everywhere("posted", self._note_here)
        shop.db.news.on(MISSED, self._news.set)

    def queue(
        self, db: Connection, run: Run, to: Sequence[Conversation], language: str, text: str, files: Sequence[File] = ()
    ) -> list[Conversation]:
        rows = []
        for destination in to:
            recipient = Recipient(destination, language, run.inbox_id)
            rows += [recipient.queue(db, name, file=copy) for name, copy in files]
            rows += [recipient.queue(db, text, "answer")] if text else []
        if not run.preview_in:
            runs.add_posts(db, run.id, rows)
        return list(to)

    def committed(self, written_to: Iterable[Conversation]) -> None:
        for conversation in written_to:
            self._note(conversation.account.id, conversation.chat)
            self._shop.courier.wake(conversation)

    def _note_here(self, account_id: int, chat: str) -> None:
        self.chats[account_id, chat] = object()
        self._news.set()

    def fail(self, db: Connection, job: Job, run: Run, reason: str, *, for_good: bool = False) -> list[Conversation]:
        """End a run that has nothing to deliver."""
        if not runs.finish(db, run.id, "failed", reason):
            return []
        if run.preview_in:
            return self.queue(db, run, [conversations.get(db, run.preview_in)], "en", reason)

        def words(voice: Voice) -> str:
            return f"{voice.say('Job {number} did not run.', number=job.id)} {reason}"

        told = self.count_failure(db, job, words, for_good=for_good)
        only_in_private = not any(each.group for each in told)
        if for_good and only_in_private and any(each.group for each in setting_of(db, job).destinations):
            for admin in people.admins(db, job.workspace_id):  # its owner may be gone, and a group depends on it
                told += [self._tell(db, chat, admin, words) for chat in private_chats(db, admin.id)[:1]]
        return told

    def count_failure(
        self,
        db: Connection,
        job: Job,
        words: Callable[[Voice], str],
        *,
        for_good: bool = False,
        avoiding: int | None = None,
    ) -> list[Conversation]:
        """The owner hears of the first failure in a row, and of the one that pauses the job."""
        failures = job.failures + 1
        pause = job.state == "active" and (for_good or failures >= self._config.settings.schedules.pause_after_failures)
        schedules.change(db, job.id, failures=failures, **({"state": "paused", "next_at": None} if pause else {}))

        def told(voice: Voice) -> str:
            paused = voice.say("It is paused. {p}schedule resume {number} starts it again.", number=job.id)
            return f"{words(voice)}\n\n{paused}" if pause else words(voice)

        return self.tell_owner(db, job, told, avoiding) if pause or failures == 1 else []

    def tell_owner(
        self, db: Connection, job: Job, words: Callable[[Voice], str], avoiding: int | None = None
    ) -> list[Conversation]:
        """In private where that is possible, and by preference not in the conversation that is failing."""
        home, owner, *_ = setting_of(db, job)
        places = [home.id] if not home.group else []
        places += private_chats(db, owner.id)
        where = next((each for each in places if each != avoiding), places[0] if places else home.id)
        return [self._tell(db, where, owner, words)]

    def _tell(self, db: Connection, where: int, reader: people.Person, words: Callable[[Voice], str]) -> Conversation:
        language = language_of(reader.language, reader.locale, self._config.settings.language)
        to = Recipient(conversations.get(db, where), language)
        to.queue(db, words(to.voice), "notice")
        return to.conversation

    async def follow(self) -> None:
        """Settle posts until none is on its way, and wait for more."""
        pause = FIRST_LOOK
        while True:
            self._news.clear()
            if not await self.settle(None):
                await self._news.wait()
            else:
                await set_within(pause, self._news)
            pause = FIRST_LOOK if self._news.is_set() else min(2 * pause, SLOWEST_LOOK)
            await asyncio.sleep(FIRST_LOOK)

    async def settle(self, chat: Chat | None) -> bool:
        """Act on what has become of the posts in one chat, or in all. True if any is still unsettled."""
        db, before = self._shop.db, {chat: self.chats.get(chat)} if chat else dict(self.chats)
        posts = await db.read(runs.unsettled, chat)
        for each in (each for each, value in before.items() if self.chats.get(each) is value):
            self.chats.pop(each, None)
        self.chats |= {(post.account_id, post.chat): object() for post in posts}
        blocked = {(post.account_id, post.chat): post.error for post in posts if post.delivery == "parked"}
        groups = [list(group) for _, group in groupby(posts, lambda post: (post.run_id, post.conversation_id))]
        ready = [each for each in groups if _is_over(each) or (each[0].state == "open" and _chat(each) in blocked)]
        for some in batched(ready, BATCH):
            for told in await db.write(self._settle_all, some, blocked):
                self._shop.courier.wake(told)
        return bool(posts)

    def _settle_all(self, db: Connection, groups: Iterable[list[Post]], blocked: dict[Chat, str]) -> list[Conversation]:
        return [told for group in groups for told in self._settle(db, group, blocked.get(_chat(group), ""))]

    def _settle(self, db: Connection, group: list[Post], blocked_by: str) -> list[Conversation]:
        """`group` is what one run sent to one conversation."""
        here, over = conversations.get(db, group[0].conversation_id), _is_over(group)
        sent = [post for post in group if post.delivery == "sent"]
        conversations.epoch(db, here.id)  # takes the row's lock, so that no turn starts meanwhile
        if sent and over and turns.running(db, here.id):
            return []  # the queue settles it before the next turn
        if not all(runs.mark_post(db, post, "settled" if over else "held") for post in group):
            return []
        if sent and over:
            _add_to_threads(db, self._shop.files, here, sent)
        run = runs.get(db, group[0].run_id)
        if not (job := schedules.get(db, run.schedule_id)):
            return []
        if len(sent) == len(group):
            if job.failures and run.state == "ran":
                schedules.change(db, job.id, failures=0)
            return []
        if group[0].state == "held" or here.account.platform == accounts.TERMINAL:  # told, or simply not open
            return []
        reason = next((post.error for post in group if post.delivery == "dead"), blocked_by)

        def words(voice: Voice) -> str:
            return voice.say(
                "Job {number} was written, but not delivered on {channel}: {reason}. "
                "{p}schedule history {number} has the text.",
                number=job.id,
                channel=here.account.name,
                reason=reason.rstrip("."),
            )

        others = [post for post in runs.posts_of(db, run.id) if post.conversation_id != here.id]
        if any(post.state == "open" or post.delivery == "sent" for post in others):  # it may yet reach someone
            return self.tell_owner(db, job, words, here.id)
        return self.count_failure(db, job, words, avoiding=here.id)


def private_chats(db: Connection, person_id: int) -> list[int]:
    identities = [known for known in people.identities_of(db, person_id) if known.realm != accounts.TERMINAL]
    return [found for known in identities if (found := conversations.private_with(db, known))]


def _chat(group: list[Post]) -> Chat:
    return group[0].account_id, group[0].chat


def _is_over(group: list[Post]) -> bool:
    return all(post.delivery in ("sent", "dead") for post in group)


def _add_to_threads(db: Connection, files: Files, here: Conversation, sent: list[Post]) -> None:
    """As a finished turn of its own, so that a follow-up question finds what was posted and none of the working."""
    bodies = [records.outgoing(post.body) for post in sent]
    text = "\n\n".join(f"(file: {body.text})" if body.file else body.text for body in bodies)
    note = note_entry(POSTED.format(time=f"{datetime.fromtimestamp(clock.now(), UTC):%a %Y-%m-%d %H:%M} UTC"))
    places, opener = [here.id], inbox.get(db, sent[0].inbox_id)
    if here.account.platform in REPLIES_FORM_A_TOPIC and not here.topic and (topic := sent[-1].message_id):
        user = None if here.group else here.user_id
        places.append(
            conversations.enter(db, here.account.id, here.chat, topic, user_id=user, route="", addressed_at=0)
        )
    for place in (each for each in places if not turns.running(db, each)):
        thread = conversations.current_thread(db, place) or conversations.new_thread(db, place)
        turn = turns.start(db, place, thread, opener.person_id, opener.id)
        posted = assistant_entry(text)
        if here.account.platform == accounts.DIRECT:  # no platform keeps its files for it
            posted.body["files"] = [*_keep(files, thread, bodies)]
        turns.append(db, turn, [note, posted])
        turns.finish(db, turn.id, "posted")


def _keep(files: Files, thread_id: int, bodies: Sequence[records.Outgoing]) -> Iterator[str]:
    for body in (body for body in bodies if body.file):
        with suppress(FileNotFoundError):  # erased meanwhile
            yield Folders(files.thread(thread_id)).add_upload(files.stored(body.file), body.text)
