"""Conversations, their epochs and their threads."""

import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, delete, exists, func, insert, select, update

from storage import accounts, scopes
from storage.accounts import Account
from storage.people import Known
from storage.tables.core import accounts as account_rows
from storage.tables.core import conversations, outbox, threads


class Conversation(NamedTuple):
    id: int
    chat: str
    topic: str
    group: bool
    user_id: str  # the one person's, if it is no group
    account: Account


class StaleEpoch(Exception):
    """Someone else has taken or stopped the conversation, so this worker may write nothing."""


_C = conversations.c
_THIS = _C.id == bindparam("conversation")
_GET = select(_C.id, _C.chat, _C.topic, _C.audience, _C.user_id, *accounts.COLUMNS).join(account_rows).where(_THIS)
_KEY = [_C[key] == bindparam(key) for key in ("account_id", "chat", "topic")]
_FIND = select(_C.id, _C.addressed_at, _C.user_id).where(*_KEY)
_ADD = insert(conversations).returning(_C.id)
_CHANGE = update(conversations).where(_THIS)
_NEXT_EPOCH = _CHANGE.values(epoch=_C.epoch + 1).returning(_C.epoch)
_EPOCH = select(_C.epoch).where(_THIS).with_for_update()
_THREAD = select(func.max(threads.c.id)).where(
    threads.c.conversation_id == bindparam("conversation"), threads.c.parent_turn_id.is_(None)
)
_NAME = update(threads).where(threads.c.id == bindparam("thread"), threads.c.title == "")
_TITLE = select(threads.c.title).where(threads.c.id == bindparam("thread"))
_ADD_THREAD = insert(threads).returning(threads.c.id)


def get(db: Connection, conversation_id: int) -> Conversation:
    row = db.execute(_GET, {"conversation": conversation_id}).one()
    return Conversation(row[0], row.chat, row.topic, row.audience == "group", row.user_id, Account(*row[5:]))


def enter(
    db: Connection,
    account_id: int,
    chat: str,
    topic: str,
    *,
    user_id: str | None,
    route: str,
    addressed_at: float,
    asking: bool = False,
) -> int:
    """Find or make the conversation, and note its newest message. `user_id` is None in a group.

    If someone else is `asking` in a person's private conversation, it becomes a group, with a fresh thread.
    """
    key = {"account_id": account_id, "chat": chat, "topic": topic}
    latest: dict[str, object] = {"route": route} if route else {}
    if not (found := db.execute(_FIND, key).first()):
        audience = {"audience": "group" if user_id is None else "person", "user_id": user_id or ""}
        return int(db.execute(_ADD, key | audience | latest | {"addressed_at": addressed_at}).scalar_one())
    if asking and found.user_id and found.user_id != user_id:
        latest |= {"audience": "group", "user_id": ""}
        new_thread(db, found.id)
    if addressed_at > found.addressed_at:
        latest["addressed_at"] = addressed_at
    if latest:
        db.execute(_CHANGE, {"conversation": found.id, **latest})
    return int(found.id)


def addressed_since(db: Connection, account_id: int, since: float) -> list[Row[*tuple[Any, ...]]]:
    query = select(_C.chat, _C.topic, _C.audience == "group", _C.addressed_at).order_by(_C.addressed_at.desc())
    return list(db.execute(query.where(_C.account_id == account_id, _C.addressed_at > since)))


def private_with(db: Connection, known: Known) -> int | None:
    """The private conversation in which that identity last wrote."""
    query = select(_C.id).where(_C.user_id == known.user_id).order_by(_C.topic != "", _C.addressed_at.desc())
    for conversation in (get(db, found) for found in db.scalars(query.limit(20)).all()):
        if (conversation.account.workspace_id, conversation.account.realm) == (known.workspace_id, known.realm):
            return conversation.id
    return None


def move_chat(db: Connection, account_id: int, old: str, new: str) -> None:
    twin = conversations.alias()
    taken = exists().where(twin.c.account_id == account_id, twin.c.chat == new, twin.c.topic == _C.topic)
    db.execute(update(conversations).filter_by(account_id=account_id, chat=old).where(~taken).values(chat=new))
    before, after = scopes.chat(account_id, old), scopes.chat(account_id, new)
    for column in scopes.COLUMNS:
        if not db.scalar(select(exists().where(column == after))):
            db.execute(update(column.table).where(column == before).values({column: after}))
    db.execute(delete(outbox).filter_by(account_id=account_id, chat=old, state="preview"))  # they stay in the old chat
    db.execute(update(outbox).filter_by(account_id=account_id, chat=old, finished_at=None).values(chat=new))


def name_thread(db: Connection, thread_id: int, text: str) -> None:
    """A thread's title is the start of its first message."""
    words = " ".join(text[:400].split())
    db.execute(_NAME, {"thread": thread_id, "title": words if len(words) <= 60 else f"{words[:59]}…"})


def title(db: Connection, thread_id: int | None) -> str:
    return db.scalar(_TITLE, {"thread": thread_id}) or ""


def next_epoch(db: Connection, conversation_id: int) -> int:
    """Take the conversation from whoever held it."""
    return int(db.execute(_NEXT_EPOCH, {"conversation": conversation_id}).scalar_one())


def epoch(db: Connection, conversation_id: int) -> int:
    """The current epoch, which then cannot change until the transaction ends."""
    return int(db.execute(_EPOCH, {"conversation": conversation_id}).scalar_one())


def current_thread(db: Connection, conversation_id: int) -> int | None:
    return db.execute(_THREAD, {"conversation": conversation_id}).scalar()


def new_thread(db: Connection, conversation_id: int, parent_turn_id: int | None = None) -> int:
    values = {"conversation_id": conversation_id, "parent_turn_id": parent_turn_id, "created_at": time.time()}
    return int(db.execute(_ADD_THREAD, values).scalar_one())
