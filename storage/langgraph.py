"""The runs of the LangGraph API, its search for threads, and the chats that last for one request."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, insert, select

from storage.direct import Chat
from storage.tables.core import conversations, identities, threads, turns
from storage.tables.direct import direct_chats
from storage.tables.langgraph import langgraph_runs, throw_aways

_R, _D = langgraph_runs.c, direct_chats.c
_DETAILS = select(_R.details).where(_R.conversation_id == bindparam("conversation"), _R.uuid == bindparam("run"))
_ALIVE = select(_D.id).where(_D.conversation_id == bindparam("conversation")).with_for_update()
_ADD_RUN, _THROW_AWAY = insert(langgraph_runs), insert(throw_aways)
_LAST_USED = select(conversations.c.addressed_at).where(conversations.c.id == throw_aways.c.conversation_id)
_STALE = select(throw_aways.c.conversation_id).where(_LAST_USED.scalar_subquery() < bindparam("before")).limit(20)


def run_details(db: Connection, chat: Chat, run_id: str) -> dict[str, Any]:
    return db.scalar(_DETAILS, {"conversation": chat.conversation_id, "run": run_id}) or {}


def add_run(db: Connection, chat: Chat, run_id: str, details: dict[str, Any]) -> None:
    """Does nothing if it is there already, or if the chat has just been deleted."""
    if db.scalar(_ALIVE, {"conversation": chat.conversation_id}) and not run_details(db, chat, run_id):
        db.execute(_ADD_RUN, {"conversation_id": chat.conversation_id, "uuid": run_id, "details": details})


def run_ids(db: Connection, chat: Chat) -> Sequence[str]:
    """Newest first."""
    return db.scalars(select(_R.uuid).filter_by(conversation_id=chat.conversation_id).order_by(_R.id.desc())).all()


def search(db: Connection, person_id: int, wanted: dict[str, Any], *, by_use: bool) -> list[str]:
    """A person's lasting chats whose details include `wanted`, the newest or the last used first."""
    theirs = _D.person_id.in_(select(identities.c.own_person_id).filter_by(person_id=person_id))
    lasting = ~exists().where(throw_aways.c.conversation_id == _D.conversation_id)
    query = select(_D.uuid).where(theirs, lasting).order_by(_D.id.desc())
    if by_use:
        query = query.join(conversations).order_by(None).order_by(conversations.c.addressed_at.desc())
    if not wanted:
        return list(db.scalars(query))
    return [uuid for uuid, details in db.execute(query.add_columns(_D.details)) if wanted.items() <= details.items()]


def throw_away(db: Connection, conversation_id: int) -> None:
    db.execute(_THROW_AWAY, {"conversation_id": conversation_id})


def stale(db: Connection, before: float) -> Sequence[int]:
    """Some of the throw-away conversations that were last written to before then."""
    return db.scalars(_STALE, {"before": before}).all()


def drop_copied_turns(db: Connection, conversation_id: int) -> None:
    """Of an erased conversation. They cost nothing, and a client sends them all again with each request."""
    own = select(threads.c.id).filter_by(conversation_id=conversation_id)
    db.execute(delete(turns).where(turns.c.thread_id.in_(own), turns.c.state == "copied"))
