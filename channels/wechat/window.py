"""What a person's newest message allows the bot to send."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cachetools import LRUCache

from channels.errors import Parked, Rejected, RetryLater
from channels.messages import Address
from channels.wechat.api import NotNow

OPEN_SECONDS = 24 * 3600.0
MOST_SENDS = 10
THROTTLE_SECONDS: tuple[float, ...] = (2, 20)  # a refusal that outlasts these waits is no throttled burst
HOPELESS_SECONDS = 7200.0  # twice the longest throttle that has been reported


def route(sent_at: float, context_token: str) -> str:
    return f"{sent_at:.3f} {context_token}"


def context_token(route: str) -> str:
    return route.partition(" ")[2]


def _opened_at(route: str) -> float:
    return float(route.partition(" ")[0])


@dataclass
class _Window:
    route: str
    sends: int = 0
    refusals: int = 0  # in a row
    parked: tuple[str, float] = ("", 0)  # the key of the send that was refused, and since when


class Windows:
    """The counts start again after a restart. WeChat's own refusal then parks the message."""

    def __init__(self) -> None:
        self._by_chat: LRUCache[str, _Window] = LRUCache(10_000)

    @contextmanager
    def spend(self, to: Address, key: str) -> Iterator[str]:
        """Yields the context token for one send, or raises Parked."""
        newest = to.latest_route or to.route
        # WeChat may accept a late message and never show it, so its answer is not enough to go by.
        if not newest or time.time() - _opened_at(newest) > OPEN_SECONDS:
            raise Parked("WeChat delivers only for 24 hours after the person's last message")
        if not (window := self._by_chat.get(to.chat)) or window.route != newest:
            window = self._by_chat[to.chat] = _Window(newest, parked=window.parked if window else ("", 0))
        if window.sends >= MOST_SENDS:
            raise Parked(f"WeChat delivers only {MOST_SENDS} messages after the person's last one")
        try:
            yield context_token(newest)
        except NotNow as refusal:
            window.refusals += 1
            if window.refusals <= len(THROTTLE_SECONDS):
                raise RetryLater(str(refusal), THROTTLE_SECONDS[window.refusals - 1]) from None
            if window.parked[0] != key:
                window.parked = key, time.time()
            elif _opened_at(newest) > window.parked[1] + HOPELESS_SECONDS:
                window.refusals = 0  # the fault is the message's own, and all that follows is waiting behind it
                raise Rejected(f"{refusal}, also after the person wrote again") from None
            raise Parked(f"{refusal}; it waits until the person writes again") from None
        window.sends, window.refusals = window.sends + 1, 0
