"""The outbox: everything that Hubbub has written and must deliver, in order for each chat."""

import secrets
import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, case, delete, func, insert, select, text, update

from storage.accounts import DIRECT
from storage.conversations import Conversation
from storage.tables.core import UNSENT, accounts, conversations, inbox, outbox

QUOTABLE_ROWS = 20_000  # no index covers a sent row's message id, so a search goes back only this far


class Letter(NamedTuple):
    id: int
    account_id: int
    chat: str
    conversation_id: int
    inbox_id: int | None
    key: str
    state: str
    body: dict[str, Any]
    parts: int
    parts_sent: int
    claimed_at: float | None
    failures: int
    failing_since: float | None
    created_at: float
    topic: str
    audience: str
    route: str
    trace: str | None


class OpenPreview(NamedTuple):
    id: int
    key: str
    message_id: str  # empty while it is unknown whether the message was made
    created_at: float


_C = outbox.c
DEAD = text("outbox.state = 'dead'")
_IN_CHAT = (UNSENT, _C.account_id == bindparam("account"), _C.chat == bindparam("place"))
_QUEUED = (
    select(*(_C[name] if name in _C else conversations.c[name] for name in Letter._fields[:-1]), inbox.c.trace)
    .select_from(outbox.join(conversations).outerjoin(inbox, inbox.c.id == _C.inbox_id))
    .where(*_IN_CHAT)
    .order_by(_C.id)
)
_HEAD = _QUEUED.limit(1)
_ADD = insert(outbox).returning(_C.id)
_CHANGE = update(outbox).where(_C.id == bindparam("row"))
_UNPARK = update(outbox).where(*_IN_CHAT, _C.state == "parked").values(state="pending")
_PREVIEW = select(*(_C[name] for name in OpenPreview._fields)).where(
    _C.inbox_id == bindparam("opener"), _C.state == "preview"
)


def add(
    db: Connection, to: Conversation, inbox_id: int | None, body: dict[str, Any], state: str = "pending", key: str = ""
) -> int:
    where = {"account_id": to.account.id, "chat": to.chat, "conversation_id": to.id, "inbox_id": inbox_id}
    what = {"key": key or new_key(), "state": state, "body": body, "created_at": (now := time.time())}
    if to.account.platform == DIRECT:  # its readers read it from here
        what |= {"state": "sent", "parts": 1, "parts_sent": 1, "claimed_at": now, "finished_at": now}
    return int(db.execute(_ADD, {**where, **what}).scalar_one())


def new_key() -> str:
    """28 hex digits, which a part's number fills up to 32."""
    return secrets.token_hex(14)


def head(db: Connection, account_id: int, chat: str) -> Letter | None:
    row = db.execute(_HEAD, {"account": account_id, "place": chat}).first()
    return Letter._make(row) if row else None


def behind(db: Connection, letter: Letter, most: int) -> list[Letter]:
    later = _QUEUED.where(_C.id > letter.id).limit(most)
    return [Letter._make(row) for row in db.execute(later, {"account": letter.account_id, "place": letter.chat})]


def unsent_chats(db: Connection, account_id: int) -> list[str]:
    return list(db.scalars(select(_C.chat).where(UNSENT, _C.account_id == account_id).distinct()))


def claim(db: Connection, row_id: int, parts: int, parts_sent: int, *, maybe_doubled: bool) -> None:
    """Note that the next part is leaving. Found in this state later, its outcome is unknown."""
    doubt = {"maybe_doubled": True} if maybe_doubled else {}
    db.execute(
        _CHANGE,
        {
            "row": row_id,
            "state": "sending",
            "parts": parts,
            "parts_sent": parts_sent,
            "claimed_at": time.time(),
            **doubt,
        },
    )


def part_sent(db: Connection, row_id: int, parts_sent: int, message_id: str, *, last: bool) -> None:
    state = {"state": "sent", "finished_at": time.time()} if last else {"state": "pending"}
    progress = {"parts_sent": parts_sent, "message_id": message_id, "failures": 0, "failing_since": None}
    db.execute(_CHANGE, {"row": row_id, **state, **progress})


def failed(db: Connection, letter: Letter, error: str, state: str | None) -> bool:
    """Record a failed attempt. With no `state` it keeps the one that it has. False if it had ended already."""
    now = time.time()
    change = {
        "error": error,
        "failures": letter.failures + 1,
        "failing_since": None if state == "parked" else letter.failing_since or now,
        "finished_at": now if state == "dead" else None,
    }
    change |= {"state": state} if state else {}
    return bool(db.execute(_CHANGE.where(UNSENT), {"row": letter.id, **change}).rowcount)


def mark_backlog(db: Connection, letter: Letter, *, failing: bool) -> None:
    """Count the unsent rows of this one's chat as failing since they were queued, or as not failing."""
    change = update(outbox).where(*_IN_CHAT).values(failing_since=_C.created_at if failing else None)
    db.execute(change, {"account": letter.account_id, "place": letter.chat})


def unpark(db: Connection, account_id: int, chat: str) -> bool:
    return bool(db.execute(_UNPARK, {"account": account_id, "place": chat}).rowcount)


def open_preview(db: Connection, inbox_id: int | None) -> OpenPreview | None:
    row = db.execute(_PREVIEW, {"opener": inbox_id}).first()
    return OpenPreview(*row) if row else None


def preview_shown(db: Connection, row_id: int, handle: str) -> None:
    db.execute(_CHANGE, {"row": row_id, "message_id": handle})


def drop_preview(db: Connection, row_id: int) -> None:
    db.execute(delete(outbox).where(_C.id == row_id))


def count_dead(db: Connection, workspace_id: int | None) -> int:
    query = select(func.count()).select_from(outbox.join(accounts)).where(DEAD)
    return db.execute(query.where(accounts.c.workspace_id == workspace_id) if workspace_id else query).scalar_one()


def newest_dead(db: Connection, workspace_id: int | None, most: int) -> list[Row[*tuple[Any, ...]]]:
    """(channel, chat, reason, trace) of dead letters in one workspace, or in all."""
    rows = outbox.join(accounts).outerjoin(inbox, inbox.c.id == _C.inbox_id)
    query = select(accounts.c.name, _C.chat, _C.error, inbox.c.trace).select_from(rows).where(DEAD)
    if workspace_id:
        query = query.where(accounts.c.workspace_id == workspace_id)
    return list(db.execute(query.order_by(_C.id.desc()).limit(most)))


def parked(db: Connection, workspace_id: int | None) -> list[Row[*tuple[Any, ...]]]:
    """(channel, chat, reason, count) of the chats where messages wait for someone to write, oldest first."""
    reason = func.max(case((_C.state == "parked", _C.error)))
    query = select(accounts.c.name, _C.chat, reason, func.count()).select_from(outbox.join(accounts)).where(UNSENT)
    if workspace_id:
        query = query.where(accounts.c.workspace_id == workspace_id)
    return list(
        db.execute(query.group_by(accounts.c.id, _C.chat).having(reason.is_not(None)).order_by(func.min(_C.id)))
    )


def sent_text(db: Connection, account_id: int, chat: str, message_id: str) -> str:
    """The text, or the file's name, of the recent row whose last part got this id."""
    recent = _C.id > select(func.max(_C.id) - QUOTABLE_ROWS).correlate(None).scalar_subquery()
    query = select(_C.body).filter_by(account_id=account_id, chat=chat, message_id=message_id).where(recent)
    return "\n\n".join(body.get("text", "") for body in db.scalars(query.order_by(_C.id)))


def replies_to(db: Connection, inbox_id: int) -> list[Row[*tuple[Any, ...]]]:
    return list(db.execute(select(outbox).where(_C.inbox_id == inbox_id, _C.state != "preview").order_by(_C.id)))
