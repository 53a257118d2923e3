"""The approvals that outside agents wait on."""

from sqlalchemy import Connection, Text, cast, select

from storage.tables.core import asks


def is_void(db: Connection, conversation_id: int, token: str) -> bool:
    """Whether the approval whose marks hold that token was cancelled."""
    voided = select(asks.c.id).filter_by(conversation_id=conversation_id, state="void")
    return db.execute(voided.where(cast(asks.c.body, Text).contains(token))).first() is not None
