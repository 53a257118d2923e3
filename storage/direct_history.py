"""Reads a conversation back: its turns, and what was said around them."""

import sys
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from storage.tables.agent import choices
from storage.tables.core import RUNNING, asks, inbox, outbox, threads, transcript, turns
from storage.tables.direct import PUSHED

Rows = list[Row[*tuple[Any, ...]]]
MOST_LOOSE = 200
_T, _O, _I = transcript.c, outbox.c, inbox.c
_IN_THREAD = _T.thread_id == bindparam("thread")
# Turns follow one another, so a walk back from the newest row finds where one begins.
_EARLIER = select(_T.id).where(_IN_THREAD, _T.turn_id < bindparam("first")).order_by(_T.id.desc()).limit(1)
_LATER = select(_T.id).where(_IN_THREAD, _T.turn_id <= bindparam("last")).order_by(_T.id.desc()).limit(1)
_ENTRIES = (
    select(_T.id, _T.turn_id, _T.role, _T.body)
    .where(_IN_THREAD, _T.id > func.coalesce(_EARLIER.correlate(None).scalar_subquery(), 0))
    .where(_T.id <= _LATER.correlate(None).scalar_subquery())
    .order_by(_T.id)
)
_LETTERS = select(_O.id, _O.inbox_id, _O.state, _O.body, _O.created_at).order_by(_O.id)
_REPLIES = _LETTERS.where(_O.inbox_id == bindparam("opener"), _O.conversation_id == bindparam("conversation"))
_LAST_TURNS = select(turns).where(turns.c.thread_id == bindparam("thread"), turns.c.id < bindparam("before"))
_LAST_TURNS = _LAST_TURNS.order_by(turns.c.id.desc()).limit(bindparam("most"))
_LAST_STARTS = _LAST_TURNS.with_only_columns(turns.c.id, turns.c.started_at)
_OPENER = select(_I.message_id).join_from(turns, inbox, turns.c.inbox_id == _I.id)
_WAITING = select(_I.message_id).where(
    _I.state == "waiting", _I.conversation_id == bindparam("conversation"), ~_I.express
)
_UNFINISHED = select(
    func.coalesce(
        _OPENER.where(turns.c.conversation_id == bindparam("conversation"), RUNNING).scalar_subquery(),
        _WAITING.order_by(_I.id).limit(1).scalar_subquery(),
    )
)
_TURN = select(turns).where(turns.c.id == bindparam("turn"))


def turn(db: Connection, turn_id: int) -> Row[*tuple[Any, ...]]:
    return db.execute(_TURN, {"turn": turn_id}).one()


def last_turns(db: Connection, thread_id: int, before: int | None, most: int) -> Rows:
    """Newest first."""
    return list(db.execute(_LAST_TURNS, {"thread": thread_id, "before": before or sys.maxsize, "most": most}))


def last_starts(db: Connection, thread_id: int, before: int | None, most: int) -> dict[int, float]:
    """When each of those turns began."""
    found = db.execute(_LAST_STARTS, {"thread": thread_id, "before": before or sys.maxsize, "most": most})
    return dict(found.all())


def entries(db: Connection, thread_id: int, first_turn: int, last_turn: int) -> Rows:
    """(id, turn id, role, body) of those turns and the ones between, whether or not they are summarised."""
    return list(db.execute(_ENTRIES, {"thread": thread_id, "first": first_turn, "last": last_turn}))


def replies(db: Connection, conversation_id: int, inbox_id: int) -> Rows:
    return list(db.execute(_REPLIES, {"conversation": conversation_id, "opener": inbox_id}))


def pushes(db: Connection, conversation_id: int, since: float, until: float) -> Rows:
    query = _LETTERS.where(PUSHED, _O.conversation_id == conversation_id, _O.created_at.between(since, until))
    return list(db.execute(query.order_by(None).order_by(_O.id.desc()).limit(MOST_LOOSE)))


def loose(db: Connection, conversation_id: int, after: int, since: float, until: float) -> Rows:
    """The newest rows that are in no transcript: commands, checks of the goal, and messages that were not read."""
    query = select(_I.id, _I.kind, _I.body, _I.received_at).where(
        _I.state.in_(["waiting", "taken", "done", "stopped"]),
        _I.conversation_id == conversation_id,
        _I.express.in_([False, True]),
        _I.id > after,
        _I.received_at.between(since, until),
        _I.kind != "job",
        _I.turn_id.is_(None) | (_I.state == "taken"),
    )
    return list(db.execute(query.order_by(_I.received_at.desc()).limit(MOST_LOOSE)))


def unfinished(db: Connection, conversation_id: int) -> str | None:
    """The platform's id for the message that is being answered, or else for the next one."""
    found: str | None = db.scalar(_UNFINISHED, {"conversation": conversation_id})
    return found


def asked_in(db: Connection, conversation_id: int, outbox_ids: Collection[int]) -> Rows:
    return list(
        db.execute(select(asks).filter_by(conversation_id=conversation_id).where(asks.c.outbox_id.in_(outbox_ids)))
    )


def began_at(db: Connection, thread_id: int) -> float:
    return float(db.execute(select(threads.c.created_at).filter_by(id=thread_id)).scalar_one())


def subagent_threads(db: Connection, conversation_id: int, turn_id: int) -> list[int]:
    query = select(threads.c.id).filter_by(conversation_id=conversation_id, parent_turn_id=turn_id)
    return list(db.scalars(query.order_by(threads.c.id)))


def chosen(db: Connection, scope: str) -> dict[str, str]:
    return {row.key: row.value for row in db.execute(select(choices.c.key, choices.c.value).filter_by(scope=scope))}
