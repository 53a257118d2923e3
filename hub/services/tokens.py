"""API tokens. Each acts as the person who made it, with the rights that they have at the time of a call."""

import math
import time

from sqlalchemy import ColumnElement, Connection, true

from commands.voice import later
from hub.api.types.paging import PAGE_SIZE, Page, paged
from hub.api.types.tokens import NewToken, Token, TokenRequest
from hub.services.core import Actor, Hub, Problem, note
from storage import tokens


def _visible(actor: Actor) -> ColumnElement[bool]:
    if actor.owner:
        return true()
    return tokens.of_workspace(actor.workspace_id) if actor.admin else tokens.of_person(actor.person.id)


async def listed(hub: Hub, actor: Actor, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[Token]:
    found = await hub.db.read(tokens.listed, _visible(actor), cursor, limit + 1)
    return paged([Token.model_validate(each._asdict()) for each in found], limit, lambda token: token.id)


async def create(hub: Hub, actor: Actor, wanted: TokenRequest, through: str) -> NewToken:
    """One that is made `through` another token ends when that does, or a stolen one could renew itself for ever."""

    def issue(db: Connection) -> NewToken:
        seconds: float | None = wanted.days and wanted.days * 86400
        maker = tokens.find(db, "api", through, holding=True) if through else None
        if through and not maker:
            raise Problem(401, later("There is no such token."))
        if maker and maker.expires_at:
            seconds = min(seconds or math.inf, maker.expires_at - time.time())
        token = tokens.issue(db, "api", actor.own_id, wanted.name, seconds, maker.id if maker else None)
        note(db, actor, "token.create", wanted.name)
        return NewToken.model_validate(tokens.described(db, token)._asdict() | {"token": token})

    return await hub.db.write(issue)


async def revoke(hub: Hub, actor: Actor, token_id: int) -> None:
    def end(db: Connection) -> None:
        if not (ended := tokens.revoke(db, _visible(actor), token_id)):
            raise Problem(404, later("There is no such token."))
        note(db, actor, "token.revoke", f"{ended.name} ({ended.person})", ended.workspace_id)

    await hub.db.write(end)
