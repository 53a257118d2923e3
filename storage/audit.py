"""What admins did."""

import time

from sqlalchemy import Connection, insert

from storage.tables.logins import audit


def add(db: Connection, workspace_id: int, person_id: int, action: str, subject: str) -> None:
    values = {"workspace_id": workspace_id, "person_id": person_id, "action": action, "subject": subject[:500]}
    db.execute(insert(audit).values(at=time.time(), **values))
