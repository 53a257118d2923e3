"""Schedules."""

from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData

from hub.api.auth import Me, TheHub
from hub.api.types.paging import Id
from hub.api.types.schedules import Action, NewSchedule
from hub.console.forms import parsed, submit
from hub.console.rendering import language, page, redirect
from hub.services import schedules
from hub.services.core import Actor

router = APIRouter(prefix="/schedules")


def _speaking(request: Request, me: Actor) -> Actor:
    """So that a job's time is worded in the page's language."""
    return me._replace(person=me.person._replace(language=language(request)))


async def _listed(request: Request, hub: TheHub, me: Me, cursor: int = 0, **values: Any) -> Response:
    return page(request, "schedules.html", jobs=await schedules.every(hub, _speaking(request, me), cursor), **values)


@router.get("")
async def every(request: Request, hub: TheHub, me: Me, cursor: Id = 0) -> Response:
    return await _listed(request, hub, me, cursor)


@router.post("")
async def make(request: Request, hub: TheHub, me: Me) -> Response:
    async def act(typed: FormData) -> None:
        lists = {name: str(typed.get(name, "")).splitlines() for name in ("to", "feeds", "chats", "tools")}
        filled = {name: [line for line in lines if line.strip()] for name, lines in lists.items()}
        await schedules.make(hub, me, parsed(NewSchedule, {**typed, **filled}))

    return await submit(request, act, partial(_listed, request, hub, me), "/schedules")


@router.get("/{job_id}")
async def show(request: Request, hub: TheHub, me: Me, job_id: Id) -> Response:
    job = await schedules.get(hub, _speaking(request, me), job_id)
    return page(request, "schedule.html", job=job, runs=await schedules.history(hub, me, job_id))


@router.post("/{job_id}/{action}")
async def change(request: Request, hub: TheHub, me: Me, job_id: Id, action: Literal[Action, "delete"]) -> Response:
    await schedules.change(hub, me, job_id, action)
    return redirect(request, "/schedules" if action == "delete" else f"/schedules/{job_id}")
