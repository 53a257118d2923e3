"""People, their roles and their identities on platforms."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, insert, or_, select, update

from storage import codes, locks, tokens
from storage.accounts import DIRECT, TERMINAL, Account
from storage.tables.agent import goals
from storage.tables.core import accounts, asks, identities, inbox, people

Role = Literal["admin", "member", "guest"]
RANKS: tuple[Role, ...] = ("guest", "member", "admin")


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
    standing: str


_COLUMNS = [people.c[name] for name in Person._fields]
_LINKED = identities.alias()
_PAIRED = exists().where(_LINKED.c.person_id == people.c.id, _LINKED.c.paired)
_WHOSE = identities.join(people, people.c.id == identities.c.person_id)
_KNOWN = select(*_COLUMNS, _PAIRED, *(identities.c[name] for name in Known._fields[2:])).select_from(_WHOSE)
_FIND = _KNOWN.where(*(identities.c[name] == bindparam(name) for name in ("workspace_id", "realm", "user_id")))
_THEIRS = _KNOWN.where(people.c.id == bindparam("person")).order_by(identities.c.id)
_OWN = _KNOWN.where(identities.c.own_person_id == bindparam("person"))
_OWNER = select(identities.c.own_person_id).where(identities.c.realm == TERMINAL)
_IS_OWNER = _OWNER.where(identities.c.person_id == bindparam("person"))
_GET = select(*_COLUMNS).where(people.c.id == bindparam("person"))


def _known(row: Sequence[Any]) -> Known:
    return Known(Person(*row[: len(_COLUMNS)]), *row[len(_COLUMNS) :])


def _key(account: Account, user_id: str) -> dict[str, object]:
    return {"workspace_id": account.workspace_id, "realm": account.realm, "user_id": user_id}


def get(db: Connection, person_id: int) -> Person:
    return Person(*db.execute(_GET, {"person": person_id}).one())


def find(db: Connection, account: Account, user_id: str) -> Known | None:
    if account.platform == DIRECT:  # its users have signed in as an identity's own person
        return by_own_id(db, int(user_id))
    row = db.execute(_FIND, _key(account, user_id)).first()
    return _known(row) if row else None


def by_own_id(db: Connection, own_id: int) -> Known | None:
    """The identity that was made as that person, and whose it is now."""
    row = db.execute(_OWN, {"person": own_id}).first()
    return _known(row) if row else None


def owner_id(db: Connection) -> int | None:
    return db.execute(_OWNER).scalar()


def is_owner(db: Connection, person_id: int) -> bool:
    return db.scalar(_IS_OWNER, {"person": person_id}) is not None


def identities_of(db: Connection, person_id: int) -> list[Known]:
    return [_known(row) for row in db.execute(_THEIRS, {"person": person_id})]


def everyone(db: Connection, workspace_id: int | None, *, only_paired: bool = False) -> list[Known]:
    """The identities in one workspace, or in all."""
    query = (_KNOWN.where(_PAIRED) if only_paired else _KNOWN).order_by(people.c.id)
    if workspace_id:
        query = query.where(identities.c.workspace_id == workspace_id)
    return [_known(row) for row in db.execute(query)]


def admins(db: Connection, workspace_id: int) -> list[Person]:
    query = select(*_COLUMNS).filter_by(workspace_id=workspace_id, role="admin").where(_PAIRED).order_by(people.c.id)
    return [Person(*row) for row in db.execute(query)]


def search(
    db: Connection, workspace_id: int | None, sought: str, most: int, *, only_paired: bool
) -> tuple[int, list[Known]]:
    """How many identities have that in their name or id, and the first of them."""
    query = _KNOWN.where(_PAIRED, identities.c.realm != TERMINAL) if only_paired else _KNOWN
    if workspace_id:
        query = query.where(identities.c.workspace_id == workspace_id)
    if sought:
        query = query.where(is_named(sought) | identities.c.user_id.icontains(sought, autoescape=True))
    count = db.execute(query.with_only_columns(func.count())).scalar_one()
    return count, [_known(row) for row in db.execute(query.order_by(people.c.id).limit(most))]


def is_named(sought: str) -> ColumnElement[bool]:
    """SQLite ignores case only in ASCII, and names such as Émile begin with a capital."""
    return or_(*(people.c.name.icontains(each, autoescape=True) for each in (sought, sought.title())))


def add(db: Connection, account: Account, user_id: str, name: str) -> Person:
    """A member who is not paired."""
    values = {"workspace_id": account.workspace_id, "name": name, "role": "member"}
    person = Person(*db.execute(insert(people).returning(*_COLUMNS), values).one())
    whose = {"person_id": person.id, "own_person_id": person.id, "paired": False}
    db.execute(insert(identities), {**_key(account, user_id), **whose})
    return person


def pair(db: Connection, account: Account, user_id: str, name: str, role: Role) -> Person:
    """Someone who is paired already, through any account, loses no rank by it."""
    locks.hold(db, "pairing")
    known = find(db, account, user_id)
    person = known.person if known else add(db, account, user_id, name)
    if known and known.paired:
        role = max(role, person.role, key=RANKS.index)
    db.execute(update(identities).filter_by(**_key(account, user_id)).values(paired=True))
    db.execute(update(people).where(people.c.id == person.id).values(role=role))
    if role == "admin" and account.platform != TERMINAL:
        codes.withdraw(db, codes.FIRST_ADMIN, codes.for_admin_of(account.workspace_id))
    return person._replace(role=role)


def set_role(db: Connection, known: Known, role: Role) -> None:
    """An admin is also paired. A lower role holds for each linked account, so that unlinking is no way out of it."""
    theirs = identities.c.person_id == known.person.id
    changed = people.c.id == known.person.id
    if role == "admin":
        db.execute(update(identities).where(theirs, identities.c.own_person_id == known.person.id).values(paired=True))
        codes.withdraw(db, codes.FIRST_ADMIN, codes.for_admin_of(known.workspace_id))
    else:
        changed |= people.c.id.in_(select(identities.c.own_person_id).where(theirs))
    db.execute(update(people).where(changed).values(role=role))


def unpair(db: Connection, person_id: int) -> None:
    """Unlink the person's identities, and take pairing and an admin's rank from each but the terminal's."""
    in_chats = (identities.c.person_id == person_id) & (identities.c.realm != TERMINAL)
    former = db.scalars(update(identities).where(in_chats).values(paired=False).returning(identities.c.own_person_id))
    for own_id in (own_ids := former.all()):  # or pairing them again would revive these
        tokens.revoke_all(db, own_id)
    db.execute(update(people).where(people.c.id.in_(own_ids), people.c.role == "admin").values(role="member"))
    db.execute(update(identities).filter_by(person_id=person_id).values(person_id=identities.c.own_person_id))


def drop_work(db: Connection, person_id: int) -> None:
    """Whatever would still start a turn for them."""
    in_chats = inbox.c.account_id.in_(select(accounts.c.id).where(accounts.c.platform != TERMINAL))
    waiting = update(inbox).filter_by(state="waiting", person_id=person_id, express=False).where(in_chats)
    db.execute(waiting.where(inbox.c.kind.in_(["message", "command", "goal"])).values(state="stopped"))
    db.execute(update(asks).filter_by(state="open", person_id=person_id).values(state="void"))
    db.execute(update(goals).filter_by(state="active", person_id=person_id).values(state="paused"))


def set_standing(db: Connection, account: Account, user_id: str, standing: str) -> None:
    db.execute(update(identities).filter_by(**_key(account, user_id)).values(standing=standing))


def mark_gone(db: Connection, person_id: int) -> set[int]:
    """No allow list admits any of their chat accounts any more. Returns who those were before any linking."""
    in_chats = (identities.c.person_id == person_id) & (identities.c.realm != TERMINAL)
    return set(
        db.scalars(update(identities).where(in_chats).values(standing="gone").returning(identities.c.own_person_id))
    )


def has_chat_admin(db: Connection, workspace_id: int | None = None) -> bool:
    admin = [people.c.role == "admin", identities.c.person_id == people.c.id, identities.c.realm != TERMINAL]
    return bool(
        db.scalar(select(exists().where(*admin, *[people.c.workspace_id == workspace_id] * bool(workspace_id))))
    )


def describe(db: Connection, person: Person, name: str, locale: str) -> None:
    """Keep what a platform says of someone, for lists and for messages that answer nothing.

    The first name stays, or a linked person's would change with each account that they write from.
    """
    now = {"name": person.name or name, "locale": locale or person.locale}
    if now != {"name": person.name, "locale": person.locale}:
        db.execute(update(people).where(people.c.id == person.id).values(now))


def set_language(db: Connection, person_id: int, language: str) -> None:
    db.execute(update(people).where(people.c.id == person_id).values(language=language))
