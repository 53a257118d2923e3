"""Each firing of a job, and what it posted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, and_, bindparam, case, delete, exists, func, insert, select, update

from storage.outbox import QUOTABLE_ROWS
from storage.tables.core import inbox, outbox, turns
from storage.tables.schedules import schedule_posts as posts
from storage.tables.schedules import schedule_runs as runs
from storage.tables.schedules import schedules

KEPT = 100  # for each job


class Run(NamedTuple):
    id: int
    schedule_id: int
    inbox_id: int | None
    turn_id: int | None
    preview_in: int | None
    due_at: float
    detail: str
    gathered: dict[str, Any] | None
    state: str


class Post(NamedTuple):
    id: int
    run_id: int
    state: str
    delivery: str  # the outbox row's state
    conversation_id: int
    account_id: int
    chat: str
    inbox_id: int
    message_id: str
    body: dict[str, Any]
    error: str


_C = runs.c
# /stop ends a turn without knowing that it was a job's.
_STATE = case((and_(_C.state == "open", turns.c.state != "running"), "stopped"), else_=_C.state)
_ALL = select(*(_C[name] for name in Run._fields[:-1]), _STATE).outerjoin(turns, turns.c.id == _C.turn_id)
_GET = _ALL.where(_C.id == bindparam("run"))
_FOR_ROW = _ALL.where(_C.inbox_id == bindparam("row"))
_OF_JOB = _ALL.where(_C.schedule_id == bindparam("job"))
_OPEN = _OF_JOB.where(_STATE == "open").limit(1)
_ADD = insert(runs)
_CHANGE = update(runs).where(_C.id == bindparam("run"))
_OLDEST_KEPT = select(_C.id).where(_C.schedule_id == bindparam("job")).order_by(_C.id.desc()).offset(KEPT - 1).limit(1)
_POSTS = (
    select(posts.c.id, posts.c.run_id, posts.c.state, outbox.c.state, *(outbox.c[name] for name in Post._fields[4:]))
    .join(outbox)
    .order_by(posts.c.id)
)
_POSTS_OF = _POSTS.where(posts.c.run_id == bindparam("run"))
_UNSETTLED = _POSTS.where(posts.c.state.in_(["open", "held"]))
# Erasing a chat's threads marks whatever was taken there as stopped, but the run must still be ended.
_REMINDERS = select(inbox.c.id).filter_by(express=True, kind="job").where(inbox.c.state.in_(["taken", "stopped"]))
_NEXT_REMINDER = _REMINDERS.where(inbox.c.conversation_id == bindparam("home")).order_by(inbox.c.id).limit(1)
_ADD_POST = insert(posts)
_MARK_POST = update(posts).where(posts.c.id == bindparam("post"))


def add(
    db: Connection, job_id: int, due_at: float, state: str, inbox_id: int | None = None, preview_in: int | None = None
) -> None:
    db.execute(
        _ADD, {"schedule_id": job_id, "due_at": due_at, "state": state, "inbox_id": inbox_id, "preview_in": preview_in}
    )


def trim(db: Connection, job_id: int) -> None:
    """Forget the oldest runs, but none that is unfinished or still has something to deliver."""
    if first := db.execute(_OLDEST_KEPT, {"job": job_id}).scalar():
        waiting = exists().where(posts.c.run_id == _C.id, posts.c.state != "settled")
        old = delete(runs).where(_C.schedule_id == job_id, _C.id < first, _C.state != "open", ~waiting)
        db.execute(delete(posts).where(posts.c.run_id.in_(db.scalars(old.returning(_C.id)).all())))


def get(db: Connection, run_id: int) -> Run:
    return Run._make(db.execute(_GET, {"run": run_id}).one())


def for_row(db: Connection, inbox_id: int) -> Run | None:
    row = db.execute(_FOR_ROW, {"row": inbox_id}).first()
    return Run._make(row) if row else None


def next_reminder(db: Connection, conversation_id: int) -> int | None:
    """Its inbox row."""
    return db.execute(_NEXT_REMINDER, {"home": conversation_id}).scalar()


def homes_with_reminders(db: Connection, *, all_chats: bool) -> set[int]:
    query = _REMINDERS.with_only_columns(inbox.c.conversation_id).join(runs, _C.inbox_id == inbox.c.id)
    return set(
        db.scalars(
            query
            if all_chats
            else query.join(schedules, schedules.c.id == _C.schedule_id).where(schedules.c.in_terminal)
        )
    )


def is_running(db: Connection, job_id: int, *, preview: bool) -> bool:
    query = _OPEN.where(_C.preview_in.is_not(None) if preview else _C.preview_in.is_(None))
    return db.execute(query, {"job": job_id}).first() is not None


def newest(db: Connection, job_id: int, most: int) -> list[Run]:
    query = _OF_JOB.where(_C.preview_in.is_(None)).order_by(_C.id.desc()).limit(most)
    return [Run._make(row) for row in db.execute(query, {"job": job_id})]


def start(db: Connection, run: Run, turn_id: int, gathered: dict[str, Any]) -> None:
    db.execute(_CHANGE, {"run": run.id, "turn_id": turn_id, "gathered": gathered})
    db.execute(update(inbox).where(inbox.c.id == run.inbox_id).values(state="done", turn_id=turn_id))


def finish(db: Connection, run_id: int, state: str, detail: str = "") -> bool:
    """False if it was over already."""
    values = {"run": run_id, "state": state, "detail": detail, "gathered": None}
    return bool(db.execute(_CHANGE.where(_C.state == "open"), values).rowcount)


def stop(db: Connection, job_id: int, *, only_started: bool) -> None:
    """A stopped run delivers nothing."""
    unfinished = update(runs).filter_by(schedule_id=job_id, state="open").values(state="stopped")
    db.execute(unfinished.where(_C.turn_id.is_not(None)) if only_started else unfinished)


def add_posts(db: Connection, run_id: int, outbox_ids: Sequence[int]) -> None:
    db.execute(_ADD_POST, [{"run_id": run_id, "outbox_id": each, "state": "open"} for each in outbox_ids])


def posts_of(db: Connection, run_id: int) -> list[Post]:
    return [Post._make(row) for row in db.execute(_POSTS_OF, {"run": run_id})]


def unsettled(db: Connection, chat: tuple[int, str] | None) -> list[Post]:
    query = _UNSETTLED.where(outbox.c.account_id == chat[0], outbox.c.chat == chat[1]) if chat else _UNSETTLED
    return [Post._make(row) for row in db.execute(query)]


def sent_among(db: Connection, account_id: int, chat: str, message_ids: Sequence[str]) -> set[str]:
    """Those of a chat's messages that Hubbub itself sent lately."""
    recent = outbox.c.id > select(func.max(outbox.c.id) - QUOTABLE_ROWS).correlate(None).scalar_subquery()
    query = select(outbox.c.message_id).filter_by(account_id=account_id, chat=chat)
    return set(db.scalars(query.where(recent, outbox.c.message_id.in_(message_ids))))


def mark_post(db: Connection, post: Post, state: str) -> bool:
    """False if someone else has moved it on."""
    return bool(db.execute(_MARK_POST.where(posts.c.state == post.state), {"post": post.id, "state": state}).rowcount)
