"""Which rows are no longer needed."""

import time
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Delete, Table, Update, and_, delete, exists, func, or_, select, update

from storage import conversations, direct_erasing, scopes
from storage import inbox as inbox_queries
from storage import turns as turn_queries
from storage.direct_erasing import IS_DELETED, Doomed
from storage.memory_index import BLOCK
from storage.tables import core, metadata
from storage.tables.agent import spending
from storage.tables.core import asks, inbox, outbox, threads, transcript, turns
from storage.tables.direct import direct_chats
from storage.tables.logins import audit, tokens
from storage.tables.memory import facts, passages, postings, shelves
from storage.tables.schedules import schedule_posts, schedule_runs, schedules
from storage.windows import Condition

SPENDING_KEPT_SECONDS = 400 * 86400  # so that a month can be compared with the year before
_LIVE_JOB = schedules.c.state.in_(["active", "paused"])
_OF_RUN = threads.alias()
_IN_JOB = exists().where(_OF_RUN.c.id == turns.c.thread_id, _OF_RUN.c.parent_turn_id == 0)  # of a turn


def _unused(table: Table, *conditions: Condition) -> Delete:
    """Deletes those of these rows to which no other refers."""
    keys = [key for other in metadata.sorted_tables for key in other.foreign_keys if key.column.table is table]
    return delete(table).where(*conditions, *(~exists().where(key.parent == key.column) for key in keys))


def _shown(table: Table, at: ColumnElement[Any]) -> Condition:
    """A chat in the console shows its commands, notices and files from these rows, until it has a newer thread."""
    here = table.c.conversation_id
    newer = exists().where(
        threads.c.conversation_id == here, threads.c.parent_turn_id.is_(None), threads.c.created_at > at
    )
    return exists().where(direct_chats.c.conversation_id == here) & ~newer


def sweeps(before: float, audit_before: float) -> list[Delete | Update]:
    """In an order in which each frees rows for the next."""
    runs, posts = schedule_runs.c, schedule_posts.c
    over = (runs.state != "open") | exists().where(turns.c.id == runs.turn_id, turns.c.finished_at < before)
    of_ended_job = over & (runs.due_at < before) & exists().where(schedules.c.id == runs.schedule_id, ~_LIVE_JOB)
    in_block = passages.c.number.between(postings.c.block * BLOCK, postings.c.block * BLOCK + BLOCK - 1)
    in_deleted_chat = select(1).join_from(core.conversations, core.accounts).where(IS_DELETED)
    oldest_day = f"{datetime.fromtimestamp(time.time() - SPENDING_KEPT_SECONDS, UTC):%Y-%m-%d}"
    return [
        _unused(schedule_posts, posts.state == "settled", exists().where(runs.id == posts.run_id, of_ended_job)),
        _unused(schedule_runs, of_ended_job, ~exists().where(posts.run_id == runs.id)),
        _unused(schedules, ~_LIVE_JOB),
        _unused(asks, asks.c.created_at < before, ~_shown(asks, asks.c.created_at)),
        _unused(
            outbox,
            outbox.c.state.in_(["sent", "dropped", "preview"]),  # a dead letter waits for an admin's decision
            outbox.c.created_at < before,
            or_(outbox.c.finished_at.is_(None), outbox.c.finished_at < before),
            ~_shown(outbox, outbox.c.created_at),
        ),
        update(facts)
        .where(facts.c.turn_id.is_not(None), ~exists().where(transcript.c.turn_id == facts.c.turn_id))
        .values(turn_id=None),
        _unused(
            turns,
            turns.c.finished_at < before,
            ~exists().where(outbox.c.inbox_id == turns.c.inbox_id),
            _IN_JOB | ~_shown(turns, turns.c.started_at),
        ),
        _unused(
            inbox,
            inbox.c.state.not_in(["waiting", "taken"]),
            inbox.c.received_at < before,
            ~exists().where(turns.c.id == inbox.c.turn_id).correlate(inbox),
            ~exists().where(outbox.c.inbox_id == inbox.c.id),
            (inbox.c.kind == "job") | ~_shown(inbox, inbox.c.received_at),
        ),
        _unused(
            threads,
            threads.c.created_at < before,
            threads.c.parent_turn_id.is_not(None)
            | in_deleted_chat.where(core.conversations.c.id == threads.c.conversation_id).exists(),
        ),
        _unused(passages, ~exists().where(transcript.c.id == passages.c.first_row)),
        _unused(
            postings,
            exists().where(shelves.c.id == postings.c.shelf_id, shelves.c.kind == "past"),
            ~exists().where(passages.c.shelf_id == postings.c.shelf_id, in_block),
        ),
        _unused(tokens, tokens.c.expires_at < before),
        # /metrics adds up the installation's, and Prometheus takes a counter that falls for one that began again.
        _unused(spending, spending.c.day < oldest_day, spending.c.scope != scopes.INSTALLATION),
        _unused(audit, audit.c.at < audit_before),
    ]


def sweep(db: Connection, change: Delete | Update, window: Condition) -> int:
    return db.execute(change.where(window)).rowcount


def _last_written(thread_id: ColumnElement[int]) -> ColumnElement[float]:
    written = select(transcript.c.created_at).filter_by(thread_id=thread_id)
    return written.order_by(transcript.c.id.desc()).limit(1).scalar_subquery()


def idle_threads(db: Connection, window: Condition, before: float) -> list[int]:
    """A sub-agent's is in use for as long as its parent's."""
    parent_in_use = exists().where(turns.c.id == threads.c.parent_turn_id, _last_written(turns.c.thread_id) >= before)
    return list(db.scalars(select(threads.c.id).where(window, _last_written(threads.c.id) < before, ~parent_in_use)))


def forgotten_runs(db: Connection, window: Condition, before: float) -> list[Doomed]:
    """The threads of runs that have left their job's history, and their sub-agents'. What they posted is elsewhere."""
    parent = turns.alias()
    above = select(parent.c.thread_id).where(parent.c.id == threads.c.parent_turn_id).correlate(threads)
    unlisted = exists().where(
        turns.c.thread_id == func.coalesce(above.scalar_subquery(), threads.c.id),
        _IN_JOB,
        ~exists().where(schedule_runs.c.turn_id == turns.c.id),
    )
    query = select(threads.c.conversation_id, threads.c.id).where(window, threads.c.parent_turn_id.is_not(None))
    found = db.execute(query.where(_last_written(threads.c.id) < before, unlisted)).all()
    return [Doomed(conversations.get(db, here), [thread_id], whole=False) for here, thread_id in found]


def retire(db: Connection, thread_id: int, before: float) -> Doomed | None:
    """See that nothing more is written to an idle thread. None if it is in use after all."""
    here = conversations.get(db, db.execute(select(threads.c.conversation_id).filter_by(id=thread_id)).scalar_one())
    conversations.epoch(db, here.id)  # takes the row's lock, so that no turn starts meanwhile
    busy = turn_queries.running(db, here.id) or inbox_queries.count_waiting(db, here.id)
    if busy or not idle_threads(db, threads.c.id == thread_id, before):
        return None
    if conversations.current_thread(db, here.id) == thread_id:
        no_job = ~exists().where(schedules.c.conversation_id == here.id, _LIVE_JOB)
        disused = and_(core.conversations.c.id == here.id, core.conversations.c.addressed_at < before, no_job)
        if db.scalar(select(1).join_from(direct_chats, core.conversations).where(disused)):
            return direct_erasing.halt(db, here)
        conversations.new_thread(db, here.id)
    return Doomed(here, [thread_id], whole=False)
