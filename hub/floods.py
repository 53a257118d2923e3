"""Limits on how much one sender, or bots among themselves, can make the agent do."""

import time

from cachetools import TTLCache
from sqlalchemy import Connection

from channels.messages import Inbound
from storage import accounts

WINDOW_SECONDS = 100
MOST_IN_WINDOW = 100
MOST_LATE_IN_AN_HOUR = 1000
NOTICE_SECONDS = 60
MOST_BOT_TURNS = 3


class Floods:
    """Counts by the time of sending, so that a backlog is no flood in whatever order it comes.

    It remembers which messages it counted, since a transaction that failed is run again.
    """

    def __init__(self) -> None:
        self._sent: TTLCache[tuple[str, float], set[int]] = TTLCache(100_000, 2 * WINDOW_SECONDS)
        self._late: TTLCache[str, set[int]] = TTLCache(10_000, 3600)
        self._warned: TTLCache[str, int] = TTLCache(100_000, NOTICE_SECONDS)

    def is_part_of_one(self, message: Inbound) -> bool:
        now, sender = time.time(), message.sender.id
        sent = min(message.sent_at, now)
        # On some platforms the sender chooses the time, and so could choose a new window for each message.
        if now - sent > WINDOW_SECONDS and _over(self._late.setdefault(sender, set()), message, MOST_LATE_IN_AN_HOUR):
            return True
        return _over(self._sent.setdefault((sender, sent // WINDOW_SECONDS), set()), message, MOST_IN_WINDOW)

    def gets_the_notice(self, message: Inbound) -> bool:
        return self._warned.setdefault(message.sender.id, _key(message)) == _key(message)


def _key(message: Inbound) -> int:
    return hash((message.chat, message.id))


def _over(counted: set[int], message: Inbound, most: int) -> bool:
    if len(counted) < most:
        counted.add(_key(message))
    return _key(message) not in counted


def bots_must_stop(db: Connection, account_id: int, message: Inbound) -> bool:
    """Count a chat's turns since a person last spoke there, however slowly they come."""
    if message.sender.is_bot and not message.addressed:
        return False
    key = f"hub:bot-turns:{message.chat}"
    before = int(accounts.state_value(db, account_id, key) or 0)
    if (streak := before + 1 if message.sender.is_bot else 0) != before:
        accounts.save_state(db, account_id, {key: str(streak)})
    return streak > MOST_BOT_TURNS
