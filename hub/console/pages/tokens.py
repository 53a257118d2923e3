"""API tokens and the audit log."""

from fastapi import APIRouter, Request, Response

from hub.api.auth import Me, TheHub, api_token
from hub.api.types.paging import Id
from hub.api.types.tokens import TokenRequest
from hub.console.forms import parsed
from hub.console.rendering import page, redirect
from hub.services import audit, tokens
from hub.services.core import Problem

router = APIRouter()


@router.get("/tokens")
async def list_tokens(request: Request, hub: TheHub, actor: Me, cursor: Id | None = None) -> Response:
    return page(request, "tokens.html", tokens=await tokens.listed(hub, actor, cursor))


@router.post("/tokens")
async def create_token(request: Request, hub: TheHub, actor: Me) -> Response:
    typed = await request.form()
    try:
        made = await tokens.create(hub, actor, parsed(TokenRequest, typed), api_token(request))
    except Problem as problem:
        listed = await tokens.listed(hub, actor)
        return page(request, "tokens.html", problem.status, tokens=listed, problem=problem, typed=typed)
    return page(request, "tokens.html", tokens=await tokens.listed(hub, actor), made=made)


@router.post("/tokens/{token_id}/revoke")
async def revoke_token(request: Request, hub: TheHub, actor: Me, token_id: Id) -> Response:
    await tokens.revoke(hub, actor, token_id)
    return redirect(request, "/tokens")


@router.get("/audit")
async def list_audit(request: Request, hub: TheHub, actor: Me, cursor: Id | None = None) -> Response:
    return page(request, "audit.html", entries=await audit.listed(hub, actor, cursor))
