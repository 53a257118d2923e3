"""The chats of the console and the API, and the files that are staged for them."""

import secrets
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, tuple_, update

from storage import conversations, inbox, locks, memory_past, turns
from storage.conversations import Conversation
from storage.tables import core
from storage.tables.direct import direct_chats, staged_files

Entries = Sequence[tuple[str, dict[str, Any]]]


class Chat(NamedTuple):
    conversation_id: int
    account_id: int
    own_id: int
    uuid: str
    title: str
    details: dict[str, Any]
    created_at: float
    updated_at: float
    thread_id: int
    busy: bool


class Staged(NamedTuple):
    ref: str
    name: str
    size: int


_D, _C, _T, _S = direct_chats.c, core.conversations.c, core.threads.c, staged_files.c
_NEWEST = select(_T.id).where(_T.conversation_id == _D.conversation_id, _T.parent_turn_id.is_(None))
_CURRENT = _NEWEST.order_by(_T.id.desc()).limit(1)
_CHATS = select(
    _D.conversation_id,
    _C.account_id,
    _D.person_id,
    _D.uuid,
    func.coalesce(func.nullif(_D.title, ""), _CURRENT.with_only_columns(_T.title).scalar_subquery()),
    _D.details,
    _D.created_at,
    _C.addressed_at,
    _CURRENT.scalar_subquery(),
    select(core.turns.c.id).where(core.RUNNING, core.turns.c.conversation_id == _D.conversation_id).exists(),
).join_from(direct_chats, core.conversations)
_THEIRS = _D.person_id.in_(
    select(core.identities.c.own_person_id).where(core.identities.c.person_id == bindparam("person"))
)
_TAKEN, _ADD = select(_D.id).where(_D.uuid == bindparam("chat")), insert(direct_chats)
_FIND = _CHATS.where(_D.uuid == bindparam("chat"), _THEIRS)


def add(db: Connection, account_id: int, own_id: int, uuid: str, title: str, details: dict[str, Any]) -> bool:
    """False if that id is taken."""
    locks.hold(db, uuid)
    if db.scalar(_TAKEN, {"chat": uuid}):
        return False
    now = time.time()
    here = conversations.enter(db, account_id, uuid, "", user_id=str(own_id), route="", addressed_at=now)
    conversations.new_thread(db, here)
    values = {"conversation_id": here, "person_id": own_id, "uuid": uuid, "title": title, "details": details}
    db.execute(_ADD, values | {"created_at": now})
    return True


def find(db: Connection, person_id: int, uuid: str) -> Chat | None:
    row = db.execute(_FIND, {"person": person_id, "chat": uuid}).first()
    return Chat._make(row) if row else None


def newest(db: Connection, person_id: int, before: tuple[float, int] | None, most: int) -> list[Chat]:
    """`before` is a chat's time of last use, and its conversation."""
    order = (_C.addressed_at.desc(), _C.id.desc())
    page = select(_D.id).join_from(direct_chats, core.conversations).where(_THEIRS).order_by(*order).limit(most)
    if before:
        page = page.where(tuple_(_C.addressed_at, _C.id) < before)
    found = db.scalars(page, {"person": person_id}).all()
    return [Chat._make(row) for row in db.execute(_CHATS.where(_D.id.in_(found)).order_by(*order))]


def change(db: Connection, conversation_id: int, title: str | None, details: dict[str, Any]) -> None:
    values = {"details": details} | ({} if title is None else {"title": title})
    db.execute(update(direct_chats).filter_by(conversation_id=conversation_id).values(values))


def seed(db: Connection, here: Conversation, thread_id: int, person_id: int, past: Sequence[Entries]) -> None:
    """Add finished turns. Memory skips them, since it has read them elsewhere or nobody said them here."""
    key = (here.account.id, here.chat, f"seed:{secrets.token_hex(8)}")
    opener = inbox.add(db, key, here.id, person_id, "ignored", {}, state="done")
    for entries in past:
        turn = turns.start(db, here.id, thread_id, person_id, opener.id)
        turns.append(db, turn, entries)
        turns.finish(db, turn.id, "copied")
    for last in turns.last_entries(db, thread_id, 1):
        for job in ("index", "learn"):
            memory_past.move_cursor(db, thread_id, job, memory_past.Cursor(last.id))


def drop_waiting(db: Connection, inbox_id: int) -> bool:
    conversations.epoch(db, inbox.get(db, inbox_id).conversation_id)  # takes the lock under which a turn claims it
    return bool(db.execute(update(core.inbox).filter_by(id=inbox_id, state="waiting").values(state="stopped")).rowcount)


def stage(db: Connection, chat: Chat, file: Staged) -> None:
    values = {"conversation_id": chat.conversation_id, "person_id": chat.own_id, "created_at": time.time()}
    db.execute(insert(staged_files), values | file._asdict())


def staged(db: Connection, conversation_id: int, refs: Sequence[str]) -> dict[str, Staged]:
    query = select(_S.ref, _S.name, _S.size).where(_S.conversation_id == conversation_id, _S.ref.in_(refs))
    return {row.ref: Staged(*row) for row in db.execute(query)}


def staged_bytes(db: Connection, own_id: int) -> int:
    return int(db.scalar(select(func.sum(_S.size)).where(_S.person_id == own_id)) or 0)


def unstage(db: Connection, before: float) -> Sequence[str]:
    """Forget the files that were staged before then, and return their refs."""
    return db.scalars(delete(staged_files).where(_S.created_at < before).returning(_S.ref)).all()
