"""What many schedules cost: `python -m bench.schedules`. It runs the service against the Telegram simulator."""

import asyncio
import os
import statistics
import tempfile
import time
from bisect import bisect_right
from pathlib import Path

from storage import accounts, conversations, people, schedules
from storage.database import open_database
from storage.schedules import Job, Place, Rule, Task
from tests.harness import Process, until
from tests.simulators.model import Model
from tests.simulators.telegram import Telegram

WAITING, DUE, STARTS, IDLE_SECONDS = 10_000, 1000, 5, 65  # longer than the timer's longest sleep
FIRST_CHAT = 1000


async def add_jobs(hub, count, due, *, reminder):
    """Each in a private chat of its own."""

    def add(db):
        account = accounts.register(
            db, platform="telegram", bot_id="4242", team="", name="telegram", workspace="", command_prefix="/"
        )
        for chat in map(str, range(FIRST_CHAT, FIRST_CHAT + count)):
            home = conversations.enter(db, account.id, chat, "", user_id=chat, route="", addressed_at=0)
            owner, task = people.add(db, account, chat, chat), Task("ref0x", reminder, (Place(home, chat),))
            rule = Rule("Europe/Berlin", cron="0 9 1 1 *")
            job = Job(0, account.workspace_id, owner.id, None, home, False, "active", due, 0, rule, task)
            schedules.add(db, job, chat, in_terminal=False)

    db = await open_database(None, hub.home / "hubbub.db")
    await db.write(add)
    await db.close()


def usage(hub):
    """Seconds of CPU so far, and resident megabytes. Linux only."""
    fields = Path(f"/proc/{hub.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf(
        "SC_PAGESIZE"
    ) / 1e6


async def waiting(hub, count):
    await add_jobs(hub, count, time.time() + 86400, reminder=True)
    starts = []
    for _ in range(STARTS):
        await hub.stop()
        began = time.perf_counter()
        await hub.start()
        await hub.connected()
        starts.append(time.perf_counter() - began)
    await asyncio.sleep(3)
    before, _ = usage(hub)
    await asyncio.sleep(IDLE_SECONDS)
    after, memory = usage(hub)
    print(
        f"{count} waiting: start {min(starts):.2f} s, idle CPU {(after - before) / IDLE_SECONDS:.2%}, {memory:.0f} MB"
    )


async def answer_time(telegram, number):
    """In a new chat each time, so that the chat's own rate plays no part."""
    began = time.perf_counter()
    await telegram.say(str(number), str(number), f"ref{number}x")
    waited = await telegram.wait_for(str(number), f"ack{number}x") - began
    await asyncio.sleep(0.5)
    return 1000 * waited


async def burst(hub, reminder):
    [telegram], due = hub.platforms, time.time() + 15
    await add_jobs(hub, DUE, due, reminder=reminder)
    await hub.start()
    await hub.connected()
    calm = [await answer_time(telegram, number) for number in range(1, 11)]
    await until(lambda: time.time() >= due)
    began, busy = time.perf_counter(), []
    posts = [telegram.bubbles[str(chat)] for chat in range(FIRST_CHAT, FIRST_CHAT + DUE)]
    while not all(posts):
        busy.append(await answer_time(telegram, 11 + len(busy)))
    await hub.idle()
    sends = sorted(bubble.shown_at for chat in telegram.bubbles.values() for bubble in chat)
    peak = max(bisect_right(sends, sent + 1) - index for index, sent in enumerate(sends))
    print(
        f"{DUE} {'reminders' if reminder else 'agent runs'} at once: {sum(map(len, posts))} posts in "
        f"{max(chat[0].shown_at for chat in posts) - began:.0f} s, at most {peak} messages in a second; "
        f"a live answer takes {statistics.median(busy):.0f} ms (worst {max(busy):.0f}), "
        f"against {statistics.median(calm):.0f} ms before"
    )


async def main():
    for measure, argument in ((waiting, 0), (waiting, WAITING), (burst, True), (burst, False)):
        model, telegram = Model(), Telegram()
        await model.start()
        await telegram.start()
        with tempfile.TemporaryDirectory() as home:
            hub = Process(Path(home), model, [telegram], {"rate_limit": True})
            try:
                await measure(hub, argument)
            finally:
                await hub.stop()
                await telegram.stop()
                await model.stop()


if __name__ == "__main__":
    asyncio.run(main())
