"""Strangers' requests to be let in."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from storage.codes import random_code
from storage.tables.core import accounts, pairings

LIFETIME = 7 * 86400
REMIND_AFTER = 3600
MOST_PER_ACCOUNT = 1000


class Request(NamedTuple):
    code: str
    account_id: int
    user_id: str
    name: str
    locale: str
    conversation_id: int


def ask(db: Connection, account_id: int, user_id: str, name: str, locale: str, conversation_id: int) -> str | None:
    """The stranger's one code, or None if they were told it within the hour."""
    now, mine = time.time(), pairings.c.account_id == account_id
    known = db.execute(select(pairings).where(mine, pairings.c.user_id == user_id)).first()
    if known and known.told_at > now - REMIND_AFTER:
        return None
    told = {"name": name, "locale": locale, "conversation_id": conversation_id, "told_at": now, "denied": False}
    if known:
        db.execute(update(pairings).where(pairings.c.id == known.id).values(told))
        return str(known.code)
    newest = select(pairings.c.id).where(mine).order_by(pairings.c.told_at.desc()).limit(MOST_PER_ACCOUNT - 1)
    db.execute(delete(pairings).where(mine, pairings.c.id.not_in(newest) | (pairings.c.told_at < now - LIFETIME)))
    db.execute(insert(pairings).values(code=(code := random_code(2)), account_id=account_id, user_id=user_id, **told))
    return code


def pending(db: Connection, workspace_id: int | None) -> list[Request]:
    """Open requests in one workspace, or in all, newest first."""
    query = select(*(pairings.c[name] for name in Request._fields)).where(pairings.c.told_at > time.time() - LIFETIME)
    query = query.where(~pairings.c.denied)
    if workspace_id:
        query = query.join(accounts).where(accounts.c.workspace_id == workspace_id)
    return [Request(*row) for row in db.execute(query.order_by(pairings.c.id.desc()))]


def deny(db: Connection, code: str) -> None:
    """The row stays, so that the stranger cannot ask again at once."""
    db.execute(update(pairings).filter_by(code=code).values(denied=True, told_at=time.time()))


def close(db: Connection, account_id: int, user_id: str) -> None:
    db.execute(delete(pairings).filter_by(account_id=account_id, user_id=user_id))
