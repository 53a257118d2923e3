"""Waiting for an event, with a time limit."""

import asyncio
from contextlib import suppress


async def set_within(seconds: float | None, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        return await asyncio.wait_for(event.wait(), seconds)
    return False
