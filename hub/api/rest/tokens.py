"""API tokens and the audit log."""

from fastapi import APIRouter, Request

from hub.api.auth import Me, TheHub, api_token
from hub.api.types.paging import PAGE_SIZE, Id, Limit, Page
from hub.api.types.tokens import AuditEntry, NewToken, Token, TokenRequest
from hub.services import audit, tokens

router = APIRouter(tags=["access"])


@router.get("/tokens")
async def list_tokens(hub: TheHub, actor: Me, cursor: Id | None = None, limit: Limit = PAGE_SIZE) -> Page[Token]:
    return await tokens.listed(hub, actor, cursor, limit)


@router.post("/tokens", status_code=201)
async def create_token(hub: TheHub, actor: Me, wanted: TokenRequest, request: Request) -> NewToken:
    """It expires no later than the token that makes it, and is revoked with that."""
    return await tokens.create(hub, actor, wanted, api_token(request))


@router.delete("/tokens/{token_id}", status_code=204)
async def revoke_token(hub: TheHub, actor: Me, token_id: Id) -> None:
    await tokens.revoke(hub, actor, token_id)


@router.get("/audit")
async def list_audit(hub: TheHub, actor: Me, cursor: Id | None = None, limit: Limit = PAGE_SIZE) -> Page[AuditEntry]:
    return await audit.listed(hub, actor, cursor, limit)
