"""Memory."""

from typing import Annotated

from fastapi import APIRouter, Depends

from hub.api.auth import Me, TheHub
from hub.api.types.managing import Line, Switch
from hub.api.types.memory import Fact, NewFact, Shelf, Whose
from hub.api.types.paging import PAGE_SIZE, Id, Limit, Page
from hub.services import memory

router = APIRouter(prefix="/memory", tags=["memory"])


async def _shelf(whose: Whose = "me", agent: Line = "") -> Shelf:
    return Shelf(whose=whose, agent=agent)


TheShelf = Annotated[Shelf, Depends(_shelf)]


@router.get("")
async def list_facts(
    hub: TheHub, me: Me, shelf: TheShelf, q: Line = "", cursor: Id = 0, limit: Limit = PAGE_SIZE
) -> Page[Fact]:
    return await memory.facts(hub, me, shelf, q, cursor, limit)


@router.post("", status_code=201)
async def add_fact(hub: TheHub, me: Me, shelf: TheShelf, new: NewFact) -> Fact:
    return await memory.add(hub, me, shelf, new)


@router.delete("", status_code=204)
async def clear_memory(hub: TheHub, me: Me, shelf: TheShelf) -> None:
    """Erase every fact, and take past conversations out of searches."""
    await memory.clear(hub, me, shelf)


@router.get("/switch")
async def memory_state(hub: TheHub, me: Me) -> Switch:
    return await memory.state(hub, me)


@router.put("/switch")
async def switch_memory(hub: TheHub, me: Me, wanted: Switch) -> Switch:
    return await memory.switch(hub, me, wanted)


@router.delete("/facts/{fact_id}", status_code=204)
async def forget_fact(hub: TheHub, me: Me, shelf: TheShelf, fact_id: Id) -> None:
    await memory.forget(hub, me, shelf, fact_id)
