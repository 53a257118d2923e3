"""People and pairing."""

from fastapi import APIRouter

from hub.api.auth import Me, TheHub
from hub.api.types.managing import Line
from hub.api.types.paging import PAGE_SIZE, Id, Limit, Page
from hub.api.types.people import Budget, NewRole, Pairing, Person
from hub.services import people

router = APIRouter(tags=["people"])


@router.get("/people")
async def list_people(hub: TheHub, me: Me, q: Line = "", cursor: Id = 0, limit: Limit = PAGE_SIZE) -> Page[Person]:
    return await people.every(hub, me, q, cursor, limit)


@router.get("/people/{person_id}")
async def get_person(hub: TheHub, me: Me, person_id: Id) -> Person:
    return await people.get(hub, me, person_id)


@router.put("/people/{person_id}/role")
async def set_role(hub: TheHub, me: Me, person_id: Id, wanted: NewRole) -> Person:
    return await people.set_role(hub, me, person_id, wanted)


@router.put("/people/{person_id}/budget")
async def set_budget(hub: TheHub, me: Me, person_id: Id, wanted: Budget) -> Person:
    return await people.set_budget(hub, me, person_id, wanted)


@router.delete("/people/{person_id}/pairing", status_code=204)
async def unpair(hub: TheHub, me: Me, person_id: Id) -> None:
    """Also unlinks their accounts. The allowed_users and allow_team settings still apply."""
    await people.unpair(hub, me, person_id)


@router.get("/pairings")
async def list_pairings(hub: TheHub, me: Me, cursor: Id = 0, limit: Limit = PAGE_SIZE) -> Page[Pairing]:
    return await people.requests(hub, me, cursor, limit)


@router.put("/pairings/{code}", status_code=204)
async def approve_pairing(hub: TheHub, me: Me, code: Line, granted: NewRole) -> None:
    await people.answer(hub, me, code, granted)


@router.delete("/pairings/{code}", status_code=204)
async def deny_pairing(hub: TheHub, me: Me, code: Line) -> None:
    await people.answer(hub, me, code, None)
