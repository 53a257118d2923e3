import asyncio
from contextlib import suppress

import pytest

from agent.waiting import set_within
from hub import tasks


async def test_a_cancellation_that_comes_with_the_event_is_not_lost():
    waiting = asyncio.create_task(set_within(60, event := asyncio.Event()))
    await asyncio.sleep(0.01)
    event.set()
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting


async def test_a_stop_ends_a_task_that_survives_its_first_cancellation(monkeypatch):
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    monkeypatch.setattr(tasks, "CLEAN_UP_SECONDS", 0.01)
    task = asyncio.create_task(stubborn())
    await asyncio.sleep(0)
    await tasks.cancel([task])
    assert task.cancelled()
