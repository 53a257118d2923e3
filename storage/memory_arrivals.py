"""Facts that were imported for someone whom Hubbub may not have met yet."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, insert, select, update

from storage import memory, scopes
from storage.memory import Draft, Words
from storage.memory_audience import REALM, Audience
from storage.tables.core import accounts, identities
from storage.tables.memory import arrivals

_A, _I = arrivals.c, identities.c
_WAITING = _A.text.is_not(None)
_THEIR_CHANNEL = (accounts.c.name == _A.channel) & (accounts.c.workspace_id == _I.workspace_id) & (_I.realm == REALM)


class Address(NamedTuple):
    channel: str
    user_id: str
    agent: str


def add(db: Connection, to: Address, drafts: Sequence[Draft], words: Words) -> int:
    """Returns how many had not been imported before."""
    known = set(db.scalars(select(_A.digest).filter_by(**to._asdict())))
    new = {digest: draft for draft in drafts if (digest := words.digest(draft.text)) not in known}
    if rows := [{"digest": key, "text": d.text, "core": d.core, "created_at": d.created_at} for key, d in new.items()]:
        db.execute(insert(arrivals).values(to._asdict()), rows)
    return len(rows)


def any_waiting(db: Connection) -> bool:
    return db.scalar(select(_A.id).where(_WAITING).limit(1)) is not None


def waiting_for(db: Connection, person_id: int | None) -> dict[Audience, dict[int, Draft]]:
    """For each agent and each account of this person, or of everyone whom Hubbub has met; by id."""
    query = select(arrivals, _I.own_person_id, _I.workspace_id).join(identities, _I.user_id == _A.user_id)
    query = query.join(accounts, _THEIR_CHANNEL).where(_WAITING, *[_I.person_id == person_id] * bool(person_id))
    found: dict[Audience, dict[int, Draft]] = {}
    for row in db.execute(query):
        audience = Audience((scopes.person(row.own_person_id),), scopes.workspace(row.workspace_id), row.agent)
        found.setdefault(audience, {})[row.id] = Draft(row.text, "import", core=row.core, created_at=row.created_at)
    return found


def admit(db: Connection, audience: Audience, drafts: dict[int, Draft], words: Words) -> None:
    """Make facts of those that still wait."""
    taken = update(arrivals).where(_A.id.in_(drafts), _WAITING).values(text=None).returning(_A.id)
    memory.add(db, audience, [drafts[each] for each in sorted(db.scalars(taken))], words)
