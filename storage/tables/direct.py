"""The tables for chats in the console and the API."""

from sqlalchemy import JSON, BigInteger, Double, Index, Text, UniqueConstraint, text

from storage.tables.columns import Prose, column, link, table
from storage.tables.core import outbox

PUSHED = text("inbox_id IS NULL")
Index("pushes", outbox.c.conversation_id, sqlite_where=PUSHED, postgresql_where=PUSHED)

direct_chats = table(
    "direct_chats",
    link("conversation_id", "conversations"),
    link("person_id", "people"),  # an identity's own person
    column("uuid", Text),  # also the conversation's chat
    column("title", Prose),  # empty: that of its current thread
    column("details", JSON),  # the caller's own
    column("created_at", Double),
    UniqueConstraint("conversation_id"),
    UniqueConstraint("uuid"),
    Index(None, "person_id"),
)

staged_files = table(
    "staged_files",  # uploaded, for a message to come
    link("conversation_id", "conversations"),
    link("person_id", "people"),
    column("ref", Prose),
    column("name", Prose),
    column("size", BigInteger),
    column("created_at", Double),
    UniqueConstraint("ref"),
)
