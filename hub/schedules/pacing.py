"""Keeps jobs to half of each send rate. Sends queue first come first served, so the rest is there for people."""

from collections.abc import Sequence

from aiolimiter import AsyncLimiter
from cachetools import TTLCache

from channels.contract import Rate
from hub.delivery.pacing import MOST_CHATS
from hub.links import Links
from storage.conversations import Conversation

ALL_JOBS = Rate(20, 0.1)  # where a platform sets no limit, the event loop is one


class Shares:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._limiters: TTLCache[object, AsyncLimiter] = TTLCache(MOST_CHATS, 3600)

    async def wait(self, destinations: Sequence[Conversation]) -> None:
        for to in destinations:
            if (link := self._links.by_account.get(to.account.id)) and link.channel.settings.rate_limit:
                able = link.channel.capabilities
                await self._half((to.account.id, to.chat), (to.group and able.group_rate) or able.chat_rate)
                await self._half(to.account.id, able.account_rate)
        await self._half(None, ALL_JOBS)

    async def _half(self, key: object, rate: Rate | None) -> None:
        if rate:
            burst = max(1, rate.calls // 4)  # with a second's refill, still under the whole rate
            known = self._limiters.get(key)
            self._limiters[key] = limiter = known or AsyncLimiter(burst, 2 * rate.seconds * burst / rate.calls)
            await limiter.acquire()
