"""What could not be delivered, until an admin retries or drops it."""

from typing import Any

from sqlalchemy import Connection, Row, Select, exists, select, update

from storage.outbox import DEAD
from storage.tables.core import accounts, inbox, outbox
from storage.tables.schedules import schedule_posts

_C = outbox.c
_ALL = (
    select(_C.id, _C.account_id, _C.chat, _C.error, _C.created_at)
    .add_columns(accounts.c.name.label("channel"), inbox.c.trace.label("reference"), accounts.c.workspace_id)
    .select_from(outbox.join(accounts).outerjoin(inbox, inbox.c.id == _C.inbox_id))
    .where(DEAD)
)


def _within(workspace_id: int | None) -> Select[*tuple[Any, ...]]:
    return _ALL.where(accounts.c.workspace_id == workspace_id) if workspace_id else _ALL


def newest(db: Connection, workspace_id: int | None, before: int, most: int) -> list[Row[*tuple[Any, ...]]]:
    query = _within(workspace_id).order_by(_C.id.desc()).limit(most)
    return list(db.execute(query.where(_C.id < before) if before else query))


def get(db: Connection, workspace_id: int | None, letter_id: int) -> Row[*tuple[Any, ...]] | None:
    return db.execute(_within(workspace_id).where(_C.id == letter_id)).first()


def revive(db: Connection, letter_id: int) -> None:
    """It goes on from the part that failed."""
    afresh = {"state": "pending", "failures": 0, "failing_since": None, "finished_at": None, "error": ""}
    db.execute(update(outbox).where(_C.id == letter_id, DEAD).values(afresh))


def drop(db: Connection, letter_id: int) -> bool:
    """False while the job that posted it has yet to see that it failed."""
    awaited = exists().where(schedule_posts.c.state.in_(["open", "held"]), schedule_posts.c.outbox_id == letter_id)
    return bool(db.execute(update(outbox).where(_C.id == letter_id, DEAD, ~awaited).values(state="dropped")).rowcount)
