"""The tables for schedules."""

from sqlalchemy import JSON, Boolean, Column, Double, Index, Integer, Text, UniqueConstraint

from storage.tables.columns import Id, Prose, column, link, table

schedules = table(
    "schedules",
    link("workspace_id", "workspaces"),
    link("person_id", "people"),
    link("offered_to", "people", optional=True),
    link("conversation_id", "conversations"),  # its home
    column("made_by", Text),  # the request, so that a command that runs again makes no second job
    column("shared", Boolean, False),  # the workspace's
    column("in_terminal", Boolean),  # it needs no chat platform
    column("state", Text),  # active, paused, done or deleted
    Column("next_at", Double),  # set only while it is active
    column("failures", Integer, 0),  # in a row
    column("rule", JSON),
    column("task", JSON),
    Column("recall", JSON),  # what it knows of its earlier runs
    UniqueConstraint("made_by"),
    Index(None, "next_at"),
    Index(None, "person_id"),
)

schedule_runs = table(
    "schedule_runs",
    link("schedule_id", "schedules"),
    link("inbox_id", "inbox", optional=True),
    link("turn_id", "turns", optional=True),
    link("preview_in", "conversations", optional=True),
    column("due_at", Double),
    column("state", Text),  # open, ran, quiet, missed, skipped, stopped or failed
    column("detail", Prose, ""),
    Column("gathered", JSON),  # what its sources gave, kept for a turn that resumes
    Index(None, "schedule_id", "id"),
    Index(None, "inbox_id"),
)

schedule_posts = table(
    "schedule_posts",
    column("run_id", Id),
    link("outbox_id", "outbox"),
    column("state", Text),  # open, held (parked, and its owner knows) or settled
    Index(None, "run_id"),
    Index(None, "state"),
)
