"""Whose memory may be used where. Every query for facts or past messages takes an `Audience`."""

import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, delete, func, insert, select, text, update

from storage import accounts as account_queries
from storage import people, scopes
from storage.tables.core import accounts, conversations, identities, workspaces
from storage.tables.memory import shelves, switches


class Audience(NamedTuple):
    own: tuple[str, ...]  # what is learnt here goes to the first; the others are linked accounts
    workspace: str
    agent: str = ""
    off: bool = False

    @classmethod
    def of_workspace(cls, workspace_id: int, agent: str = "") -> Audience:
        return cls((scopes.workspace(workspace_id),), scopes.workspace(workspace_id), agent)

    @classmethod
    def of_group(cls, workspace_id: int, account_id: int, chat: str, agent: str = "") -> Audience:
        return cls((scopes.chat(account_id, chat),), scopes.workspace(workspace_id), agent)

    @property
    def readable(self) -> tuple[str, ...]:
        return (self.workspace,) if self.off else (*self.own, self.workspace)


class Shelf(NamedTuple):
    id: int
    scope: str
    size: int
    last_number: int
    cleared_through: int


_I, _S, _LINKED = identities.c, shelves.c, identities.alias()
REALM = case((accounts.c.team == "", accounts.c.platform), else_=accounts.c.platform + ":" + accounts.c.team)
_HERE = (_I.workspace_id == accounts.c.workspace_id) & (_I.realm == REALM) & (_I.user_id == conversations.c.user_id)
_CIRCLE = (
    select(_LINKED.c.own_person_id, switches.c.off, switches.c.changed_at)
    .select_from(identities)
    .join(_LINKED, _LINKED.c.person_id == _I.person_id)
    .outerjoin(switches, switches.c.person_id == _LINKED.c.own_person_id)
    .order_by(_LINKED.c.id != _I.id, _LINKED.c.id)
)
_OF_PERSON = _CIRCLE.where(_I.own_person_id == bindparam("person"))
_OF_CONVERSATION = _CIRCLE.join(conversations, conversations.c.id == bindparam("conversation")).join(
    accounts, (accounts.c.id == conversations.c.account_id) & _HERE
)
_ADD_SHELF = text(
    "INSERT INTO memory_shelves (scope, agent, kind, last_number, size, cleared_through, revision)"
    " VALUES (:scope, :agent, :kind, 0, 0, 0, 0)"
    " ON CONFLICT (scope, agent, kind) DO UPDATE SET revision = memory_shelves.revision + 1"
)
WITHIN: ColumnElement[bool] = _S.scope.in_(bindparam("scopes", expanding=True)) & (_S.agent == bindparam("agent"))
_SHELVES = select(*(_S[name] for name in Shelf._fields)).where(WITHIN, _S.kind == bindparam("kind"))
_REVISION = select(func.sum(_S.revision + 1).filter(_S.kind == "facts"), func.sum(_S.cleared_through)).where(
    _S.scope.in_(bindparam("scopes", expanding=True))
)


def within(audience: Audience, *, only_own: bool = False) -> dict[str, object]:
    """The values for `WITHIN`."""
    return {"scopes": audience.own if only_own else audience.readable, "agent": audience.agent}


def of_private(db: Connection, conversation_id: int, person_id: int, workspace_id: int, agent: str) -> Audience:
    """The conversation says whose it is, since an unlinking can make a running turn's person someone else."""
    circle = db.execute(_OF_CONVERSATION, {"conversation": conversation_id}).all()
    own = tuple(scopes.person(row[0]) for row in circle) or (scopes.person(person_id),)
    return Audience(own, scopes.workspace(workspace_id), agent, any(row[1] for row in circle))


def named(db: Connection, name: str, agent: str) -> Audience | None:
    """`workspace:NAME`, or `CHANNEL:ID` with the platform's id for a person or a group."""
    channel, _, key = name.partition(":")
    if channel == "workspace":
        found = db.scalar(select(workspaces.c.id).filter_by(name=key or account_queries.DEFAULT_WORKSPACE))
        return Audience.of_workspace(found, agent) if found else None
    for account_id in db.scalars(select(accounts.c.id).filter_by(name=channel)).all():
        account = account_queries.get(db, account_id)
        if db.scalar(select(conversations.c.id).filter_by(account_id=account_id, chat=key, audience="group").limit(1)):
            return Audience.of_group(account.workspace_id, account_id, key, agent)
        if known := people.find(db, account, key):
            first = (_I.realm != account.realm) | (_I.user_id != key)
            own = db.scalars(select(_I.own_person_id).filter_by(person_id=known.person.id).order_by(first))
            return Audience(tuple(map(scopes.person, own)), scopes.workspace(account.workspace_id), agent)
    return None


def on_since(db: Connection, person_id: int) -> float:
    """When the person's memory was last turned on: infinity while it is off on any linked account."""
    circle = db.execute(_OF_PERSON, {"person": person_id})
    return max((float("inf") if row.off else row.changed_at or 0 for row in circle), default=0)


def switch(db: Connection, person_id: int, *, off: bool) -> None:
    if off == (on_since(db, person_id) == float("inf")):
        return
    own = db.scalars(_OF_PERSON, {"person": person_id}).all()
    db.execute(delete(switches).where(switches.c.person_id.in_(own)))
    db.execute(insert(switches), [{"person_id": each, "off": off, "changed_at": time.time()} for each in own])


def shelves_of(db: Connection, audience: Audience, kind: str, *, only_own: bool = False) -> list[Shelf]:
    return [Shelf(*row) for row in db.execute(_SHELVES, within(audience, only_own=only_own) | {"kind": kind})]


def revision(db: Connection, audience: Audience) -> tuple[int, int]:
    """Numbers that grow with each change to its facts, and each clearing of its past, under any agent."""
    changes, clearings = db.execute(_REVISION, {"scopes": [*audience.own, audience.workspace]}).one()
    return int(changes or 0), int(clearings or 0)


def hold_shelves(db: Connection, audience: Audience, kind: str) -> list[Shelf]:
    """The audience's own shelves, in the order of `own`: made if need be, and locked until the transaction ends."""
    db.execute(_ADD_SHELF, [{"scope": scope, "agent": audience.agent, "kind": kind} for scope in sorted(audience.own)])
    rows = db.execute(_SHELVES.order_by(_S.id).with_for_update(), within(audience, only_own=True) | {"kind": kind})
    return sorted((Shelf(*row) for row in rows), key=lambda shelf: audience.own.index(shelf.scope))


def change_shelf(db: Connection, shelf_id: int, *, grown: int = 0, **values: int) -> None:
    db.execute(update(shelves).where(_S.id == shelf_id).values(size=_S.size + grown, **values))
