"""Retrying and dropping what could not be delivered."""

from typing import Any

from sqlalchemy import Connection, Row

from commands.voice import later
from hub.api.types.conversations import DeadLetter
from hub.api.types.paging import PAGE_SIZE, Page, paged
from hub.services.commanding import not_found
from hub.services.core import Actor, Hub, Problem, note, require_admin
from storage import dead_letters


async def every(hub: Hub, actor: Actor, cursor: int = 0, limit: int = PAGE_SIZE) -> Page[DeadLetter]:
    require_admin(actor)
    rows = await hub.db.read(dead_letters.newest, actor.scope, cursor, limit + 1)
    return paged([DeadLetter(**row._asdict()) for row in rows], limit, lambda letter: letter.id)


def _noted(db: Connection, actor: Actor, letter_id: int, action: str) -> Row[*tuple[Any, ...]]:
    require_admin(actor)
    if not (letter := dead_letters.get(db, actor.scope, letter_id)):
        raise not_found()
    note(db, actor, action, f"{letter_id} {letter.channel}:{letter.chat}", letter.workspace_id)
    return letter


async def retry(hub: Hub, actor: Actor, letter_id: int) -> None:
    def revive(db: Connection) -> tuple[int, str]:
        letter = _noted(db, actor, letter_id, "letter.retry")
        dead_letters.revive(db, letter_id)
        return letter.account_id, letter.chat

    hub.shop.courier.wake_chat(*await hub.db.write(revive))


async def drop(hub: Hub, actor: Actor, letter_id: int) -> None:
    def change(db: Connection) -> None:
        _noted(db, actor, letter_id, "letter.drop")
        if not dead_letters.drop(db, letter_id):
            raise Problem(409, later("The job that posted this is still delivering. Try again in a minute."))

    await hub.db.write(change)
