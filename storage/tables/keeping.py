"""Indexes for deleting. Without one, removing a row reads the whole of each table that could refer to it."""

from sqlalchemy import Index

from storage.tables.core import transcript, turns
from storage.tables.memory import facts
from storage.tables.schedules import schedule_posts, schedule_runs

for _link in (
    turns.c.inbox_id,
    transcript.c.turn_id,
    facts.c.turn_id,
    schedule_runs.c.turn_id,
    schedule_posts.c.outbox_id,
):
    Index(None, _link)
