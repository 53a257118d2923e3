"""Joining two identities into one person: a code from one chat, sent in another, confirmed in both."""

import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from storage.codes import SECRET, digest, random_code
from storage.people import RANKS, identities_of
from storage.tables.agent import goals
from storage.tables.core import asks, identities, linkings, people

LIFETIME = 600


class Linking(NamedTuple):
    id: int
    person_id: int
    conversation_id: int
    other_person_id: int | None
    other_conversation_id: int | None
    accepted: bool


_C = linkings.c
_OPEN = select(*(_C[name] for name in Linking._fields)).join(people, people.c.id == _C.person_id)


def _involves(conversation_id: int) -> ColumnElement[bool]:
    return (_C.conversation_id == conversation_id) | (_C.other_conversation_id == conversation_id)


def begin(db: Connection, person_id: int, conversation_id: int) -> str:
    cancel(db, conversation_id)
    values = {"person_id": person_id, "conversation_id": conversation_id, "expires_at": time.time() + LIFETIME}
    db.execute(insert(linkings).values(digest=digest(code := random_code(3)), **values))
    return code


def cancel(db: Connection, conversation_id: int) -> None:
    db.execute(delete(linkings).where(_involves(conversation_id) | (_C.expires_at < time.time())))


def by_code(db: Connection, text: str, workspace_id: int) -> Linking | None:
    if not (code := SECRET.search(text)):
        return None
    valid = (_C.digest == digest(code[0]), _C.expires_at > time.time(), people.c.workspace_id == workspace_id)
    row = db.execute(_OPEN.where(*valid)).first()
    return Linking(*row) if row else None


def to_confirm_in(db: Connection, conversation_id: int) -> Linking | None:
    """The sender confirms first, and then whoever got the code."""
    theirs = (_C.other_conversation_id == conversation_id) | ((_C.conversation_id == conversation_id) & _C.accepted)
    row = db.execute(_OPEN.where(theirs, _C.expires_at > time.time()).order_by(_C.id.desc())).first()
    return Linking(*row) if row else None


def is_joining(db: Connection, person_id: int) -> bool:
    return db.execute(_OPEN.where(_C.other_person_id == person_id, _C.expires_at > time.time())).first() is not None


def outranks(db: Connection, sender_id: int, issuer_id: int) -> bool:
    """The joined person is the issuer. An account that nobody paired has no rank to lose."""
    senders, issuers = identities_of(db, sender_id), identities_of(db, issuer_id)
    if not (senders and issuers):  # one of them has become part of someone else
        return True
    return senders[0].paired and RANKS.index(senders[0].person.role) > RANKS.index(issuers[0].person.role)


class Withdrawn(Exception):
    """The request was cancelled, or is no longer what was shown."""


def answer(db: Connection, linking_id: int, person_id: int, conversation_id: int) -> bool:
    """False if someone else sent the code first."""
    unused = update(linkings).where(
        _C.id == linking_id, _C.other_person_id.is_(None) | (_C.other_person_id == person_id)
    )
    return bool(db.execute(unused.values(other_person_id=person_id, other_conversation_id=conversation_id)).rowcount)


def accept(db: Connection, linking_id: int) -> None:
    if not db.execute(update(linkings).where(_C.id == linking_id).values(accepted=True)).rowcount:
        raise Withdrawn


def join(db: Connection, linking: Linking) -> None:
    closed = db.execute(delete(linkings).where(_C.id == linking.id)).rowcount
    if not closed or outranks(db, linking.other_person_id or 0, linking.person_id):
        raise Withdrawn
    for theirs in (update(identities), update(goals), update(asks).filter_by(state="open")):
        db.execute(theirs.filter_by(person_id=linking.other_person_id).values(person_id=linking.person_id))


def undo(db: Connection, person_id: int) -> int:
    """Give each of the person's identities back to who it was. Returns how many were linked."""
    linked = update(identities).where(identities.c.person_id == person_id, identities.c.own_person_id != person_id)
    return db.execute(linked.values(person_id=identities.c.own_person_id)).rowcount
