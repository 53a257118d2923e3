"""Memory."""

from functools import partial
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from hub.api.auth import Me, TheHub
from hub.api.rest.memory import TheShelf
from hub.api.types.managing import Line, Switch
from hub.api.types.memory import NewFact, Shelf
from hub.api.types.paging import Id
from hub.console.forms import parsed, submit
from hub.console.rendering import page, redirect
from hub.services import memory

router = APIRouter(prefix="/memory")


def _address(shelf: Shelf) -> str:
    return f"/memory?{urlencode(shelf.model_dump())}"


async def _facts(
    request: Request, hub: TheHub, me: Me, shelf: Shelf, q: str = "", cursor: int = 0, **values: Any
) -> Response:
    facts, switch = await memory.facts(hub, me, shelf, q, cursor), await memory.state(hub, me)
    return page(
        request, "memory.html", shelf=shelf, q=q, facts=facts, on=switch.on, keepers=memory.keepers(hub), **values
    )


@router.get("")
async def show(request: Request, hub: TheHub, me: Me, shelf: TheShelf, q: Line = "", cursor: Id = 0) -> Response:
    return await _facts(request, hub, me, shelf, q, cursor)


@router.post("")
async def add(request: Request, hub: TheHub, me: Me, shelf: TheShelf) -> Response:
    again = partial(_facts, request, hub, me, shelf)
    return await submit(
        request, lambda typed: memory.add(hub, me, shelf, parsed(NewFact, typed)), again, _address(shelf)
    )


@router.post("/{fact_id}/forget")
async def forget(request: Request, hub: TheHub, me: Me, shelf: TheShelf, fact_id: Id) -> Response:
    await memory.forget(hub, me, shelf, fact_id)
    return redirect(request, _address(shelf))


@router.post("/clear")
async def clear(request: Request, hub: TheHub, me: Me, shelf: TheShelf) -> Response:
    await memory.clear(hub, me, shelf)
    return redirect(request, _address(shelf))


@router.post("/switch")
async def switch(request: Request, hub: TheHub, me: Me) -> Response:
    await memory.switch(hub, me, parsed(Switch, await request.form()))
    return redirect(request, "/memory")
