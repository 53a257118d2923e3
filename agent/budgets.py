"""Hard limits on spending. A request starts only while every recorded sum is below its limit."""

from collections.abc import Callable, Iterable
from datetime import datetime, time, timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from agent.contract import Requester, Usage
from agent.settings import Sections
from storage import allowances, scopes, spending
from storage.allowances import Allowance
from storage.database import Database


class OverBudget(Exception):
    """Its message is the limit's name: user, chat, workspace, installation or turn."""


class Sum(NamedTuple):
    tokens: int
    money: dict[str, float]  # by currency

    @classmethod
    def of(cls, parts: Iterable[tuple[str, int, float]]) -> Sum:
        tokens, money = 0, dict[str, float]()
        for currency, more, cost in parts:
            tokens += more
            if currency:
                money[currency] = money.get(currency, 0) + cost
        return cls(tokens, money)

    def reaches(self, tokens: int | None, money: dict[str, float]) -> bool:
        over = any(self.money.get(currency, 0) >= limit for currency, limit in money.items())
        return over or (tokens is not None and self.tokens >= tokens)


def today(settings: Sections) -> str:
    return datetime.now(settings.timezone).date().isoformat()


def renewal(settings: Sections) -> datetime:
    """When the daily allowances return."""
    return datetime.combine(datetime.now(settings.timezone).date() + timedelta(days=1), time(), settings.timezone)


def limits(settings: Sections, whose: str, own: Allowance | None) -> tuple[int | None, dict[str, float]]:
    """Those of config.yaml, except where an admin has granted another."""
    tokens, money = settings.budgets.limits(whose)
    if not own:
        return tokens, money
    return tokens if own.tokens is None else own.tokens, money if own.cost is None else money | {own.currency: own.cost}


class Meter:
    """Counts one turn, with its sub-agents and summaries, or one piece of background work."""

    def __init__(self, db: Database, settings: Callable[[], Sections], who: Requester, before: Iterable[Usage] = ()):
        self._db, self._settings, self.who, self._own = db, settings, who, list(before)
        self._granted: dict[str, Allowance] = {}
        self.scopes = {
            "user": scopes.person(who.person_id),
            "chat": scopes.chat(who.account_id, who.chat),
            "workspace": scopes.workspace(who.workspace_id),
            "installation": scopes.INSTALLATION,
        }

    @property
    def own(self) -> Sum:
        return Sum.of((usage.currency, usage.tokens, usage.cost) for usage in self._own)

    async def sums(self, since: str) -> dict[str, Sum]:
        self._granted, rows = await self._db.read(allowances.with_spending, [*self.scopes.values()], since)
        return {name: Sum.of(row[2:] for row in rows if row.scope == scope) for name, scope in self.scopes.items()}

    def limits(self, whose: str) -> tuple[int | None, dict[str, float]]:
        """As they were when `sums` last read them."""
        return limits(self._settings(), whose, self._granted.get(self.scopes.get(whose, "")))

    async def check(self) -> None:
        for name, spent in (await self.sums(today(self._settings())) | {"turn": self.own}).items():
            if spent.reaches(*self.limits(name)):
                raise OverBudget(name)

    def book(self, db: Connection, usage: Usage) -> None:
        """Record it in the caller's transaction."""
        spending.add(db, [*self.scopes.values()], today(self._settings()), usage.currency, usage.tokens, usage.cost)
        self._own.append(usage)

    async def charge(self, usage: Usage) -> None:
        await self._db.write(self.book, usage)
