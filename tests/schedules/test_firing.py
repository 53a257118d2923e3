"""Due times become inbox rows exactly once, on both databases."""

import asyncio
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine, text

from hub.schedules import clock
from hub.schedules.settings import ScheduleSettings
from storage import accounts, conversations, people, schedules
from storage import schedules_runs as runs
from storage.schedules import Job, Place, Rule, Task
from storage.tables import metadata

START = datetime.fromisoformat("2027-01-01 00:00Z").timestamp()
END = START + 365 * 86400
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]


def add_job(db, rule):
    account = accounts.register(
        db, platform="telegram", bot_id="1", team="", name="telegram", workspace="", command_prefix="/"
    )
    home = conversations.enter(db, account.id, "1", "", user_id="1", route="", addressed_at=0)
    person, task = people.add(db, account, "1", "Ana"), Task("tea", True, (Place(home, "here"),))
    job = Job(
        0, account.workspace_id, person.id, None, home, False, "active", clock.next_after(rule, START), 0, rule, task
    )
    return schedules.add(db, job, "test", in_terminal=False)


def fire(db, moment):
    return clock.fire_due(db, moment, ScheduleSettings(), all_chats=True)


@settings(max_examples=12)
@given(
    zone=st.sampled_from(ZONES),
    hour=st.sampled_from([0, 1, 2, 3, 9, 23]),
    minute=st.sampled_from([0, 15, 30]),
    days=st.sets(st.integers(0, 6), max_size=2).map(lambda days: days | {0}),  # clocks change on Sundays
    outages=st.lists(st.tuples(st.floats(START, END), st.sampled_from([1, 180, 5000, 9 * 86400])), max_size=25),
)
def test_a_year_of_firings_across_zones_and_restarts(zone, hour, minute, days, outages):
    """Every chosen day has one record, at its time on the wall clock, and only an outage makes that a miss."""
    with pytest.MonkeyPatch.context() as patch, create_engine("sqlite://").begin() as db:
        patch.setattr(runs, "trim", lambda db, job: None)
        metadata.create_all(db)
        job = add_job(db, Rule(zone, cron=f"{minute} {hour} * * {','.join(map(str, days))}"))
        while (moment := schedules.earliest(db, all_chats=True)) < END:
            for began, lasted in sorted(outages):
                moment = began + lasted if began <= moment < began + lasted else moment
            fire(db, moment)
            assert fire(db, moment) == fire(db, moment + 1800) == []  # as after a restart
            db.execute(text("UPDATE schedule_runs SET state = 'ran' WHERE state = 'open'"))
        recorded = [run for run in runs.newest(db, job.id, 1000)[::-1] if run.due_at < END]
    local = [datetime.fromtimestamp(run.due_at, ZoneInfo(zone)) for run in recorded]
    wanted = [datetime(2026, 12, 31, hour, minute, tzinfo=ZoneInfo(zone)) + timedelta(n) for n in range(367)]
    wanted = [each for each in wanted if each.isoweekday() % 7 in days and START < each.timestamp() < END]
    assert [date(*each.timetuple()[:3]) for each in local] == [each.date() for each in wanted]
    for run, expected in zip(recorded, wanted, strict=True):
        exists = datetime.fromtimestamp(expected.timestamp(), expected.tzinfo) == expected
        assert run.due_at == expected.timestamp() if exists else 0 <= expected.timestamp() - run.due_at < 3600
        assert run.state == "ran" or any(began <= run.due_at < began + lasted for began, lasted in outages)


async def test_of_many_that_look_at_once_one_fires(db):
    job = await db.write(add_job, Rule("UTC", START + 60, 60))
    fired = await asyncio.gather(*(db.write(fire, START + 60) for _ in range(5)))
    assert sorted(map(len, fired)) == [0, 0, 0, 0, 1]
    assert await db.read(schedules.get, job.id) == job._replace(next_at=START + 120)
    await db.write(fire, START + 120)
    assert [run.state for run in await db.read(runs.newest, job.id, 9)] == ["skipped", "open"]


async def test_a_long_outage_and_a_long_life_leave_a_bounded_history(db):
    job = await db.write(add_job, Rule("UTC", cron="* * * * *"))
    for year in range(1, 6):
        await db.write(fire, START + year * 365 * 86400)
    history = await db.read(runs.newest, job.id, 1000)
    assert (len(history), history[0].due_at) == (runs.KEPT + 1, START + 5 * 365 * 86400)
    assert history[-1].state == "open"
