"""Turns due times into inbox rows. One timer serves every job, so their number costs nothing while they wait."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from channels.messages import Inbound, Sender
from commands.rules import next_after, times_after
from hub import records
from hub.schedules.settings import ScheduleSettings
from storage import conversations, inbox, schedules
from storage import schedules_runs as runs
from storage.schedules import Job

if TYPE_CHECKING:
    from hub.turns.turn import Workshop

BATCH = 25  # bounds how long one commit holds the loop
MOST_MISSED = 30  # recorded for one outage
LONGEST_SLEEP = 60  # timers do not count a suspended machine's time, or notice that its clock was set


def now() -> float:
    return time.time()


def lateness(job: Job, settings: ScheduleSettings) -> int:
    """For how many seconds after its time a job may still run."""
    repeats = job.rule.cron or job.rule.every
    return job.task.late or 60 * (settings.late_minutes if repeats else settings.late_minutes_once)


def fire_due(db: Connection, moment: float, settings: ScheduleSettings, *, all_chats: bool) -> list[Job]:
    """Fire a batch of jobs and move each on to its next time, together. After an outage only its latest time fires."""
    jobs = schedules.due(db, moment, BATCH, all_chats=all_chats)
    for job in jobs:
        assert job.next_at is not None
        if (following := next_after(job.rule, job.next_at)) is not None and following <= moment:
            recent = _between(job, max(job.next_at, moment - lateness(job, settings)), moment)
            passed = [job.next_at, *islice(_between(job, job.next_at, moment), MOST_MISSED - 1)]
            passed, following = sorted({*passed, *deque(recent, 1)}), next_after(job.rule, moment)
        else:
            passed = [job.next_at]
        for due in passed:
            if due != passed[-1]:
                runs.add(db, job.id, due, "missed")
            elif runs.is_running(db, job.id, preview=False):
                runs.add(db, job.id, due, "skipped")
                runs.trim(db, job.id)
            else:
                fire(db, job, due, f"{due:.3f}")
        schedules.change(db, job.id, next_at=following, state="done" if following is None else "active")
    return jobs


def _between(job: Job, after: float, until: float) -> takewhile[float]:
    return takewhile(lambda due: due <= until, times_after(job.rule, after))


def fire(db: Connection, job: Job, due: float, occasion: str, preview_in: int | None = None) -> None:
    """Queue a run in the job's home conversation, unless this occasion has had one.

    A reminder needs no turn, so it waits for none: its row is `taken` at once, by the reminders' own lane.
    """
    home = conversations.get(db, job.conversation_id)
    if inbox.find(db, *(key := (home.account.id, home.chat, f"job:{job.id}:{occasion}"))):
        return
    # It has no id or sender on the platform, so whatever answers it is a push.
    message = Inbound(id="", chat=home.chat, topic=home.topic, group=home.group, sender=Sender(""), sent_at=due)
    body, state = records.inbound_body(message), "taken" if job.task.reminder else "waiting"
    row = inbox.add(db, key, home.id, job.person_id, "job", body, state=state, express=job.task.reminder)
    runs.add(db, job.id, due, "open", row.id, preview_in)
    runs.trim(db, job.id)


class Clock:
    def __init__(self, shop: Workshop, settings: Callable[[], ScheduleSettings], wake: Callable[[Job], None]) -> None:
        self._shop, self._settings, self._wake = shop, settings, wake
        self._rang = asyncio.Event()
        self._timer: Any = None
        shop.db.news.on_change("schedules", self._rang.set)

    def ring(self) -> None:
        """Have every process look at the table again."""
        self._rang.set()
        self._shop.db.news.tell("schedules")

    async def tick(self) -> None:
        """Fire what is due, and wait until more may be."""
        db, all_chats = self._shop.db, not self._shop.links.local_only  # a terminal alone fires only its own jobs
        self._rang.clear()
        while (earliest := await db.read(schedules.earliest, all_chats=all_chats)) is not None and earliest <= now():
            if not (fired := await db.write(fire_due, now(), self._settings(), all_chats=all_chats)):
                break  # another process has them
            for job in fired:
                self._wake(job)
        if earliest is not None:
            await self._set(min(max(earliest - now(), 0.01), LONGEST_SLEEP))
        await self._rang.wait()

    async def _set(self, seconds: float) -> None:
        async def ring() -> None:
            self._rang.set()

        if not self._timer:
            self._timer = await asyncio.to_thread(_scheduler)
            self._timer.start()
        at = datetime.now(UTC) + timedelta(seconds=seconds)
        self._timer.add_job(ring, "date", run_date=at, id="next", replace_existing=True, misfire_grace_time=None)

    def close(self) -> None:
        if self._timer:
            self._timer.shutdown(wait=False)


def _scheduler() -> Any:
    from apscheduler.schedulers.asyncio import AsyncIOScheduler  # type: ignore[import-untyped]

    return AsyncIOScheduler(timezone=UTC)
