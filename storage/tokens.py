"""API tokens, sessions and sign-in links. Only their digests are stored."""

import hashlib
import secrets
import time
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from storage.accounts import TERMINAL
from storage.tables.core import identities, people
from storage.tables.logins import tokens

Kind = Literal["api", "session", "link"]


class Live(NamedTuple):
    id: int
    own_id: int
    used_at: float | None
    expires_at: float | None


class Listed(NamedTuple):
    id: int
    name: str
    person: str
    created_at: float
    used_at: float | None
    expires_at: float | None
    workspace_id: int


_C = tokens.c
_THIS = (_C.digest == bindparam("given")) & (_C.kind == bindparam("wanted"))
_LIVE = _C.expires_at.is_(None) | (_C.expires_at > bindparam("now"))
_FIND = select(_C.id, _C.person_id, _C.used_at, _C.expires_at).where(_THIS, _LIVE)
_LISTED = (
    select(_C.id, _C.name, people.c.name, _C.created_at, _C.used_at, _C.expires_at, people.c.workspace_id)
    .join(identities, identities.c.own_person_id == _C.person_id)
    .join(people, people.c.id == identities.c.person_id)
    .where(_C.kind == "api")
    .order_by(_C.id.desc())
)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _key(kind: Kind, token: str) -> dict[str, object]:
    return {"given": _digest(token), "wanted": kind, "now": time.time()}


def issue(
    db: Connection, kind: Kind, own_id: int, name: str = "", seconds: float | None = None, made_by: int | None = None
) -> str:
    token, now = f"hub_{secrets.token_hex(24)}", time.time()
    db.execute(delete(tokens).where(_C.person_id == own_id, _C.kind != "api", _C.expires_at < now))
    rest = {"created_at": now, "expires_at": seconds and now + seconds, "made_by": made_by}
    db.execute(insert(tokens).values(digest=_digest(token), kind=kind, person_id=own_id, name=name, **rest))
    return token


def replace_link(db: Connection, own_id: int, seconds: float) -> str:
    db.execute(delete(tokens).filter_by(kind="link", person_id=own_id))
    return issue(db, "link", own_id, "", seconds)


def find(db: Connection, kind: Kind, token: str, *, holding: bool = False) -> Live | None:
    """With `holding`, it cannot be revoked until the transaction ends."""
    row = db.execute(_FIND.with_for_update() if holding else _FIND, _key(kind, token)).first()
    return Live(*row) if row else None


def end(db: Connection, kind: Kind, token: str) -> int | None:
    """Use it up. Returns whose it was, to only one of several callers."""
    return db.execute(delete(tokens).where(_THIS, _LIVE).returning(_C.person_id), _key(kind, token)).scalar()


def sign_out_everywhere(db: Connection, person_id: int) -> None:
    theirs = select(identities.c.own_person_id).filter_by(person_id=person_id)
    db.execute(delete(tokens).where(_C.kind != "api", _C.person_id.in_(theirs)))


def mark_used(db: Connection, token_id: int) -> None:
    db.execute(update(tokens).filter_by(id=token_id).values(used_at=time.time()))


def of_person(person_id: int) -> ColumnElement[bool]:
    return people.c.id == person_id


def of_workspace(workspace_id: int) -> ColumnElement[bool]:
    """Without the owner's."""
    terminal = identities.alias()
    owner = select(terminal.c.person_id).where(terminal.c.realm == TERMINAL)
    return (people.c.workspace_id == workspace_id) & people.c.id.not_in(owner)


def listed(db: Connection, whose: ColumnElement[bool], before: int | None, limit: int) -> list[Listed]:
    """API tokens, newest first."""
    query = _LISTED.where(whose) if before is None else _LISTED.where(whose, _C.id < before)
    return [Listed(*row) for row in db.execute(query.limit(limit))]


def described(db: Connection, token: str) -> Listed:
    return Listed(*db.execute(_LISTED.where(_C.digest == _digest(token))).one())


def revoke(db: Connection, whose: ColumnElement[bool], token_id: int) -> Listed | None:
    """Also those that were made through it, however indirectly."""
    if not (row := db.execute(_LISTED.where(whose, _C.id == token_id)).first()):
        return None
    db.execute(delete(tokens).filter_by(id=token_id))
    ended = [token_id]
    while ended:
        ended += db.scalars(delete(tokens).filter_by(made_by=ended.pop()).returning(_C.id))
    return Listed(*row)


def revoke_all(db: Connection, own_id: int) -> None:
    db.execute(delete(tokens).where(_C.person_id == own_id))
