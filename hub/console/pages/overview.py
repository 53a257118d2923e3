"""The overview, and dead letters."""

from fastapi import APIRouter, Request, Response

from hub.api.auth import Me, TheHub
from hub.api.types.paging import Id
from hub.console.rendering import page, redirect
from hub.services import dead_letters, overview

router = APIRouter()


@router.get("/")
async def show(request: Request, hub: TheHub, me: Me) -> Response:
    if not me.admin:
        return redirect(request, "/chat")
    now = await overview.overview(hub, me)
    currencies = sorted({currency for day in now.days for currency in day.spent.cost})
    return page(request, "overview.html", now=now, currencies=currencies, has_model=bool(hub.config.settings.models))


@router.get("/dead-letters")
async def list_letters(request: Request, hub: TheHub, me: Me, cursor: Id = 0) -> Response:
    return page(request, "dead_letters.html", letters=await dead_letters.every(hub, me, cursor))


@router.post("/dead-letters/{letter_id}/retry")
async def retry(request: Request, hub: TheHub, me: Me, letter_id: Id) -> Response:
    await dead_letters.retry(hub, me, letter_id)
    return redirect(request, "/dead-letters")


@router.post("/dead-letters/{letter_id}/drop")
async def drop(request: Request, hub: TheHub, me: Me, letter_id: Id) -> Response:
    await dead_letters.drop(hub, me, letter_id)
    return redirect(request, "/dead-letters")
