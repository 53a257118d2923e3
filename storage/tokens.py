"""API tokens, sessions and sign-in links. Only their digests are stored."""

import hashlib
import secrets
import time
from typing import Literal

from sqlalchemy import Connection, bindparam, insert, select

from storage.tables.logins import tokens

Kind = Literal["api", "session", "link"]
_C = tokens.c
_LIVE = _C.expires_at.is_(None) | (_C.expires_at > bindparam("now"))
_WHOSE = select(_C.person_id).where(_C.digest == bindparam("digest"), _C.kind == bindparam("kind"), _LIVE)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def issue(db: Connection, kind: Kind, person_id: int, name: str = "", seconds: float | None = None) -> str:
    token, now = f"hub_{secrets.token_urlsafe(32)}", time.time()
    times = {"created_at": now, "expires_at": seconds and now + seconds}
    db.execute(insert(tokens).values(digest=_digest(token), kind=kind, person_id=person_id, name=name, **times))
    return token


def whose(db: Connection, kind: Kind, token: str) -> int | None:
    return db.execute(_WHOSE, {"digest": _digest(token), "kind": kind, "now": time.time()}).scalar()
