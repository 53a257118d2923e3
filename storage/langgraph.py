"""The runs of the LangGraph API, its search for threads, and the chats that last for one request."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import Connection, bindparam, case, exists, func, insert, select

from storage.asks import LIFETIME
from storage.direct import Chat
from storage.tables.core import RUNNING, asks, conversations, identities, inbox, threads, turns
from storage.tables.direct import direct_chats
from storage.tables.langgraph import langgraph_runs, throw_aways

_R, _D = langgraph_runs.c, direct_chats.c
_DETAILS = select(_R.details).where(_R.conversation_id == bindparam("conversation"), _R.uuid == bindparam("run"))
_ALIVE = select(_D.id).where(_D.conversation_id == bindparam("conversation")).with_for_update()
_ADD_RUN, _THROW_AWAY = insert(langgraph_runs), insert(throw_aways)
_LAST_USED = select(conversations.c.addressed_at).where(conversations.c.id == throw_aways.c.conversation_id)
_STALE = select(throw_aways.c.conversation_id).where(_LAST_USED.scalar_subquery() < bindparam("before")).limit(20)
_HERE = _D.conversation_id
_THREAD = select(func.max(threads.c.id)).where(threads.c.conversation_id == _HERE, threads.c.parent_turn_id.is_(None))
_LAST_TURN = select(turns.c.state).where(turns.c.thread_id == _THREAD.correlate(direct_chats).scalar_subquery())
_ENDING = _LAST_TURN.order_by(turns.c.id.desc()).limit(1).scalar_subquery()
_ASKS = exists().where(asks.c.conversation_id == _HERE, asks.c.state == "open", asks.c.created_at > bindparam("since"))
_STATUS = case(
    (exists().where(inbox.c.state == "waiting", inbox.c.conversation_id == _HERE), "busy"),
    (exists().where(RUNNING, turns.c.conversation_id == _HERE), "busy"),
    (_ASKS, "interrupted"),
    (_ENDING.not_in(["answered", "cut_short", "waiting", "stopped", "copied", "posted"]), "error"),
    else_="idle",
)
_STATUS_OF = select(_STATUS).select_from(direct_chats).where(bindparam("conversation") == _HERE)


class Wanted(NamedTuple):
    metadata: dict[str, Any]
    ids: Sequence[UUID] | None
    status: str | None
    sort_by: str
    sort_order: str
    offset: int
    limit: int


def run_details(db: Connection, chat: Chat, run_id: str) -> dict[str, Any]:
    return db.scalar(_DETAILS, {"conversation": chat.conversation_id, "run": run_id}) or {}


def add_run(db: Connection, chat: Chat, run_id: str, details: dict[str, Any]) -> None:
    """Does nothing if it is there already, or if the chat has just been deleted."""
    if db.scalar(_ALIVE, {"conversation": chat.conversation_id}) and not run_details(db, chat, run_id):
        db.execute(_ADD_RUN, {"conversation_id": chat.conversation_id, "uuid": run_id, "details": details})


def run_ids(db: Connection, chat: Chat) -> Sequence[str]:
    """Those whose message was stored, newest first."""
    stored = exists().where(
        inbox.c.account_id == chat.account_id, inbox.c.chat == chat.uuid, inbox.c.message_id == _R.uuid
    )
    return db.scalars(
        select(_R.uuid).where(_R.conversation_id == chat.conversation_id, stored).order_by(_R.id.desc())
    ).all()


def status(db: Connection, chat: Chat) -> str:
    return db.scalar(_STATUS_OF, {"conversation": chat.conversation_id, "since": time.time() - LIFETIME}) or "idle"


def search(db: Connection, person_id: int, wanted: Wanted) -> list[str]:
    """Among a person's lasting chats."""
    theirs = _D.person_id.in_(select(identities.c.own_person_id).filter_by(person_id=person_id))
    query = select(_D.uuid, _D.details).where(theirs, _D.conversation_id.not_in(select(throw_aways.c.conversation_id)))
    order = _D.id if wanted.sort_by == "created_at" else conversations.c.addressed_at
    query = query.join(conversations).order_by(order if wanted.sort_order == "asc" else order.desc())
    if wanted.ids is not None:
        query = query.where(_D.uuid.in_([*map(str, wanted.ids)]))
    if wanted.status:
        query = query.where(_STATUS.in_([wanted.status]))
    end = wanted.offset + wanted.limit
    with db.execute(query if wanted.metadata else query.limit(end), {"since": time.time() - LIFETIME}) as rows:
        matching = (uuid for uuid, details in rows if wanted.metadata.items() <= details.items())
        return [*islice(matching, wanted.offset, end)]


def throw_away(db: Connection, conversation_id: int) -> None:
    db.execute(_THROW_AWAY, {"conversation_id": conversation_id})


def stale(db: Connection, before: float) -> Sequence[int]:
    """Some of the throw-away conversations that were last written to before then."""
    return db.scalars(_STALE, {"before": before}).all()
