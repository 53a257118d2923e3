"""The channels, the queue, recent failures and the last days' use."""

import asyncio
from collections import defaultdict
from datetime import date, datetime, time, timedelta
from weakref import WeakKeyDictionary
from zoneinfo import ZoneInfo

from hub.api.types.overview import ChannelState, Day, Depth, Failure, Overview
from hub.services.core import Actor, Hub, require_admin
from hub.services.people import amount
from storage import accounts, activity, allowances, outbox, scopes
from storage.activity import Series
from storage.database import Database

DAYS = 14
MOST_FAILURES = 10
PATIENCE_SECONDS = 0.02  # then the answer says that it is still counting


class Tally:
    """Sums of one series by workspace and day. It reads each row once, and only when someone looks."""

    def __init__(self, series: Series, zone: ZoneInfo) -> None:
        self._series, self.zone, self._through = series, zone, 0
        self.sums: dict[tuple[int | None, date], tuple[int, float]] = defaultdict(lambda: (0, 0))
        self.task: asyncio.Task[None] | None = None

    async def catch_up(self, db: Database, since: float) -> None:
        last = await db.read(activity.last_id, self._series.table)
        if last - self._through > activity.BATCH:
            self._through = max(self._through, await db.read(activity.last_before, self._series, since))
        while self._through < last:
            await asyncio.sleep(0.002)  # turns go first
            through = min(last, self._through + activity.BATCH)
            for count, total, workspace, slot in await db.read(activity.count, self._series, self._through, through):
                day = datetime.fromtimestamp(slot * activity.SLOT_SECONDS, self.zone).date()
                for key in ((workspace, day), (None, day)):
                    self.sums[key] = (self.sums[key][0] + count, self.sums[key][1] + total)
            self._through = through


_tallies: WeakKeyDictionary[Database, tuple[Tally, Tally]] = WeakKeyDictionary()


async def _days(hub: Hub, actor: Actor) -> tuple[list[Day], bool]:
    zone = hub.config.settings.timezone
    dates = [datetime.now(zone).date() - timedelta(days=ago) for ago in reversed(range(DAYS))]
    if hub.db not in _tallies or _tallies[hub.db][0].zone != zone:
        _tallies[hub.db] = Tally(activity.MESSAGES, zone), Tally(activity.WAITS, zone)
    messages, waits = _tallies[hub.db]
    since, tasks = datetime.combine(dates[0], time(), zone).timestamp(), []
    for tally in (messages, waits):
        if not tally.task or tally.task.done():
            tally.task = hub.shop.background.spawn(tally.catch_up(hub.db, since))
        tasks.append(tally.task)
    _, counting = await asyncio.wait(tasks, timeout=PATIENCE_SECONDS)
    scope = scopes.workspace(actor.scope) if actor.scope else scopes.INSTALLATION
    (_, spent), days = await hub.db.read(allowances.with_spending, [scope], str(dates[0])), []
    for day in dates:
        (turns, waited), count = waits.sums[actor.scope, day], messages.sums[actor.scope, day][0]
        paid = amount([row for row in spent if row.day == str(day)])
        days.append(Day(day=day, messages=count, wait=waited / (turns or 1), spent=paid))
    return days, bool(counting)


async def overview(hub: Hub, actor: Actor) -> Overview:
    require_admin(actor)
    read, (days, counting) = hub.db.read, await _days(hub, actor)
    homes, default = await read(accounts.workspaces_by_name), await read(accounts.default_workspace)
    statuses = [
        each for each in hub.queue.desk.channel_statuses() if actor.scope in (None, homes.get(each.name, default))
    ]
    stuck = {
        "parked": sum(count for *_, count in await read(outbox.parked, actor.scope)),
        "dead": await read(outbox.count_dead, actor.scope),
    }
    return Overview(
        channels=[ChannelState(**each._asdict()) for each in statuses],
        queue=Depth(**await read(activity.depth, actor.scope), **stuck),
        failures=[Failure(**row._asdict()) for row in await read(activity.failures, actor.scope, MOST_FAILURES)],
        days=days,
        counting=counting,
        problem=hub.config.problem if actor.owner else "",
    )
