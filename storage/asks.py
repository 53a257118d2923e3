"""Approvals and questions that wait for a person."""

import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, insert, select, update

from storage.tables.core import asks

LIFETIME = 24 * 3600


class Open(NamedTuple):
    id: int
    person_id: int
    body: dict[str, Any]
    created_at: float


_C = asks.c


def add(db: Connection, conversation_id: int, person_id: int, body: dict[str, Any]) -> int:
    values = {"conversation_id": conversation_id, "person_id": person_id, "state": "open", "created_at": time.time()}
    return int(db.execute(insert(asks).values(body=body, **values).returning(_C.id)).scalar_one())


def open_in(db: Connection, conversation_id: int) -> list[Open]:
    query = select(*(_C[name] for name in Open._fields)).filter_by(conversation_id=conversation_id, state="open")
    return [Open(*row) for row in db.execute(query.where(_C.created_at > time.time() - LIFETIME).order_by(_C.id))]


def settle(db: Connection, ask_id: int, state: str, by: int) -> bool:
    """False if it was settled already, so that an approved call runs once."""
    return bool(db.execute(update(asks).filter_by(id=ask_id, state="open").values(state=state, settled_by=by)).rowcount)


def void(db: Connection, conversation_id: int, person_id: int | None = None) -> int:
    """Cancel one person's, or everyone's. Returns how many."""
    theirs = update(asks).filter_by(conversation_id=conversation_id, state="open").values(state="void")
    return db.execute(theirs.filter_by(person_id=person_id) if person_id else theirs).rowcount
