"""Waiting with a time limit. Before Python 3.12, `asyncio.wait_for` can swallow a cancellation and so hang a stop."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def within(seconds: float | None, work: Awaitable[T]) -> T:
    async with asyncio.timeout(seconds):
        return await work


async def set_within(seconds: float | None, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        return await within(seconds, event.wait())
    return False
