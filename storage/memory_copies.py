"""Which facts an outside service holds. What is still to be sent or removed is the difference from the facts."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, delete, exists, null, select, text, union, update

from storage.tables.memory import copies, facts, shelves

BATCH = 200
_C, _F = copies.c, facts.c
_ADD = text(
    "INSERT INTO memory_copies (service, shelf_id, fact_id, remote, held_until)"
    " VALUES (:service, :shelf_id, :fact_id, '', :until) ON CONFLICT DO NOTHING"
)


class Copy(NamedTuple):
    service: str
    shelf_id: int
    fact_id: int


class Claim(NamedTuple):
    remote: str | None  # of the copy that may be there: None if there is none, empty if its name is not known
    text: str | None  # what should be there


def shelf_ids(db: Connection) -> list[int]:
    return list(db.scalars(union(select(shelves.c.id).filter_by(kind="facts"), select(_C.shelf_id))))


def unsettled(db: Connection, service: str, shelf_id: int) -> dict[int, float | None]:
    """Some facts to remove and to send, each with the time until which it is held. Those that are free come first."""
    here = (_C.service == service) & (_C.shelf_id == shelf_id)
    current = (_F.shelf_id == shelf_id) & (_F.state == "current")
    stale = (_C.remote == "") | ~exists().where(_F.state == "current", _F.id == _C.fact_id)
    begun = select(_C.fact_id, _C.held_until).where(here, stale).order_by(_C.held_until)
    new = select(_F.id, null()).where(current, ~exists().where(here, _C.fact_id == _F.id))
    return {row[0]: row[1] for query in (begun, new) for row in db.execute(query.limit(BATCH))}


def claim(db: Connection, copy: Copy, seconds: float) -> Claim | None:
    """None if someone else is at it, or has done it."""
    key, now = copy._asdict(), time.time()
    wanted = db.scalar(select(_F.text).filter_by(id=copy.fact_id, state="current"))
    if wanted and db.execute(_ADD, key | {"until": now + seconds}).rowcount:
        return Claim(None, wanted)
    free = update(copies).filter_by(**key).where(_C.held_until < now, *[_C.remote == ""] * bool(wanted))
    remote = db.scalar(free.values(held_until=now + seconds).returning(_C.remote))
    return None if remote is None else Claim(remote, wanted)


def settle(db: Connection, copy: Copy, remote: str | None) -> None:
    """It has arrived under that name, or with None it is gone."""
    change = update(copies).values(remote=remote, held_until=0) if remote else delete(copies)
    db.execute(change.filter_by(**copy._asdict()))
