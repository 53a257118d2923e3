"""The schema. Times are Unix seconds. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)


class Prose(TypeDecorator[str]):
    """Text from outside, less what a database refuses: NUL and halves of surrogate pairs."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="replace").decode().replace("\0", "")


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)
Id = BigInteger().with_variant(Integer, "sqlite")
# Spelt out, because SQLite uses a partial index only for a query that repeats its condition.
RUNNING = text("turns.state = 'running'")
UNSENT = text("outbox.state IN ('pending', 'sending', 'parked')")


def _table(name: str, *parts: Any) -> Table:
    # Ids name folders and give the order, so they are never reused.
    return Table(name, metadata, Column("id", Id, primary_key=True), *parts, sqlite_autoincrement=True)


def _column(name: str, kind: Any, default: object = None) -> Column[Any]:
    return Column(name, kind, nullable=False, default=default)


def _link(name: str, table: str, *, optional: bool = False) -> Column[int]:
    return Column(name, Id, ForeignKey(f"{table}.id"), nullable=optional)


workspaces = _table("workspaces", _column("name", Text), UniqueConstraint("name"))

accounts = _table(
    "accounts",
    _link("workspace_id", "workspaces"),
    _column("platform", Text),
    _column("bot_id", Text),
    _column("team", Text),
    _column("name", Text),  # its key in config.yaml
    _column("command_prefix", Text),
    UniqueConstraint("platform", "bot_id"),
)

account_state = _table(
    "account_state",
    _link("account_id", "accounts"),
    _column("key", Text),
    _column("value", Text),
    UniqueConstraint("account_id", "key"),
)

people = _table(
    "people",
    _link("workspace_id", "workspaces"),
    _column("name", Prose),
    _column("role", Text),  # admin, member or guest
    _column("language", Text, ""),
    _column("locale", Prose, ""),
)

identities = _table(
    "identities",
    _link("workspace_id", "workspaces"),
    _column("realm", Text),  # the platform, and the team where user ids are a team's own
    _column("user_id", Prose),
    _link("person_id", "people"),
    _link("own_person_id", "people"),  # who it was before any linking
    _column("paired", Boolean),  # false: admitted only while allowed_users says so
    UniqueConstraint("workspace_id", "realm", "user_id"),
    Index(None, "person_id"),
)

conversations = _table(
    "conversations",
    _link("account_id", "accounts"),
    _column("chat", Prose),
    _column("topic", Prose),
    _column("audience", Text),  # person or group
    _column("user_id", Prose),  # who that person is on the platform
    _column("epoch", Integer, 0),
    _column("model", Text, ""),
    _column("route", Prose, ""),
    _column("addressed_at", Double, 0),  # when the newest message for the bot was sent
    UniqueConstraint("account_id", "chat", "topic"),
    Index(None, "user_id"),
)

pairings = _table(
    "pairings",
    _column("code", Text),
    _link("account_id", "accounts"),
    _column("user_id", Prose),
    _column("name", Prose),
    _column("locale", Prose),
    _link("conversation_id", "conversations"),
    _column("told_at", Double),
    UniqueConstraint("code"),
    UniqueConstraint("account_id", "user_id"),
)

codes = _table(
    "codes",
    _column("digest", Text),
    _column("purpose", Text),
    _column("expires_at", Double),
    UniqueConstraint("digest"),
)

linkings = _table(
    "linkings",
    _column("digest", Text),
    _link("person_id", "people"),
    _link("conversation_id", "conversations"),
    _link("other_person_id", "people", optional=True),  # set by the one use of the code
    _link("other_conversation_id", "conversations", optional=True),
    _column("expires_at", Double),
    UniqueConstraint("digest"),
)

threads = _table(
    "threads",
    _link("conversation_id", "conversations"),  # its newest thread is the current one
    _column("window_start", Id, 0),
    _column("created_at", Double),
    Index(None, "conversation_id", "id"),
)

inbox = _table(
    "inbox",
    _link("account_id", "accounts"),
    _column("chat", Prose),
    _column("message_id", Prose),
    _link("conversation_id", "conversations"),
    _link("person_id", "people", optional=True),
    _column("kind", Text),
    _column("express", Boolean),  # does not wait for turns
    _column("state", Text),  # waiting, taken, done, stopped, overheard or ignored
    Column("turn_id", Id),
    _column("trace", Text),
    _column("received_at", Double),
    _column("ready_at", Double),
    _column("body", JSON),
    UniqueConstraint("account_id", "chat", "message_id"),
    Index(None, "state", "conversation_id", "express", "id"),
    Index(None, "trace"),
)

turns = _table(
    "turns",
    _link("conversation_id", "conversations"),
    _link("thread_id", "threads"),
    _link("person_id", "people"),
    _link("inbox_id", "inbox"),  # the last of the messages that opened it
    _column("state", Text),  # running, or how it ended
    _column("attempts", Integer),  # starts that no orderly shutdown took back
    _column("started_at", Double),
    Column("finished_at", Double),
    _column("model", Text, ""),
    _column("input_tokens", BigInteger, 0),
    _column("output_tokens", BigInteger, 0),
    _column("cached_tokens", BigInteger, 0),
    _column("error", Prose, ""),
    Index(
        "one_running_turn",
        "conversation_id",
        unique=True,
        sqlite_where=text("state = 'running'"),
        postgresql_where=text("state = 'running'"),
    ),
    Index(None, "thread_id"),
)

transcript = _table(
    "transcript",
    _link("thread_id", "threads"),
    _link("turn_id", "turns"),
    _column("role", Text),
    _column("body", JSON),
    Index(None, "thread_id", "id"),
)

outbox = _table(
    "outbox",
    _link("account_id", "accounts"),
    _column("chat", Prose),
    _link("conversation_id", "conversations"),
    Column("inbox_id", Id),  # the command, or the turn's opening message; none for a push
    _column("key", Text),
    _column("state", Text),  # pending, sending, parked, sent or dead; preview while one is open
    _column("body", JSON),
    _column("parts", Integer, 0),
    _column("parts_sent", Integer, 0),
    _column("message_id", Prose, ""),
    _column("failures", Integer, 0),
    Column("failing_since", Double),
    _column("maybe_doubled", Boolean, False),
    _column("error", Prose, ""),
    _column("created_at", Double),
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
