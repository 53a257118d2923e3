"""When admins were last told of each trouble."""

from sqlalchemy import Double, Text, UniqueConstraint

from storage.tables.columns import column, link, table

alerts = table(
    "alerts",
    link("workspace_id", "workspaces"),
    column("subject", Text),
    column("sent_at", Double),
    UniqueConstraint("workspace_id", "subject"),
)
