"""The tables for teams."""

from sqlalchemy import Double, Index, Text, UniqueConstraint

from storage.tables.columns import Prose, column, table

chat_lines = table(
    "chat_lines",  # only of groups whose history an admin has turned on
    column("scope", Prose),
    column("message_id", Prose),
    column("author", Prose),
    column("text", Prose),
    column("sent_at", Double),
    Index(None, "scope", "sent_at"),
)

installations = table(
    "installations",  # teams that were added while running; their tokens are in `secrets`
    column("name", Text),  # of its account and of its workspace
    column("modelled_on", Text),  # the channel in config.yaml whose other settings it takes
    UniqueConstraint("name"),
)
