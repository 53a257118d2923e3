"""Erases what was said in a conversation, on any platform.

The rows of its messages and turns stay for `retention.queue_days`, with no words in them, and tell a redelivery.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, TextClause, delete, null, select, update

from storage import conversations, scopes
from storage.accounts import DIRECT
from storage.asks import void
from storage.conversations import Conversation
from storage.outbox import DEAD
from storage.tables import core
from storage.tables.agent import choices, goals
from storage.tables.core import UNSENT, asks, inbox, outbox, threads, transcript, turns
from storage.tables.direct import PUSHED, direct_chats, staged_files
from storage.tables.memory import cursors
from storage.tables.schedules import schedule_posts, schedules
from storage.tables.teams import chat_lines

BATCH = 200
SHORTEST_SENT_AS_FILE = 1000  # characters of an answer
_GONE = "deleted:"
IS_DELETED = core.conversations.c.chat.startswith(_GONE) & (core.accounts.c.platform == DIRECT)
_I, _O = inbox.c, outbox.c


class Doomed(NamedTuple):
    here: Conversation
    threads: Sequence[int]
    messages: Sequence[int] = ()
    whole: bool = True  # the chat's choices and uploads go too


def leave_threads(db: Connection, here: Conversation) -> Sequence[int]:
    """End its turn and go on in a new thread, as any process may have this one in memory. Returns the old ones."""
    conversations.next_epoch(db, here.id)
    running = update(turns).filter_by(conversation_id=here.id).where(core.RUNNING)
    db.execute(running.values(state="stopped", finished_at=time.time()))
    db.execute(update(inbox).filter_by(state="taken", conversation_id=here.id).values(state="stopped"))
    void(db, here.id)  # or an approved call would run in another thread's folder
    old = db.scalars(select(threads.c.id).filter_by(conversation_id=here.id)).all()
    conversations.new_thread(db, here.id)
    return old


def halt(db: Connection, here: Conversation) -> Doomed:
    """See that nothing more is written. Where the chat lives on, on a platform, what waits will still be answered."""
    old = leave_threads(db, here)
    if here.account.platform == DIRECT:
        waiting = update(inbox).filter_by(state="waiting", conversation_id=here.id).where(_I.kind != "job")
        db.execute(waiting.values(state="stopped"))
    db.execute(delete(asks).filter_by(conversation_id=here.id))
    states = ["done", "stopped", "overheard", "ignored"]
    received = select(_I.id).where(_I.state.in_(states), _I.conversation_id == here.id)
    return Doomed(here, old, db.scalars(received).all())


def erase_some_of_thread(db: Connection, here: Conversation, thread_id: int, digests: set[str]) -> bool:
    """True while there is more. Adds the stored files that it sent to `digests`."""
    some = select(transcript.c.id).filter_by(thread_id=thread_id).limit(BATCH)
    if db.execute(delete(transcript).where(transcript.c.id.in_(some))).rowcount == BATCH:
        return True
    digests |= erase_traces_of_turns(db, here, turns.c.thread_id == thread_id)
    db.execute(update(threads).filter_by(id=thread_id).values(title=""))
    for table in (goals, cursors):
        db.execute(delete(table).filter_by(thread_id=thread_id))
    return False


def erase_traces_of_turns(db: Connection, here: Conversation, which: ColumnElement[bool]) -> set[str]:
    """What they left outside the transcript. Returns the stored files that they posted."""
    told = update(turns).where(which, (turns.c.error != "") | turns.c.changed_files.is_not(None))
    db.execute(told.values(error="", changed_files=null()))
    return _erase_letters(db, here, _O.inbox_id.in_(select(turns.c.inbox_id).where(which, turns.c.state == "posted")))


def disown(db: Connection, here: Conversation) -> None:
    """It no longer says whose it was, and the chat's id is free again."""
    db.execute(delete(choices).filter_by(scope=scopes.chat(here.account.id, here.chat)))
    db.execute(update(core.conversations).filter_by(id=here.id).values(chat=_gone(here), user_id="", route=""))


def _gone(here: Conversation) -> str:
    return f"{_GONE}{here.id}"


def erase_messages(db: Connection, here: Conversation, inbox_ids: Sequence[int]) -> set[str]:
    """Returns the stored files that were sent in reply."""
    these = _I.id.in_(inbox_ids)
    db.execute(update(inbox).where(these, _I.state == "overheard").values(state="ignored"))
    freed = {"chat": _gone(here)} if here.account.platform == DIRECT else {}  # its idempotency keys too
    db.execute(update(inbox).where(these).values(body={}, **freed))
    if here.group:
        kept = chat_lines.c.message_id.in_(select(_I.message_id).where(these))
        db.execute(delete(chat_lines).filter_by(scope=scopes.chat(here.account.id, here.chat)).where(kept))
    return _erase_letters(db, here, _O.inbox_id.in_(inbox_ids))


def _erase_letters(db: Connection, here: Conversation, which: ColumnElement[bool] | TextClause) -> set[str]:
    rows = db.execute(select(_O.id, _O.state, _O.body).where(which, _O.conversation_id == here.id)).all()
    db.execute(update(outbox).where(which, _O.conversation_id == here.id).values(body={}))
    if unsent := [row.id for row in rows if row.state != "sent"]:
        db.execute(delete(schedule_posts).where(schedule_posts.c.outbox_id.in_(unsent)))
        db.execute(delete(outbox).where(_O.id.in_(unsent)))
    long = (said for row in rows if len(said := row.body.get("text", "")) >= SHORTEST_SENT_AS_FILE)
    as_files = {hashlib.sha256(said.encode()).hexdigest() for said in long}
    return as_files | {row.body["file"] for row in rows if "file" in row.body}


def awaited_files(db: Connection) -> set[str]:
    """The stored files that are yet to be sent, or may be tried again."""
    return {body.get("file") for which in (UNSENT, DEAD) for body in db.scalars(select(_O.body).where(which))}


def finish(db: Connection, here: Conversation, digests: set[str]) -> Sequence[str]:
    """Returns its staged files, and adds the stored ones that were pushed to `digests`."""
    digests |= _erase_letters(db, here, PUSHED)
    db.execute(delete(choices).filter_by(scope=scopes.conversation(here.id)))
    if db.execute(delete(direct_chats).filter_by(conversation_id=here.id)).rowcount:
        disown(db, here)
        jobs = update(schedules).filter_by(conversation_id=here.id)
        db.execute(jobs.values(state="deleted", next_at=None, recall=null()))
    staged = delete(staged_files).filter_by(conversation_id=here.id).returning(staged_files.c.ref)
    return db.scalars(staged).all()
