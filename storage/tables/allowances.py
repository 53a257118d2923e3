"""The table for one person's own budget."""

from sqlalchemy import BigInteger, Column, Double, Text, UniqueConstraint

from storage.tables.columns import Prose, column, table

allowances = table(
    "allowances",  # a daily budget of one's own; where it is null, config.yaml's holds
    column("scope", Prose),  # see storage.scopes
    column("currency", Text),
    Column("tokens", BigInteger),
    Column("cost", Double),
    UniqueConstraint("scope"),
)
