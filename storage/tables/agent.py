"""The tables for choices, goals and spending."""

from sqlalchemy import BigInteger, Double, Integer, Text, UniqueConstraint

from storage.tables.columns import Prose, column, link, table

choices = table(
    "choices",
    column("scope", Prose),  # see storage.scopes
    column("key", Text),
    column("value", Prose),
    UniqueConstraint("scope", "key"),
)

goals = table(
    "goals",
    link("thread_id", "threads"),
    link("person_id", "people"),
    column("text", Prose),
    column("state", Text),  # active, paused or met
    column("continuations", Integer),
    column("stalls", Integer),  # continuations in a row without progress
    column("evidence", Prose),  # the judge's latest
    UniqueConstraint("thread_id"),
)

spending = table(
    "spending",
    column("scope", Prose),
    column("day", Text),  # in the installation's time zone
    column("currency", Text),  # empty for models with no known price
    column("tokens", BigInteger),
    column("cost", Double),
    UniqueConstraint("scope", "day", "currency"),
)
