"""The tables for signing in, and for what admins did."""

from sqlalchemy import Column, Double, Index, Text, UniqueConstraint

from storage.tables.columns import Id, Prose, column, link, table

tokens = table(
    "tokens",
    column("digest", Text),
    column("kind", Text),  # api, session or link
    link("person_id", "people"),  # an identity's own person
    column("name", Prose),
    column("created_at", Double),
    Column("used_at", Double),
    Column("expires_at", Double),
    Column("made_by", Id),  # the API token through which it was made
    UniqueConstraint("digest"),
    Index(None, "person_id"),
    Index(None, "made_by"),
)

passwords = table(
    "passwords",
    link("person_id", "people"),
    column("hash", Text),
    UniqueConstraint("person_id"),
)

password_tries = table("password_tries", column("address", Prose), column("at", Double))

audit = table(
    "audit",
    link("workspace_id", "workspaces"),
    link("person_id", "people"),
    column("action", Text),
    column("subject", Prose),
    column("at", Double),
    Index(None, "workspace_id", "id"),
)
