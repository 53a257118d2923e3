"""Joining two identities into one person: a code from one chat, sent in another, confirmed in the first."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from storage.codes import SECRET, digest, random_code
from storage.tables.core import identities, linkings, people

LIFETIME = 600


class Linking(NamedTuple):
    id: int
    person_id: int
    conversation_id: int
    other_person_id: int | None
    other_conversation_id: int | None


_C = linkings.c
_OPEN = select(*(_C[name] for name in Linking._fields)).join(people, people.c.id == _C.person_id)


def begin(db: Connection, person_id: int, conversation_id: int) -> str:
    cancel(db, conversation_id)
    values = {"person_id": person_id, "conversation_id": conversation_id, "expires_at": time.time() + LIFETIME}
    db.execute(insert(linkings).values(digest=digest(code := random_code(3)), **values))
    return code


def cancel(db: Connection, conversation_id: int) -> None:
    db.execute(delete(linkings).where((_C.conversation_id == conversation_id) | (_C.expires_at < time.time())))


def by_code(db: Connection, text: str, workspace_id: int) -> Linking | None:
    if not (code := SECRET.search(text)):
        return None
    valid = (_C.digest == digest(code[0]), _C.expires_at > time.time(), people.c.workspace_id == workspace_id)
    row = db.execute(_OPEN.where(*valid)).first()
    return Linking(*row) if row else None


def begun_in(db: Connection, conversation_id: int) -> Linking | None:
    row = db.execute(_OPEN.where(_C.conversation_id == conversation_id, _C.expires_at > time.time())).first()
    return Linking(*row) if row else None


class CodeUsed(Exception):
    """Someone else sent the code first."""


def answer(db: Connection, linking_id: int, person_id: int, conversation_id: int) -> None:
    unused = update(linkings).where(_C.id == linking_id, _C.other_person_id.is_(None))
    if not db.execute(unused.values(other_person_id=person_id, other_conversation_id=conversation_id)).rowcount:
        raise CodeUsed


def join(db: Connection, linking: Linking) -> None:
    """An admin stays one: both sides have shown that they are the same person."""
    other_is_admin = db.scalar(select(people.c.role).where(people.c.id == linking.other_person_id)) == "admin"
    sides = (linking.person_id, linking.other_person_id)
    kept, merged = reversed(sides) if other_is_admin else sides
    db.execute(update(identities).where(identities.c.person_id == merged).values(person_id=kept))
    cancel(db, linking.conversation_id)


def undo(db: Connection, person_id: int) -> int:
    """Give each of the person's identities back to who it was. Returns how many were linked."""
    linked = update(identities).where(identities.c.person_id == person_id, identities.c.own_person_id != person_id)
    return db.execute(linked.values(person_id=identities.c.own_person_id)).rowcount
