"""The tables of a message's way."""

import time

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Text, UniqueConstraint, text

from storage.tables.columns import Id, Prose, column, link, table

# Spelt out, because SQLite uses a partial index only for a query that repeats its condition.
RUNNING = text("turns.state = 'running'")
UNSENT = text("outbox.state IN ('pending', 'sending', 'parked')")


workspaces = table("workspaces", column("name", Text), UniqueConstraint("name"))

accounts = table(
    "accounts",
    link("workspace_id", "workspaces"),
    column("platform", Text),
    column("bot_id", Text),
    column("team", Text),
    column("name", Text),  # its key in config.yaml
    column("command_prefix", Text),
    UniqueConstraint("platform", "bot_id"),
)

account_state = table(
    "account_state",
    link("account_id", "accounts"),
    column("key", Text),
    column("value", Text),
    UniqueConstraint("account_id", "key"),
)

people = table(
    "people",
    link("workspace_id", "workspaces"),
    column("name", Prose),
    column("role", Text),  # admin, member or guest
    column("language", Text, ""),
    column("locale", Prose, ""),
)

identities = table(
    "identities",
    link("workspace_id", "workspaces"),
    column("realm", Text),  # the platform, and the team where user ids are a team's own
    column("user_id", Prose),
    link("person_id", "people"),
    link("own_person_id", "people"),  # who it was before any linking
    column("paired", Boolean),  # false: admitted only while allowed_users says so
    column("standing", Text, ""),  # in the platform's team, where that is known: member, outsider or gone
    UniqueConstraint("workspace_id", "realm", "user_id"),
    Index(None, "person_id"),
    Index(None, "own_person_id"),
    Index(None, "realm"),
)

conversations = table(
    "conversations",
    link("account_id", "accounts"),
    column("chat", Prose),
    column("topic", Prose),
    column("audience", Text),  # person or group
    column("user_id", Prose),  # who that person is on the platform
    column("epoch", Integer, 0),
    column("route", Prose, ""),
    column("addressed_at", Double, 0),  # when the newest message for the bot was sent
    UniqueConstraint("account_id", "chat", "topic"),
    Index(None, "user_id"),
)

pairings = table(
    "pairings",
    column("code", Text),
    link("account_id", "accounts"),
    column("user_id", Prose),
    column("name", Prose),
    column("locale", Prose),
    link("conversation_id", "conversations"),
    column("told_at", Double),
    column("denied", Boolean, False),
    UniqueConstraint("code"),
    UniqueConstraint("account_id", "user_id"),
)

codes = table(
    "codes",
    column("digest", Text),
    column("purpose", Text),
    column("expires_at", Double),
    UniqueConstraint("digest"),
)

linkings = table(
    "linkings",
    column("digest", Text),
    link("person_id", "people"),
    link("conversation_id", "conversations"),
    link("other_person_id", "people", optional=True),  # set by the one use of the code
    link("other_conversation_id", "conversations", optional=True),
    column("accepted", Boolean, False),  # by the other person, who has seen whose code it is
    column("expires_at", Double),
    UniqueConstraint("digest"),
)

threads = table(
    "threads",
    link("conversation_id", "conversations"),  # its newest without a parent is the current one
    Column("parent_turn_id", Id),  # set on a sub-agent's
    column("title", Prose, ""),
    column("window_start", Id, 0),
    column("created_at", Double),
    Index(None, "conversation_id", "id"),
)

inbox = table(
    "inbox",
    link("account_id", "accounts"),
    column("chat", Prose),
    column("message_id", Prose),
    link("conversation_id", "conversations"),
    link("person_id", "people", optional=True),
    column("kind", Text),
    column("express", Boolean),  # does not wait for turns
    column("state", Text),  # waiting, taken, done, stopped, overheard or ignored
    Column("turn_id", Id),
    column("trace", Text),
    column("received_at", Double),
    column("ready_at", Double),
    column("body", JSON),
    UniqueConstraint("account_id", "chat", "message_id"),
    Index(None, "state", "conversation_id", "express", "id"),
    Index(None, "trace"),
)

turns = table(
    "turns",
    link("conversation_id", "conversations"),
    link("thread_id", "threads"),
    link("person_id", "people"),
    link("inbox_id", "inbox"),  # the last of the messages that opened it
    column("state", Text),  # running, or how it ended
    column("attempts", Integer),  # starts that no orderly shutdown took back
    column("started_at", Double),
    Column("finished_at", Double),
    column("model", Text, ""),
    column("input_tokens", BigInteger, 0),
    column("output_tokens", BigInteger, 0),
    column("cached_tokens", BigInteger, 0),
    column("context_tokens", Integer, 0),  # how full the last request left the window
    Column("costs", JSON),  # by currency
    column("error", Prose, ""),
    Column("changed_files", JSON),
    Index(
        "one_running_turn",
        "conversation_id",
        unique=True,
        sqlite_where=text("state = 'running'"),
        postgresql_where=text("state = 'running'"),
    ),
    Index(None, "thread_id"),
)

transcript = table(
    "transcript",
    link("thread_id", "threads"),
    link("turn_id", "turns"),
    column("role", Text),
    column("body", JSON),
    column("created_at", Double, time.time),
    Index(None, "thread_id", "id"),
)

outbox = table(
    "outbox",
    link("account_id", "accounts"),
    column("chat", Prose),
    link("conversation_id", "conversations"),
    Column("inbox_id", Id),  # the command, or the turn's opening message; none for a push
    column("key", Text),
    column("state", Text),  # pending, sending, parked, sent or dead; preview while one is open
    column("body", JSON),
    column("parts", Integer, 0),
    column("parts_sent", Integer, 0),
    column("message_id", Prose, ""),
    column("failures", Integer, 0),
    Column("claimed_at", Double),  # when the latest attempt left
    Column("failing_since", Double),
    column("maybe_doubled", Boolean, False),
    column("error", Prose, ""),
    column("created_at", Double),
    Column("finished_at", Double),
    Index(
        "unsent",
        "account_id",
        "chat",
        "id",
        sqlite_where=text("state IN ('pending', 'sending', 'parked')"),
        postgresql_where=text("state IN ('pending', 'sending', 'parked')"),
    ),
    Index("dead_letters", "id", sqlite_where=text("state = 'dead'"), postgresql_where=text("state = 'dead'")),
    Index(None, "inbox_id"),
)

asks = table(
    "asks",
    link("conversation_id", "conversations"),
    link("person_id", "people"),
    column("state", Text),  # open, approved, denied, answered or void
    column("is_question", Boolean),
    Column("outbox_id", Id),  # the message that puts it
    link("settled_by", "people", optional=True),
    column("body", JSON),
    column("created_at", Double),
    Index(None, "conversation_id", "state"),
)
