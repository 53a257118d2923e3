"""Each MCP server's last list of tools, so that they can be offered before it has connected."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from storage.tables.mcp import mcp_listings

_C = mcp_listings.c


def listings(db: Connection, links: Collection[str]) -> dict[str, list[dict[str, Any]]]:
    return {row.link: row.tools for row in db.execute(select(_C.link, _C.tools).where(_C.link.in_(links)))}


def save_listing(db: Connection, link: str, tools: list[dict[str, Any]]) -> None:
    if not db.execute(update(mcp_listings).filter_by(link=link).values(tools=tools)).rowcount:
        db.execute(insert(mcp_listings).values(link=link, tools=tools))


def forget_listings(db: Connection, links: Collection[str]) -> None:
    db.execute(delete(mcp_listings).where(_C.link.in_(links)))
