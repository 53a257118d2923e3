"""What metrics, alerts and the support bundle read. Each query follows an index, and stops at a limit."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Table, func, insert, select, update

from storage import accounts, conversations, people, scopes
from storage.conversations import Conversation
from storage.outbox import DEAD
from storage.people import Person
from storage.tables import core
from storage.tables.agent import spending
from storage.tables.core import RUNNING, UNSENT, inbox, outbox, turns
from storage.tables.watching import alerts

MOST_COUNTED = 100_000
NEWEST_ROWS = 2000
Rows = Sequence[Row[*tuple[Any, ...]]]
_TURNS = turns.join(core.conversations).join(core.accounts)
_QUEUES: dict[str, tuple[ColumnElement[float], tuple[Any, ...]]] = {
    "waiting": (inbox.c.received_at, (inbox.c.state == "waiting",)),
    "running": (turns.c.started_at, (RUNNING,)),
    "unsent": (outbox.c.created_at, (UNSENT, outbox.c.state != "parked")),
    "parked": (outbox.c.created_at, (UNSENT, outbox.c.state == "parked")),
    "dead": (outbox.c.created_at, (DEAD,)),
}


class Backlog(NamedTuple):
    depth: int
    age: float  # of the oldest, in seconds


def backlogs(db: Connection) -> dict[str, Backlog]:
    found = {}
    for name, (since, conditions) in _QUEUES.items():
        rows = select(since.table.c.id).where(*conditions).limit(MOST_COUNTED).subquery()
        depth, first = db.execute(select(func.count(), func.min(rows.c.id))).one()
        oldest = first and db.scalar(select(since).where(since.table.c.id == first))
        found[name] = Backlog(depth, max(0, time.time() - oldest) if oldest else 0)
    return found


def _newest(db: Connection, table: Table) -> ColumnElement[bool]:
    return table.c.id > (db.scalar(select(func.max(table.c.id))) or 0) - NEWEST_ROWS


def covered_since(db: Connection, began: ColumnElement[float], since: float) -> float:
    """`since`, or the later time to which the newest rows of a busy table reach back."""
    table = began.table
    return max(since, db.scalar(select(began).where(~_newest(db, table)).order_by(table.c.id.desc()).limit(1)) or 0)


def ended_turns(db: Connection, since: float) -> Rows:
    """(state, wait, duration). Only a person's message has a wait."""
    wait = select(turns.c.started_at - inbox.c.received_at).where(inbox.c.id == turns.c.inbox_id)
    wait = wait.where(inbox.c.kind == "message")
    query = select(turns.c.state, wait.scalar_subquery(), turns.c.finished_at - turns.c.started_at)
    return db.execute(query.where(_newest(db, turns), turns.c.finished_at > since)).all()


def ended_deliveries(db: Connection, since: float) -> Rows:
    """(channel, state, maybe doubled, duration)"""
    channel = select(core.accounts.c.name).where(core.accounts.c.id == outbox.c.account_id).scalar_subquery()
    query = select(channel, outbox.c.state, outbox.c.maybe_doubled, outbox.c.finished_at - outbox.c.created_at)
    return db.execute(query.where(_newest(db, outbox), outbox.c.finished_at > since)).all()


def spent(db: Connection) -> Rows:
    """(currency, tokens, cost) since the first day."""
    query = select(spending.c.currency, func.sum(spending.c.tokens), func.sum(spending.c.cost))
    return db.execute(query.where(spending.c.scope == scopes.INSTALLATION).group_by(spending.c.currency)).all()


def refused_keys(db: Connection, since: float) -> Rows:
    """(workspace, time of the latest) of the turns that a model's provider would not serve."""
    refused = (_newest(db, turns), turns.c.state == "bad_key", turns.c.finished_at > since)
    query = select(core.accounts.c.workspace_id, func.max(turns.c.finished_at)).select_from(_TURNS)
    return db.execute(query.where(*refused).group_by(core.accounts.c.workspace_id)).all()


def dead_since(db: Connection, since: float) -> Rows:
    """(workspace, count, time of the latest). Without pushes, or alerts that die would cause further ones."""
    dead = select(outbox.c.account_id, outbox.c.inbox_id, outbox.c.finished_at).where(DEAD)
    rows = dead.order_by(outbox.c.id.desc()).limit(NEWEST_ROWS).subquery()
    query = select(core.accounts.c.workspace_id, func.count(), func.max(rows.c.finished_at)).join(rows)
    query = query.where(rows.c.finished_at > since, rows.c.inbox_id.is_not(None))
    return db.execute(query.group_by(core.accounts.c.workspace_id)).all()


def workspace_of(db: Connection, channel: str, configured: str) -> int | None:
    """Also for a channel that has never connected, and so has no account."""
    if configured:
        return db.execute(select(core.workspaces.c.id).filter_by(name=configured)).scalar()
    return accounts.workspaces_by_name(db).get(channel) or accounts.default_workspace(db)


def admins(db: Connection, workspace_id: int) -> Iterator[tuple[Person, list[Conversation]]]:
    """Each with their private chat on each account, the last used first."""
    chats, bots = core.conversations.c, accounts.in_workspace(db, workspace_id)
    for person_id in db.scalars(select(core.people.c.id).filter_by(workspace_id=workspace_id, role="admin")).all():
        theirs = [
            select(chats.addressed_at, chats.id).filter_by(user_id=known.user_id, account_id=bot.id)
            for known in people.identities_of(db, person_id)
            for bot in bots
            if known.paired and bot.realm == known.realm != accounts.TERMINAL
        ]
        best = (db.execute(query.order_by(chats.topic != "", chats.addressed_at.desc()).limit(1)) for query in theirs)
        found = sorted((row for rows in best for row in rows), reverse=True)
        yield people.get(db, person_id), [conversations.get(db, row.id) for row in found]


def last_alert(db: Connection, workspace_id: int, subject: str) -> float | None:
    """Which then cannot change until the transaction ends."""
    query = select(alerts.c.sent_at).filter_by(workspace_id=workspace_id, subject=subject)
    return db.execute(query.with_for_update()).scalar()


def note_alert(db: Connection, workspace_id: int, subject: str) -> None:
    """If two processes note a subject's first alert at once, the unique key fails one of them."""
    key = {"workspace_id": workspace_id, "subject": subject}
    if not db.execute(update(alerts).filter_by(**key).values(sent_at=time.time())).rowcount:
        db.execute(insert(alerts).values(**key, sent_at=time.time()))
