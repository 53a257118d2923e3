"""Goes through a table a few rows at a time, so that no statement is long, whichever indexes there are."""

import asyncio
import time
from collections.abc import AsyncIterator

from sqlalchemy import ColumnElement, Connection, Table, select, true, tuple_

from storage.database import Database

ROWS = 250
Condition = ColumnElement[bool]


async def windows(
    db: Database, table: Table, within: Condition | None = None, after: int = 0
) -> AsyncIterator[Condition]:
    """Conditions that each hold for the next few rows. `within` should be one that an index serves."""
    key, whole = table.primary_key.columns, true() if within is None else within

    def last_of(connection: Connection, rest: Condition) -> tuple[object, ...]:
        return tuple(
            connection.execute(select(*key).where(rest).order_by(*key).offset(ROWS - 1).limit(1)).first() or ()
        )

    rest = whole & (table.c.id > after) if after else whole
    while last := await db.read(last_of, rest):
        began = time.perf_counter()
        yield rest & (tuple_(*key) <= last)
        await asyncio.sleep(min(time.perf_counter() - began, 0.05))  # turns get at least as long
        rest = whole & (tuple_(*key) > last)
    yield rest
