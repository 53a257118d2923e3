"""What outside agents need to know of a conversation."""

from sqlalchemy import Connection, Text, cast, select

from storage.tables.core import asks, transcript


def is_void(db: Connection, conversation_id: int, token: str) -> bool:
    """Whether the approval whose marks hold that token was cancelled."""
    voided = select(asks.c.id).filter_by(conversation_id=conversation_id, state="void")
    return db.execute(voided.where(cast(asks.c.body, Text).contains(token))).first() is not None


def marked(db: Connection, thread_id: int, mark: str) -> set[str]:
    """The mark's values in the whole thread, also behind a summary. It reads every row."""
    rows = select(transcript.c.body).filter_by(thread_id=thread_id)
    bodies = db.scalars(rows.where(cast(transcript.c.body, Text).contains(f'"{mark}":')))
    return {value for body in bodies for value in body.get("marks", {}).get(mark, ())}
