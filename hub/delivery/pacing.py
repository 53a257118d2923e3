"""How fast one account may send: its declared rates, and the waits that the platform asked for."""

import time

from aiolimiter import AsyncLimiter
from cachetools import TLRUCache, TTLCache

from channels.contract import Capabilities, Rate
from channels.messages import Address

MOST_CHATS = 100_000


class Pacing:
    def __init__(self, capabilities: Capabilities, *, enabled: bool) -> None:
        self._rates, self._enabled = capabilities, enabled
        self._account = self._limiter(capabilities.account_rate)
        self._previews = self._limiter(capabilities.preview_rate)
        periods = [rate.seconds for rate in (capabilities.chat_rate, capabilities.group_rate) if rate and enabled]
        # A chat that has been quiet for that long has its whole rate again.
        self._chats: TTLCache[str, list[AsyncLimiter]] = TTLCache(MOST_CHATS, 2 * max(periods, default=0))
        self._paused: TLRUCache[str, float] = TLRUCache(MOST_CHATS, lambda _chat, until, _now: until)

    def _limiter(self, rate: Rate | None) -> list[AsyncLimiter]:
        return [AsyncLimiter(*rate)] if rate and self._enabled else []

    def _chat(self, to: Address) -> list[AsyncLimiter]:
        rate = (to.group and self._rates.group_rate) or self._rates.chat_rate
        limiters = self._chats[to.chat] = self._chats.get(to.chat) or self._limiter(rate)
        return limiters

    def pause(self, chat: str, seconds: float) -> None:
        self._paused[chat] = max(self._paused.get(chat, 0), time.monotonic() + seconds)

    def paused_for(self, chat: str) -> float:
        return max(0, self._paused.get(chat, 0) - time.monotonic())

    async def wait(self, to: Address) -> None:
        """Wait until a message may go."""
        for limiter in (*self._chat(to), *self._account):
            await limiter.acquire()

    async def spare(self, to: Address, *, in_chat: bool) -> bool:
        """Take room for a preview, if that leaves half of each rate to answers."""
        shared = [*self._account, *(self._chat(to) if in_chat else ())]
        if not all(each.has_capacity(min(each.max_rate, each.max_rate // 2 + 1)) for each in shared):
            return False
        if not all(each.has_capacity() for each in self._previews):
            return False
        for limiter in (*shared, *self._previews):
            await limiter.acquire()
        return True
