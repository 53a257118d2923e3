"""Bounds how many turns run at once, first come first served."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary


class Gate:
    def __init__(self, most: int, most_per_chat: int) -> None:
        self.most, self._most_per_chat = most, most_per_chat
        self._slots = asyncio.Semaphore(most)
        self._door = asyncio.Lock()
        self._chats: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def has_a_free_slot(self) -> None:
        async with self._door, self._slots:
            pass

    @asynccontextmanager
    async def enter(self, chat: Hashable, *, alone: bool) -> AsyncIterator[None]:
        """Hold a slot for one turn, or every slot for a turn that must run alone."""
        async with AsyncExitStack() as held:
            await held.enter_async_context(self._chats.setdefault(chat, asyncio.Semaphore(self._most_per_chat)))
            async with self._door:  # or two that need every slot would each get half
                for _ in range(self.most if alone else 1):
                    await held.enter_async_context(self._slots)
            yield
