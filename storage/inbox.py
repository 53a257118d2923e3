"""The inbox, which is the queue: its ids give the order."""

import secrets
import time
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, true, update

from storage.tables.core import inbox

Kind = Literal[
    "message", "command", "stop", "goal", "job", "overheard", "stranger", "flood", "claim", "unsupported", "ignored"
]
MOST_AT_ONCE = 100
MOST_OVERHEARD = 50


class Message(NamedTuple):
    id: int
    conversation_id: int
    person_id: int | None
    kind: Kind
    state: str
    turn_id: int | None
    trace: str
    received_at: float
    ready_at: float
    body: dict[str, Any]

    @property
    def pause(self) -> float:
        """What is left of its debounce, and never more, whatever the clock of the machine that stored it said."""
        return max(0, min(self.ready_at - time.time(), self.ready_at - self.received_at))


_C = inbox.c
_COLUMNS = [_C[name] for name in Message._fields]
_ALL = select(*_COLUMNS)
_FIND = _ALL.where(*(_C[key] == bindparam(key) for key in ("account_id", "chat", "message_id")))
_GET = _ALL.where(_C.id == bindparam("row"))
_ADD = insert(inbox).returning(_C.id)
_IN_STATE = _ALL.where(*(_C[key] == bindparam(key) for key in ("state", "conversation_id", "express")))
_OLDEST = _IN_STATE.order_by(_C.id).limit(MOST_AT_ONCE + MOST_OVERHEARD)
_FIRST = _IN_STATE.order_by(_C.id).limit(1)
_STOPS = inbox.alias().c
_STOPPING = exists().where(
    _STOPS.state == "waiting",
    _STOPS.conversation_id == bindparam("conversation_id"),
    _STOPS.express == true(),
    _STOPS.kind == "stop",
)
# Nothing goes until a /stop has acted, or it would miss what came before it and catch what came after.
_NEXT = _IN_STATE.where(~_STOPPING).order_by(_C.id).limit(MOST_AT_ONCE)
_CHANGE = update(inbox).where(_C.id == bindparam("row"))
_FORGET = _CHANGE.where(_C.state == "overheard").values(state="ignored", body={})
_CLOSE = _CHANGE.where(_C.state == "waiting", _C.kind != "message")


def get(db: Connection, row_id: int) -> Message:
    return Message(*db.execute(_GET, {"row": row_id}).one())


def find(db: Connection, account_id: int, chat: str, message_id: str) -> Message | None:
    row = db.execute(_FIND, {"account_id": account_id, "chat": chat, "message_id": message_id}).first()
    return Message(*row) if row else None


def by_trace(db: Connection, trace: str) -> Message | None:
    row = db.execute(_ALL.where(_C.trace == trace)).first()
    return Message(*row) if row else None


def add(
    db: Connection,
    key: tuple[int, str, str],
    conversation_id: int,
    person_id: int | None,
    kind: Kind,
    body: dict[str, Any],
    *,
    state: str = "waiting",
    express: bool = False,
    delay: float = 0,
) -> Message:
    """Store a message under its unique key: account, chat and the platform's id for it."""
    now = time.time()
    message = Message(0, conversation_id, person_id, kind, state, None, secrets.token_hex(6), now, now + delay, body)
    values = dict(zip(("account_id", "chat", "message_id"), key, strict=True)) | message._asdict()
    del values["id"]
    return message._replace(id=db.execute(_ADD, values | {"express": express}).scalar_one())


def rewrite(db: Connection, row_id: int, body: dict[str, Any]) -> None:
    db.execute(_CHANGE, {"row": row_id, "body": body})


def hand_to_agent(db: Connection, row: Message, person_id: int, **changes: Any) -> None:
    """Make a waiting command a message of that person's, in the same place in the queue."""
    body = row.body | {"typed": row.body.get("text", "")} | changes  # which an edit is compared with
    db.execute(_CHANGE, {"row": row.id, "kind": "message", "person_id": person_id, "body": body})


def in_state(db: Connection, conversation_id: int, state: str) -> list[Message]:
    rows = db.execute(_OLDEST, {"state": state, "conversation_id": conversation_id, "express": False})
    return [Message(*row) for row in rows]


def next_express(db: Connection, conversation_id: int) -> Message | None:
    row = db.execute(_FIRST, {"state": "waiting", "conversation_id": conversation_id, "express": True}).first()
    return Message(*row) if row else None


def head(db: Connection, conversation_id: int) -> list[Message]:
    """What goes next: one command, or one person's messages up to the first that is anything else."""
    rows = db.execute(_NEXT, {"state": "waiting", "conversation_id": conversation_id, "express": False})
    waiting = [Message(*row) for row in rows]
    waiting = [row for row in waiting if row.kind not in ("goal", "job")] or waiting  # people go first
    run = takewhile(lambda row: row.kind == "message" and row.person_id == waiting[0].person_id, waiting)
    return list(run) or waiting[:1]


def with_overheard(db: Connection, messages: Sequence[Message]) -> list[Message]:
    """These and the lines overheard before them, in order."""
    overheard = in_state(db, messages[0].conversation_id, "overheard") if messages else ()
    return sorted([*(row for row in overheard if row.id < messages[-1].id), *messages])


def take(db: Connection, messages: list[Message], turn_id: int, state: str = "taken") -> list[Message]:
    if messages:
        db.execute(_CHANGE, [{"row": row.id, "state": state, "turn_id": turn_id} for row in messages])
    return messages


def mark(db: Connection, messages: Sequence[Message], state: str) -> None:
    if messages:
        db.execute(_CHANGE, [{"row": row.id, "state": state} for row in messages])


def close(db: Connection, row_id: int, state: str = "done") -> bool:
    """Finish a waiting row that needs no turn. False if it was finished already, so that only one reply is queued."""
    return bool(db.execute(_CLOSE, {"row": row_id, "state": state}).rowcount)


def stop_waiting(db: Connection, conversation_id: int, person_id: int | None, before: int, also: list[int]) -> int:
    """One person's messages or everyone's, and `also` those of these commands that are theirs."""
    rows = update(inbox).filter_by(state="waiting", conversation_id=conversation_id).values(state="stopped")
    rows = rows.where((_C.kind == "message") | _C.id.in_(also), _C.id < before)
    return db.execute(rows.filter_by(person_id=person_id) if person_id else rows).rowcount


def stop_goal_checks(db: Connection, conversation_id: int) -> None:
    """Also one that has become the goal's next step."""
    rows = update(inbox).filter_by(state="waiting", conversation_id=conversation_id).values(state="stopped")
    db.execute(rows.where(_C.message_id.startswith("goal:")))


def count_waiting(db: Connection, conversation_id: int) -> int:
    query = select(func.count()).where(_C.state == "waiting", _C.conversation_id == conversation_id, ~_C.express)
    return db.execute(query).scalar_one()


def waiting_conversations(db: Connection) -> list[tuple[int, int, bool]]:
    """Each conversation with work, its account, and whether that work is express."""
    lane = (_C.conversation_id, _C.express)
    query = select(_C.conversation_id, func.min(_C.account_id), _C.express).where(_C.state == "waiting").group_by(*lane)
    return [(row[0], row[1], row[2]) for row in db.execute(query.order_by(func.min(_C.id)))]


def unread_ids(db: Connection) -> set[int]:
    return set(db.scalars(select(_C.id).where(_C.state.in_(["waiting", "taken"]))))


def trim_overheard(db: Connection, conversation_id: int) -> None:
    _forget(db, in_state(db, conversation_id, "overheard")[:-MOST_OVERHEARD])


def forget_overheard(db: Connection, conversation_id: int, before: int) -> None:
    _forget(db, [line for line in in_state(db, conversation_id, "overheard") if line.id < before])


def _forget(db: Connection, lines: Sequence[Message]) -> None:
    for line in lines:  # the row stays, so that a redelivery is still recognised
        db.execute(_FORGET, {"row": line.id})


def prune(db: Connection, before: float) -> int:
    """Delete a batch of old rows that no turn read. Returns how many."""
    old = select(_C.id).where(_C.state.in_(["overheard", "ignored"]), _C.received_at < before).limit(1000)
    return db.execute(delete(inbox).where(_C.id.in_(old))).rowcount
