"""Approvals and questions that wait for a person."""

import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, insert, select, update

from storage.tables.core import asks, outbox

LIFETIME = 24 * 3600


class Open(NamedTuple):
    id: int
    person_id: int
    body: dict[str, Any]
    shown_at: float | None  # None until its message has left


_C = asks.c
_OPEN = (_C.conversation_id == bindparam("conversation"), _C.state == "open", _C.created_at > bindparam("since"))
_SHOWN_AT = case((outbox.c.state.in_(["sending", "sent"]), outbox.c.claimed_at))
_THEIRS = (_C.person_id == bindparam("person"), _C.is_question, _C.created_at <= bindparam("written"))
_QUESTIONS = update(asks).where(*_OPEN, *_THEIRS).values(state="answered")


def _now_in(conversation_id: int) -> dict[str, float]:
    return {"conversation": conversation_id, "since": time.time() - LIFETIME}


def add(db: Connection, conversation_id: int, person_id: int, body: dict[str, Any]) -> int:
    values = {"conversation_id": conversation_id, "person_id": person_id, "state": "open", "created_at": time.time()}
    added = insert(asks).values(body=body, is_question=not body["calls"], **values)
    return int(db.execute(added.returning(_C.id)).scalar_one())


def put_by(db: Connection, ask_id: int, outbox_id: int) -> None:
    db.execute(update(asks).filter_by(id=ask_id).values(outbox_id=outbox_id))


def open_in(db: Connection, conversation_id: int) -> list[Open]:
    query = select(_C.id, _C.person_id, _C.body, _SHOWN_AT).outerjoin(outbox, outbox.c.id == _C.outbox_id)
    return [Open(*row) for row in db.execute(query.where(*_OPEN).order_by(_C.id), _now_in(conversation_id))]


def settle(db: Connection, ask_id: int, state: str, by: int) -> bool:
    """False if it was settled already, so that an approved call runs once."""
    still_open = update(asks).filter_by(id=ask_id, state="open")
    return bool(db.execute(still_open.values(state=state, settled_by=by)).rowcount)


def answered_in_words(db: Connection, conversation_id: int, person_id: int, written_at: float) -> None:
    db.execute(_QUESTIONS, {**_now_in(conversation_id), "person": person_id, "written": written_at})


def void(db: Connection, conversation_id: int, person_id: int | None = None) -> int:
    """Cancel one person's, or everyone's. Returns how many."""
    theirs = update(asks).where(*_OPEN).values(state="void")
    return db.execute(theirs.filter_by(person_id=person_id) if person_id else theirs, _now_in(conversation_id)).rowcount
