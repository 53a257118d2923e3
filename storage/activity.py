"""Counts for the overview. None reads more than what is unfinished, or one batch of rows."""

from bisect import bisect_left
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Column, ColumnElement, Connection, Row, Select, Table, cast, func, literal, select

from storage.direct_erasing import IS_DELETED
from storage.tables.core import RUNNING, UNSENT, accounts, conversations, inbox, outbox, turns

BATCH = 4000
SLOT_SECONDS = 900  # every time zone's days begin on a quarter of an hour
RECENT_TURNS = 5000
NO_FAILURE = ("running", "answered", "waiting", "cut_short", "stopped", "posted", "copied")
_TURNS = turns.join(conversations).join(accounts).join(inbox, inbox.c.id == turns.c.inbox_id)


class Series(NamedTuple):
    """Rows that are only ever added, in the order of their times."""

    table: Table
    time: Column[float]
    counted: Select[*tuple[Any, ...]]  # a count and a sum


MESSAGES = Series(
    inbox,
    inbox.c.received_at,
    select(func.count(), literal(0)).select_from(inbox.join(accounts)).where(inbox.c.kind.in_(["message", "command"])),
)
WAITS = Series(
    turns,
    turns.c.started_at,
    select(func.count(), func.sum(turns.c.started_at - inbox.c.received_at))
    .select_from(_TURNS)
    .where(inbox.c.kind == "message"),
)


def last_id(db: Connection, table: Table) -> int:
    return db.scalar(select(func.max(table.c.id))) or 0


def last_before(db: Connection, series: Series, moment: float) -> int:
    """By halving, which needs no index on the time."""
    ids = series.table.c.id

    def time_at(row: int) -> float:
        return db.scalar(select(series.time).where(ids >= row).order_by(ids).limit(1)) or moment

    return max(0, bisect_left(range(last_id(db, series.table) + 1), moment, key=time_at) - 1)


def count(db: Connection, series: Series, after: int, through: int) -> list[Row[*tuple[Any, ...]]]:
    """(count, sum, workspace, slot) of those rows."""
    slots = series.time / SLOT_SECONDS
    slot = cast(slots if db.dialect.name == "sqlite" else func.floor(slots), BigInteger).label("slot")
    query = series.counted.add_columns(accounts.c.workspace_id, slot).group_by(accounts.c.workspace_id, "slot")
    return list(db.execute(query.where(series.table.c.id > after, series.table.c.id <= through)))


def _within(workspace_id: int | None) -> list[ColumnElement[bool]]:
    return [accounts.c.workspace_id == workspace_id] if workspace_id else []


def depth(db: Connection, workspace_id: int | None) -> dict[str, int]:
    counting = select(func.count()).where(*_within(workspace_id))
    queries = {
        "waiting": counting.select_from(inbox.join(accounts)).where(inbox.c.state == "waiting"),
        "running": counting.select_from(turns.join(conversations).join(accounts)).where(RUNNING),
        "unsent": counting.select_from(outbox.join(accounts)).where(UNSENT),
    }
    return {name: db.execute(query).scalar_one() for name, query in queries.items()}


def failures(db: Connection, workspace_id: int | None, most: int) -> list[Row[*tuple[Any, ...]]]:
    query = select(inbox.c.trace.label("reference"), accounts.c.name.label("channel"), turns.c.state, turns.c.error)
    query = query.add_columns(turns.c.started_at.label("at")).select_from(_TURNS).where(*_within(workspace_id))
    failed = (turns.c.id > last_id(db, turns) - RECENT_TURNS, turns.c.state.not_in(NO_FAILURE), ~IS_DELETED)
    return list(db.execute(query.where(*failed).order_by(turns.c.id.desc()).limit(most)))
