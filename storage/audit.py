"""What admins did."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, insert, select

from storage.tables.core import people, workspaces
from storage.tables.logins import audit


class Entry(NamedTuple):
    id: int
    at: float
    workspace: str
    person_id: int
    person: str
    action: str
    subject: str


_C = audit.c
_ENTRIES = (
    select(_C.id, _C.at, workspaces.c.name, _C.person_id, people.c.name, _C.action, _C.subject)
    .join(workspaces, workspaces.c.id == _C.workspace_id)
    .join(people, people.c.id == _C.person_id)
    .order_by(_C.id.desc())
)


def add(db: Connection, workspace_id: int, person_id: int, action: str, subject: str) -> None:
    values = {"workspace_id": workspace_id, "person_id": person_id, "action": action, "subject": subject[:500]}
    db.execute(insert(audit).values(at=time.time(), **values))


def listed(db: Connection, workspace_id: int | None, before: int | None, limit: int) -> list[Entry]:
    """Newest first, in one workspace or in all."""
    query = _ENTRIES.where(_C.workspace_id == workspace_id) if workspace_id else _ENTRIES
    if before is not None:
        query = query.where(_C.id < before)
    return [Entry(*row) for row in db.execute(query.limit(limit))]
