"""The processes that share a PostgreSQL database, and what each of them holds."""

from sqlalchemy import JSON, Boolean, Double, Text, UniqueConstraint

from storage.tables.columns import column, table

processes = table(
    "processes",
    column("name", Text),  # also its sessions' application_name
    column("home", Text),  # the mark that it found in its home folder
    column("beat_at", Double),  # by the database's clock
    column("works", Boolean),  # it runs turns
    column("gone", Boolean, False),
    column("channels", JSON),  # the state and reason of each one that it holds
    UniqueConstraint("name"),
)

leases = table("leases", column("name", Text), column("process", Text), UniqueConstraint("name"))
