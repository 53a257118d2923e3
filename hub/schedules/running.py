"""Carries out one firing. Whatever it waits for, a person's message in its conversation goes first."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

import structlog
from sqlalchemy import Connection

from commands.rules import moment_in_words
from commands.voice import Refusal, Voice, language_of, later
from hub import access, logs
from hub.config.live import Config
from hub.schedules import checking, clock, sources, turn
from hub.schedules.pacing import Shares
from hub.schedules.posts import Posts
from hub.schedules.sources import News
from hub.schedules.turn import Firing, JobTurn
from hub.teams import sharing
from hub.turns.queue import Queue
from hub.turns.turn import Workshop
from storage import conversations, inbox, schedules, turns
from storage import schedules_runs as runs
from storage.conversations import Conversation, StaleEpoch
from storage.database import Unavailable
from storage.inbox import Message

log = structlog.get_logger()
CHANNEL_WAIT_SECONDS = 60
NOTABLY_LATE = 300
NO_NEWS = News("", [], {}, [], [])
Ending = Callable[[Connection], list[Conversation]]  # of a run that needs no model


class LostAccess(Refusal):
    """The job's owner may not run it, and will not by the next time."""


class Runner:
    def __init__(self, shop: Workshop, queue: Queue, config: Config, posts: Posts) -> None:
        self._shop, self._queue, self._config, self._posts = shop, queue, config, posts
        self._shares = Shares(shop.links)
        settings = config.settings
        self._slots = asyncio.Semaphore(max(1, min(settings.schedules.max_running, settings.queue.max_turns // 2)))

    async def carry_out(self, here: Conversation, row: Message, *, alone: bool) -> None:
        structlog.contextvars.bind_contextvars(trace=row.trace)
        async with AsyncExitStack() as held:
            with self._queue.giving_way(here.id):
                if row.state == "waiting" and [row] != await self._shop.db.read(inbox.head, here.id):
                    return
                firing = await self._shop.db.read(self._firing, row)
                plan = await self._plan(firing, held) if firing else lambda db: []
            if firing and isinstance(plan, News):
                start = partial(turn.start, firing=firing, news=plan)
                make = partial(JobTurn, self._shop, posts=self._posts, firing=firing)
                await self._queue.run_job(here, start, make, alone=alone)
            elif not isinstance(plan, News):
                self._posts.committed(await self._shop.db.write(_end, here, row, plan))

    async def remind(self, row: Message) -> None:
        """Outside the conversation's queue. If several processes do it, only one ends the run and posts."""
        structlog.contextvars.bind_contextvars(trace=row.trace)
        firing = await self._shop.db.read(self._firing, row)
        plan = await self._plan(firing, AsyncExitStack()) if firing else lambda db: []
        assert not isinstance(plan, News)

        def end(db: Connection) -> list[Conversation]:
            inbox.mark(db, [row], "done")
            return plan(db)

        self._posts.committed(await self._shop.db.write(end))

    def _firing(self, db: Connection, row: Message) -> Firing | None:
        run = runs.for_row(db, row.id)
        if not (run and run.state == "open" and (job := schedules.get(db, run.schedule_id))):
            return None
        setting = checking.setting_of(db, job)
        owner, language = setting.owner, job.task.language.lower().replace("chinese", "zh").replace("中文", "zh")
        language = language_of(language, owner.language, owner.locale, self._config.settings.language)
        return Firing(job, run, setting, Voice(language, setting.home.account.command_prefix))

    async def _plan(self, firing: Firing, held: AsyncExitStack) -> News | Ending:
        """What the model is to work on, or else how the run ends without it. This writes nothing."""
        job, run, setting, voice = firing
        if clock.now() - run.due_at > clock.lateness(job, self._config.settings.schedules):
            return lambda db: [] if not runs.finish(db, run.id, "missed") else self._missed(db, firing)
        try:
            await self._check(firing)
            await self._shares.wait(setting.destinations)
            if job.task.reminder:
                return partial(turn.conclude, posts=self._posts, firing=firing, news=NO_NEWS, text=_reminder(firing))
            await held.enter_async_context(self._slots)
            if run.turn_id or not (job.task.feeds or job.task.chats):
                return NO_NEWS
            positions = (await self._shop.db.read(schedules.recall, job.id)).get("positions", {})
            news = await sources.gather(self._shop, job, setting, positions, clock.now(), voice)
        except Refusal as refusal:
            reason, for_good = refusal.told(voice), isinstance(refusal, LostAccess)
        except StaleEpoch, Unavailable:
            raise
        except Exception as error:  # or the run would be tried for ever
            log.exception("job failed", job=job.id)
            reason, for_good = voice.say("It failed with {reason}", reason=logs.reason(error)), False
        else:
            if news.material:
                return news
            return partial(turn.conclude, posts=self._posts, firing=firing, news=news, text="")
        return partial(self._posts.fail, job=job, run=run, reason=reason, for_good=for_good)

    async def _check(self, firing: Firing) -> None:
        job, run, setting = firing[:3]
        shop, settings = self._shop, self._config.settings
        for account_id in {each.account.id for each in (setting.home, *setting.destinations)}:
            await shop.links.wait_for(account_id, CHANNEL_WAIT_SECONDS)
        allowed = checking.may_schedule(setting.owner.role, settings, reminder=job.task.reminder)
        if not (allowed and await shop.db.read(access.is_admitted, self._config, setting.owner.id)):
            message = later("Its owner, {name}, no longer has access. An admin can send {p}schedule take {number}.")
            raise LostAccess(message, name=setting.owner.name, number=job.id)
        checking.check_channels(shop, job, setting)
        if not job.shared:
            await checking.check_membership(shop, job, setting)
        for address, _ in job.task.chats if run.turn_id else ():  # a turn that resumes has read them already
            await sharing.may_share(shop, setting.requester, address, setting.destinations)

    def _missed(self, db: Connection, firing: Firing) -> list[Conversation]:
        """A job that will not come again must not vanish in silence."""
        job = firing.job
        if job.state != "done":
            return []

        def words(voice: Voice) -> str:
            message = later("I missed job {number}, which was due on {time}. {p}schedule run {number} runs it now.")
            return voice.say(message, number=job.id, time=moment_in_words(firing.run.due_at, job.rule.zone, voice))

        return self._posts.tell_owner(db, job, words)


def _reminder(firing: Firing) -> str:
    job, run, _, voice = firing
    if clock.now() - run.due_at < NOTABLY_LATE:
        return f"⏰ {job.task.text}"
    due = voice.say("(This was due on {time}.)", time=moment_in_words(run.due_at, job.rule.zone, voice))
    return f"⏰ {job.task.text}\n\n{due}"


def _end(db: Connection, here: Conversation, row: Message, ending: Ending) -> list[Conversation]:
    """Close the row, or the turn that a crash left open, with the run's ending."""
    if not inbox.close(db, row.id):
        conversations.next_epoch(db, here.id)
        if not (left := turns.running(db, here.id)) or left.inbox_id != row.id:
            return []
        turns.finish(db, left.id, "stopped")
    return ending(db)
