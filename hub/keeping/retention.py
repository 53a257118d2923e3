"""Removes what is no longer needed, so that nothing grows without bound."""

import asyncio
import time
from contextlib import suppress
from typing import cast

import structlog
from sqlalchemy import Table

from hub.config.live import Config
from hub.keeping.settings import RetentionSettings
from hub.turns.turn import Workshop

log = structlog.get_logger()
DAY = 86400
UNREAD_KEPT_SECONDS = 10 * DAY  # channels catch up on as much as nine
FIRST_SECONDS, EVERY_SECONDS = 60, 6 * 3600  # the backlog goes first


async def run(shop: Workshop, config: Config) -> None:
    """Runs in one process at a time."""
    await asyncio.sleep(FIRST_SECONDS)
    while True:
        try:
            await tidy(shop, config.settings.retention)
        except Exception:
            log.exception("old data could not be removed, and will be tried again")
        await asyncio.sleep(EVERY_SECONDS)


async def tidy(shop: Workshop, settings: RetentionSettings) -> None:
    from hub.services.chat_erasing import remove, wipe
    from hub.services.core import Problem
    from storage import direct, direct_erasing, inbox, retention
    from storage.files import remove_older
    from storage.tables.core import threads
    from storage.windows import windows

    db, files, now, removed = shop.db, shop.files, time.time(), 0
    # First what needs no write to the database, which a full disk would refuse.
    await asyncio.to_thread(files.prepare, await db.read(inbox.unread_ids))
    awaited = await db.read(direct_erasing.awaited_files)
    await asyncio.to_thread(remove_older, files.sent, settings.queue_days * DAY, awaited)
    await asyncio.to_thread(remove_older, shop.resources.home / "traces", settings.queue_days * DAY)

    async def erase(doomed: direct_erasing.Doomed) -> None:
        with suppress(Problem):  # it is logged, and must not keep the other threads for ever
            await wipe(shop, doomed)

    async for window in windows(db, threads):
        for run in await db.read(retention.forgotten_runs, window, now - settings.queue_days * DAY):
            await erase(run)
        if settings.conversation_days:
            before = now - settings.conversation_days * DAY
            for thread_id in await db.read(retention.idle_threads, window, before):
                if doomed := await db.write(retention.retire, thread_id, before):
                    await erase(doomed)
    while await db.write(inbox.prune, now - UNREAD_KEPT_SECONDS):
        await asyncio.sleep(0.01)
    for change in retention.sweeps(now - settings.queue_days * DAY, now - settings.audit_days * DAY):
        async for window in windows(db, cast(Table, change.table)):
            removed += await db.write(retention.sweep, change, window)
    await asyncio.to_thread(remove, [files.staged / ref for ref in await db.write(direct.unstage, now - DAY)])
    log.debug("old data was removed", rows=removed)
