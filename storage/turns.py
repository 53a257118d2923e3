"""Turns, and the append-only transcript that they write."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, func, insert, select, update

from storage.tables.core import RUNNING, conversations, threads, transcript, turns


class Turn(NamedTuple):
    id: int
    thread_id: int
    person_id: int
    inbox_id: int
    attempts: int


class Totals(NamedTuple):
    turns: int
    input_tokens: int
    output_tokens: int


_C = turns.c
_COLUMNS = [_C[name] for name in Turn._fields]
_RUNNING = select(*_COLUMNS).where(RUNNING, _C.conversation_id == bindparam("conversation"))
_ADD = insert(turns).returning(*_COLUMNS)
_CHANGE = update(turns).where(_C.id == bindparam("turn"))
_SPEND = _CHANGE.values(
    input_tokens=_C.input_tokens + bindparam("read"),
    output_tokens=_C.output_tokens + bindparam("written"),
    cached_tokens=_C.cached_tokens + bindparam("cached"),
)
_APPEND = insert(transcript)
_WINDOW = select(threads.c.window_start).where(threads.c.id == bindparam("thread"))
_ENTRIES = (
    select(transcript.c.id, transcript.c.turn_id, transcript.c.role, transcript.c.body)
    .where(transcript.c.thread_id == bindparam("thread"), transcript.c.id > bindparam("after"))
    .order_by(transcript.c.id)
)


def running(db: Connection, conversation_id: int) -> Turn | None:
    row = db.execute(_RUNNING, {"conversation": conversation_id}).first()
    return Turn(*row) if row else None


def running_conversations(db: Connection) -> list[tuple[int, int]]:
    """Each with its account."""
    query = select(_C.conversation_id, conversations.c.account_id).join(conversations).where(RUNNING)
    return [(row[0], row[1]) for row in db.execute(query)]


def start(db: Connection, conversation_id: int, thread_id: int, person_id: int | None, inbox_id: int) -> Turn:
    values = {"conversation_id": conversation_id, "thread_id": thread_id, "person_id": person_id, "inbox_id": inbox_id}
    return Turn(*db.execute(_ADD, values | {"state": "running", "attempts": 1, "started_at": time.time()}).one())


def set_attempts(db: Connection, turn_id: int, attempts: int) -> None:
    db.execute(_CHANGE, {"turn": turn_id, "attempts": attempts})


def spend(db: Connection, turn_id: int, read: int, written: int, cached: int, latest: dict[str, Any]) -> None:
    """Add to the turn's sums, and set the `latest` model, context_tokens or costs."""
    db.execute(_SPEND, {"turn": turn_id, "read": read, "written": written, "cached": cached, **latest})


def finish(db: Connection, turn_id: int, ending: str, error: str = "", changed: Sequence[str] = ()) -> None:
    files = {"changed_files": changed} if changed else {}
    db.execute(_CHANGE, {"turn": turn_id, "state": ending, "error": error, "finished_at": time.time(), **files})


def was_stopped(db: Connection, turn_id: int) -> bool:
    return db.scalar(select(_C.state).where(_C.id == turn_id)) in ("stopped", None)


def report(db: Connection, turn_id: int) -> Row[*tuple[Any, ...]]:
    return db.execute(select(turns).where(_C.id == turn_id)).one()


def totals(db: Connection, thread_id: int | None) -> Totals:
    sums = (func.count(), func.sum(_C.input_tokens), func.sum(_C.output_tokens))
    return Totals(*(int(value or 0) for value in db.execute(select(*sums).where(_C.thread_id == thread_id)).one()))


def _last(db: Connection, thread_id: int | None, column: str) -> Any:
    query = select(_C[column]).where(_C.thread_id == thread_id, _C.model != "")
    return db.scalar(query.order_by(_C.id.desc()).limit(1))


def last_model(db: Connection, thread_id: int | None) -> str:
    return _last(db, thread_id, "model") or ""


def context_tokens(db: Connection, thread_id: int | None) -> int:
    return _last(db, thread_id, "context_tokens") or 0


def append(db: Connection, turn: Turn, entries: Iterable[tuple[str, dict[str, Any]]]) -> None:
    if rows := [{"thread_id": turn.thread_id, "turn_id": turn.id, "role": r, "body": body} for r, body in entries]:
        db.execute(_APPEND, rows)


def entries(db: Connection, thread_id: int, after: int) -> list[Row[*tuple[Any, ...]]]:
    """(id, turn id, role, body) past `after`, and inside the thread's window."""
    start = db.execute(_WINDOW, {"thread": thread_id}).scalar_one()
    return list(db.execute(_ENTRIES, {"thread": thread_id, "after": max(after, start - 1)}))


def last_entries(db: Connection, thread_id: int, most: int) -> list[Row[*tuple[Any, ...]]]:
    newest = _ENTRIES.order_by(None).order_by(transcript.c.id.desc()).limit(most)
    return list(db.execute(newest, {"thread": thread_id, "after": 0}))[::-1]


def add_summary(db: Connection, thread_id: int, turn_id: int, body: dict[str, Any]) -> None:
    """Append a summary, and leave the rows `through` which it reaches out of later reads. They stay stored."""
    db.execute(_APPEND, {"thread_id": thread_id, "turn_id": turn_id, "role": "summary", "body": body})
    behind = (threads.c.id == thread_id, threads.c.window_start <= body["through"])
    db.execute(update(threads).where(*behind).values(window_start=body["through"] + 1))
    db.execute(_CHANGE, {"turn": turn_id, "context_tokens": 0})
