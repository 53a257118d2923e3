"""Who a request comes from."""

import time
from typing import Annotated

from fastapi import Depends, Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase
from sqlalchemy import Connection

from commands.voice import later
from hub.home import Home
from hub.services.core import Actor, Hub, Problem, actor_of, require_owner
from storage import people, tokens

SESSION_COOKIE = "hubbub_session"
USE_NOTED_SECONDS = 3600  # a write for each request would make every call wait for the disk


def is_local(request: Request) -> bool:
    """Over the socket that only the owner can open."""
    return request.scope.get("server") == (Home.API_SOCKET, None)


def api_token(request: Request) -> str:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    return bearer.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")  # the LangGraph SDK's


async def identify(request: Request, hub: Hub) -> Actor | None:
    def find(db: Connection) -> tuple[Actor | None, tokens.Live | None]:
        if is_local(request):
            return actor_of(db, hub.config, people.owner_id(db) or 0), None
        if token := api_token(request):
            live = tokens.find(db, "api", token)
        else:
            live = tokens.find(db, "session", request.cookies.get(SESSION_COOKIE, ""))
        return actor_of(db, hub.config, live.own_id) if live else None, live

    actor, live = await hub.db.read(find)
    if actor and live and time.time() - (live.used_at or 0) > USE_NOTED_SECONDS:
        hub.shop.background.spawn(hub.db.write(tokens.mark_used, live.id))
    return actor


async def hub_of(request: Request) -> Hub:
    hub: Hub = request.app.state.hub
    return hub


TheHub = Annotated[Hub, Depends(hub_of)]


class _SignedIn(SecurityBase):
    """As a scheme, it also tells OpenAPI that a route needs a token."""

    scheme_name, model = "token", HTTPBearer(description="From `hubbub token create`.")

    async def __call__(self, request: Request) -> Actor:
        actor: Actor | None = request.state.actor  # set by the gate
        if not actor:
            raise Problem(401, later("Sign in, or send a token as `Authorization: Bearer`."))
        return actor


signed_in = _SignedIn()
Me = Annotated[Actor, Depends(signed_in)]


async def as_owner(actor: Me) -> Actor:
    require_owner(actor)
    return actor


Owner = Annotated[Actor, Depends(as_owner)]
