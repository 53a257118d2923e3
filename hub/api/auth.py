"""Who a request comes from."""

from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy import Connection

from commands.voice import later
from hub.home import Home
from hub.services.core import Actor, Hub, Problem, actor_of
from storage import people, tokens

SESSION_COOKIE = "hubbub_session"


async def hub_of(request: Request) -> Hub:
    hub: Hub = request.app.state.hub
    return hub


TheHub = Annotated[Hub, Depends(hub_of)]


async def signed_in(request: Request, hub: TheHub) -> Actor:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")

    def find(db: Connection) -> Actor | None:
        if request.scope.get("server") == (Home.API_SOCKET, None):  # only the owner can open it
            own_id = people.owner_id(db)
        elif scheme.lower() == "bearer":
            own_id = tokens.whose(db, "api", bearer.strip())
        elif key := request.headers.get("x-api-key"):  # as the LangGraph SDK sends it
            own_id = tokens.whose(db, "api", key)
        else:
            own_id = tokens.whose(db, "session", request.cookies.get(SESSION_COOKIE, ""))
        return actor_of(db, hub.config, own_id) if own_id else None

    if not (actor := await hub.db.read(find)):
        raise Problem(401, later("Sign in, or send a token as `Authorization: Bearer`."))
    request.state.actor = actor
    return actor


Me = Annotated[Actor, Depends(signed_in)]


async def as_admin(actor: Me) -> Actor:
    if not actor.admin:
        raise Problem(403, later("Only an admin can do that."))
    return actor


Admin = Annotated[Actor, Depends(as_admin)]


async def as_owner(actor: Me) -> Actor:
    if not actor.owner:
        raise Problem(403, later("Only the owner of this installation can do that."))
    return actor


Owner = Annotated[Actor, Depends(as_owner)]
