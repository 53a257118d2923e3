"""The tables for skills."""

from sqlalchemy import Boolean, Double, Index, Text, UniqueConstraint

from storage.tables.columns import column, link, table

skill_switches = table(
    "skill_switches",  # a row means that the person has the skill off
    link("person_id", "people"),
    column("name", Text),
    UniqueConstraint("person_id", "name"),
)

skill_versions = table(
    "skill_versions",
    link("workspace_id", "workspaces"),
    link("person_id", "people"),
    link("conversation_id", "conversations"),  # where it was saved, and where its owner hears the admin's answer
    column("name", Text),
    column("digest", Text),  # of its files, which never change
    column("state", Text, "draft"),  # draft, approved or rejected
    column("for_owner", Boolean, False),  # the version that its owner uses
    column("for_workspace", Boolean, False),  # the version that everyone there uses
    link("settled_by", "people", optional=True),
    column("created_at", Double),
    Index(None, "person_id", "name"),
)
