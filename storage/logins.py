"""What signing in needs besides tokens."""

import time

from sqlalchemy import Connection, delete, exists, insert, select

from storage import locks, people, tokens
from storage.accounts import Account
from storage.codes import digest
from storage.tables.core import codes, identities
from storage.tables.logins import password_tries, passwords

FIRST_LINK_SECONDS = 24 * 3600


def password_hash(db: Connection) -> str | None:
    """The owner's. Nobody else has a password."""
    return db.execute(select(passwords.c.hash).filter_by(person_id=people.owner_id(db))).scalar()


def set_password_hash(db: Connection, hashed: str) -> None:
    owner_id = people.owner_id(db)
    db.execute(delete(passwords).filter_by(person_id=owner_id))
    db.execute(insert(passwords).values(person_id=owner_id, hash=hashed))


def count_try(db: Connection, address: str, seconds: float, most: int, most_in_all: int) -> bool:
    """False, and not counted, if the last `seconds` have had too many."""
    locks.hold(db, "password tries")
    db.execute(delete(password_tries).where(password_tries.c.at < time.time() - seconds))
    recent = db.scalars(select(password_tries.c.address)).all()
    if allowed := recent.count(address) < most and len(recent) < most_in_all:
        db.execute(insert(password_tries).values(address=address, at=time.time()))
    return allowed


def forgive_tries(db: Connection, address: str) -> None:
    db.execute(delete(password_tries).filter_by(address=address))


def first_link(db: Connection) -> str:
    """A code that signs the owner in, for as long as they have no password. Each process prints its own."""
    owner_id = people.owner_id(db)
    return tokens.issue(db, "link", owner_id, "", FIRST_LINK_SECONDS) if owner_id and not password_hash(db) else ""


def own_id(db: Connection, account: Account, user_id: str) -> int | None:
    """Who this identity was before any linking."""
    key = {"workspace_id": account.workspace_id, "realm": account.realm, "user_id": user_id}
    return db.execute(select(identities.c.own_person_id).filter_by(**key)).scalar()


def is_live_code(db: Connection, code: str) -> bool:
    return bool(db.scalar(select(exists().where(codes.c.digest == digest(code), codes.c.expires_at > time.time()))))
