"""People, their roles and their identities on platforms."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, bindparam, exists, insert, select, update

from storage.accounts import TERMINAL, Account
from storage.tables.core import identities, people

Role = Literal["admin", "member", "guest"]


class Person(NamedTuple):
    id: int
    name: str
    role: Role
    language: str  # their own choice
    locale: str  # what their app last said


class Known(NamedTuple):
    """One identity, and whose it is."""

    person: Person
    paired: bool  # this identity, or one linked with it
    realm: str
    user_id: str
    workspace_id: int


_COLUMNS = [people.c[name] for name in Person._fields]
_LINKED = identities.alias()
_PAIRED = exists().where(_LINKED.c.person_id == people.c.id, _LINKED.c.paired)
_WHOSE = identities.join(people, people.c.id == identities.c.person_id)
_KNOWN = select(*_COLUMNS, _PAIRED, *(identities.c[name] for name in Known._fields[2:])).select_from(_WHOSE)
_FIND = _KNOWN.where(*(identities.c[name] == bindparam(name) for name in ("workspace_id", "realm", "user_id")))
_GET = select(*_COLUMNS).where(people.c.id == bindparam("person"))


def _known(row: Sequence[Any]) -> Known:
    return Known(Person(*row[: len(_COLUMNS)]), *row[len(_COLUMNS) :])


def _key(account: Account, user_id: str) -> dict[str, object]:
    return {"workspace_id": account.workspace_id, "realm": account.realm, "user_id": user_id}


def get(db: Connection, person_id: int) -> Person:
    return Person(*db.execute(_GET, {"person": person_id}).one())


def find(db: Connection, account: Account, user_id: str) -> Known | None:
    row = db.execute(_FIND, _key(account, user_id)).first()
    return _known(row) if row else None


def identities_of(db: Connection, person_id: int) -> list[Known]:
    return [_known(row) for row in db.execute(_KNOWN.where(people.c.id == person_id).order_by(identities.c.id))]


def paired(db: Connection, workspace_id: int | None) -> list[Known]:
    """Paired identities in one workspace, or in all."""
    query = _KNOWN.where(_PAIRED).order_by(people.c.id)
    if workspace_id:
        query = query.where(identities.c.workspace_id == workspace_id)
    return [_known(row) for row in db.execute(query)]


def add(db: Connection, account: Account, user_id: str, name: str) -> Person:
    """A member who is not paired."""
    values = {"workspace_id": account.workspace_id, "name": name, "role": "member"}
    person = Person(*db.execute(insert(people).returning(*_COLUMNS), values).one())
    whose = {"person_id": person.id, "own_person_id": person.id, "paired": False}
    db.execute(insert(identities), {**_key(account, user_id), **whose})
    return person


def pair(db: Connection, account: Account, user_id: str, name: str, role: Role) -> Person:
    known = find(db, account, user_id)
    person = known.person if known else add(db, account, user_id, name)
    db.execute(update(identities).filter_by(**_key(account, user_id)).values(paired=True))
    db.execute(update(people).where(people.c.id == person.id).values(role=role))
    return person._replace(role=role)


def unpair(db: Connection, person_id: int) -> None:
    """Unlink the person's chat identities, and take pairing and rank from each."""
    theirs = (identities.c.person_id == person_id) & (identities.c.realm != TERMINAL)
    apart = update(identities).where(theirs).values(paired=False, person_id=identities.c.own_person_id)
    former = db.scalars(apart.returning(identities.c.own_person_id)).all()
    db.execute(update(people).where(people.c.id.in_(former)).values(role="member"))


def has_chat_admin(db: Connection) -> bool:
    admin = (people.c.role == "admin", identities.c.person_id == people.c.id, identities.c.realm != TERMINAL)
    return bool(db.scalar(select(exists().where(*admin))))


def describe(db: Connection, person: Person, name: str, locale: str) -> None:
    """Keep what a platform says of someone, for lists and for messages that answer nothing."""
    now = {"name": name or person.name, "locale": locale or person.locale}
    if now != {"name": person.name, "locale": person.locale}:
        db.execute(update(people).where(people.c.id == person.id).values(now))


def set_language(db: Connection, person_id: int, language: str) -> None:
    db.execute(update(people).where(people.c.id == person_id).values(language=language))
