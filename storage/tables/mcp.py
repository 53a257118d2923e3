"""Encrypted secrets, and what MCP servers last said that they offer."""

from sqlalchemy import JSON, Text, UniqueConstraint

from storage.tables.columns import column, table

secrets = table(
    "secrets",
    column("owner", Text),  # such as person:7
    column("name", Text),
    column("sealed", Text),
    UniqueConstraint("owner", "name"),
)

mcp_listings = table(
    "mcp_listings",
    column("link", Text),  # a digest of the server's name and address, and of the person if it is theirs
    column("tools", JSON),
    UniqueConstraint("link"),
)
