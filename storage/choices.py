"""What people chose with commands, such as the model, for a conversation, a chat or themselves."""

from sqlalchemy import Connection, bindparam, delete, insert, select

from storage import scopes
from storage.conversations import Conversation
from storage.tables.agent import choices

_C = choices.c
_NAMES = ("person", "chat", "conversation")
_ALL = select(_C.scope, _C.key, _C.value).where(_C.scope.in_([bindparam(name) for name in _NAMES]))
_DROP, _ADD = delete(choices).filter_by(scope=bindparam("scope"), key=bindparam("key")), insert(choices)


def in_force(db: Connection, here: Conversation, person_id: int) -> dict[str, str]:
    """The conversation's choices, over the chat's, over the person's."""
    order = [scopes.person(person_id), scopes.chat(here.account.id, here.chat), scopes.conversation(here.id)]
    rows = db.execute(_ALL, dict(zip(_NAMES, order, strict=True)))
    return {row.key: row.value for row in sorted(rows, key=lambda row: order.index(row.scope))}


def get(db: Connection, scope: str, key: str) -> str:
    return db.scalar(select(_C.value).filter_by(scope=scope, key=key)) or ""


def choose(db: Connection, scope: str, key: str, value: str) -> None:
    """An empty value takes the choice back."""
    db.execute(_DROP, {"scope": scope, "key": key})
    if value:
        db.execute(_ADD, {"scope": scope, "key": key, "value": value})
