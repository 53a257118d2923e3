"""Single-use codes that grant something to whoever sends them. Only their digests are stored."""

import hashlib
import re
import secrets
import time

from sqlalchemy import Connection, delete, insert

from storage.tables.core import codes

ALPHABET = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"  # no look-alikes
SECRET = re.compile(r"\b[A-Z2-9]{4}-[A-Z2-9]{4}-[A-Z2-9]{4}\b", re.IGNORECASE | re.ASCII)
FIRST_ADMIN = "admin"


def random_code(groups: int) -> str:
    return "-".join("".join(secrets.choice(ALPHABET) for _ in range(4)) for _ in range(groups))


def digest(code: str) -> str:
    return hashlib.sha256(code.upper().encode()).hexdigest()


def issue(db: Connection, purpose: str, seconds: float, *, replacing: bool = True) -> str:
    code = random_code(3)
    db.execute(delete(codes).where(codes.c.expires_at < time.time()))
    if replacing:
        withdraw(db, purpose)
    db.execute(insert(codes).values(digest=digest(code), purpose=purpose, expires_at=time.time() + seconds))
    return code


def withdraw(db: Connection, *purposes: str) -> None:
    db.execute(delete(codes).where(codes.c.purpose.in_(purposes)))


def for_admin_of(workspace_id: int) -> str:
    return f"admin:{workspace_id}"


def redeem(db: Connection, code: str, purpose: str) -> bool:
    """Use the code up, if it is good for that purpose."""
    valid = delete(codes).filter_by(digest=digest(code), purpose=purpose).where(codes.c.expires_at > time.time())
    return bool(db.execute(valid).rowcount)
