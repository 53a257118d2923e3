"""People and pairing requests."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from hub.api.auth import Me, TheHub
from hub.api.types.managing import Line
from hub.api.types.paging import Id
from hub.api.types.people import Budget, NewRole
from hub.console.forms import parsed, submit
from hub.console.rendering import page, redirect
from hub.services import people

router = APIRouter(prefix="/people")


@router.get("")
async def search(request: Request, hub: TheHub, me: Me, q: Line = "", cursor: Id = 0) -> Response:
    found, asking = await people.every(hub, me, q, cursor), await people.requests(hub, me)
    return page(request, "people.html", q=q, found=found, asking=asking)


@router.post("/pairings/{code}/approve")
async def approve(request: Request, hub: TheHub, me: Me, code: Line) -> Response:
    await people.answer(hub, me, code, parsed(NewRole, await request.form()))
    return redirect(request, "/people")


@router.post("/pairings/{code}/deny")
async def deny(request: Request, hub: TheHub, me: Me, code: Line) -> Response:
    await people.answer(hub, me, code, None)
    return redirect(request, "/people")


async def _person(request: Request, hub: TheHub, me: Me, person_id: int, **values: Any) -> Response:
    return page(request, "person.html", person=await people.get(hub, me, person_id), **values)


@router.get("/{person_id}")
async def show(request: Request, hub: TheHub, me: Me, person_id: Id) -> Response:
    return await _person(request, hub, me, person_id)


@router.post("/{person_id}/role")
async def set_role(request: Request, hub: TheHub, me: Me, person_id: Id) -> Response:
    again, then = partial(_person, request, hub, me, person_id), f"/people/{person_id}"
    return await submit(request, lambda typed: people.set_role(hub, me, person_id, parsed(NewRole, typed)), again, then)


@router.post("/{person_id}/budget")
async def set_budget(request: Request, hub: TheHub, me: Me, person_id: Id) -> Response:
    again, then = partial(_person, request, hub, me, person_id), f"/people/{person_id}"
    return await submit(request, lambda form: people.set_budget(hub, me, person_id, parsed(Budget, form)), again, then)


@router.post("/{person_id}/unpair")
async def unpair(request: Request, hub: TheHub, me: Me, person_id: Id) -> Response:
    await people.unpair(hub, me, person_id)
    return redirect(request, "/people")
