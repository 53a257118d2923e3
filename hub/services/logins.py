"""Signing in: the owner by a password, and anyone by a link."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from sqlalchemy import Connection

from commands.voice import later
from hub.services.core import Actor, Hub, Problem, actor_of, note, require_owner
from storage import logins, people, tokens

SESSION_SECONDS = 30 * 86400
SHORTEST_PASSWORD = 10
LONGEST_PASSWORD = 1000
TRIES, TRIES_IN_ALL, PAUSE_MINUTES = 10, 100, 15
_HASHER = PasswordHasher()
_HASHING = ThreadPoolExecutor(1, "argon2")  # one at a time, as each takes 64 MB
_BAD_LINK = later("This link is used or expired. Send /login to the bot for another, or run `hubbub token link`.")


def _begin(db: Connection, actor: Actor, way: str) -> str:
    if actor.admin:
        note(db, actor, "session.start", way)
    return tokens.issue(db, "session", actor.own_id, seconds=SESSION_SECONDS)


async def has_password(hub: Hub) -> bool:
    return bool(await hub.db.read(logins.password_hash))


async def by_password(hub: Hub, address: str, password: str) -> str:
    """Returns the session's token. A try is counted before it is checked, so many at once get no more than in a row."""
    if not await hub.db.write(logins.count_try, address, PAUSE_MINUTES * 60, TRIES, TRIES_IN_ALL):
        raise Problem(
            429, later("Too many tries. Wait {minutes} minutes, or sign in by a link."), minutes=PAUSE_MINUTES
        )
    wrong = Problem(403, later("That is not the password."), "password")
    if not (hashed := await hub.db.read(logins.password_hash)):
        raise wrong
    try:
        await asyncio.wrap_future(_HASHING.submit(_HASHER.verify, hashed, password))
    except VerifyMismatchError:
        raise wrong from None

    def begin(db: Connection) -> str:
        owner = actor_of(db, hub.config, people.owner_id(db) or 0)
        if not owner or logins.password_hash(db) != hashed:  # changed while it was being checked
            raise wrong
        logins.forgive_tries(db, address)
        return _begin(db, owner, "password")

    return await hub.db.write(begin)


async def whose_link(hub: Hub, code: str) -> Actor:
    """Leaves the link as it is."""
    live = await hub.db.read(tokens.find, "link", code)
    actor = await hub.db.read(actor_of, hub.config, live.own_id) if live else None
    if not actor:
        raise Problem(403, _BAD_LINK)
    return actor


async def by_link(hub: Hub, code: str) -> tuple[Actor, str]:
    """Returns whose it was, and the session's token."""
    actor = await whose_link(hub, code)

    def begin(db: Connection) -> str:
        if not tokens.end(db, "link", code):
            raise Problem(403, _BAD_LINK)
        return _begin(db, actor, "link")

    return actor, await hub.db.write(begin)


async def set_password(hub: Hub, actor: Actor, password: str) -> str:
    """Ends the owner's sessions and links, and returns a new session's token."""
    require_owner(actor)
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        message = later("Use {least} to {most} characters.")
        raise Problem(422, message, "password", least=SHORTEST_PASSWORD, most=LONGEST_PASSWORD)
    hashed = await asyncio.wrap_future(_HASHING.submit(_HASHER.hash, password))

    def change(db: Connection) -> str:
        logins.set_password_hash(db, hashed)
        tokens.sign_out_everywhere(db, actor.person.id)
        note(db, actor, "password.set")
        return tokens.issue(db, "session", actor.own_id, seconds=SESSION_SECONDS)

    return await hub.db.write(change)
