"""Schedules."""

from fastapi import APIRouter

from hub.api.auth import Me, TheHub
from hub.api.types.paging import PAGE_SIZE, Id, Limit, Page
from hub.api.types.schedules import Action, Firing, NewSchedule, Schedule
from hub.services import schedules

router = APIRouter(prefix="/schedules", tags=["schedules"])


@router.get("")
async def list_schedules(hub: TheHub, me: Me, cursor: Id = 0, limit: Limit = PAGE_SIZE) -> Page[Schedule]:
    return await schedules.every(hub, me, cursor, limit)


@router.post("", status_code=201)
async def make_schedule(hub: TheHub, me: Me, new: NewSchedule) -> Schedule:
    return await schedules.make(hub, me, new)


@router.get("/{job_id}")
async def get_schedule(hub: TheHub, me: Me, job_id: Id) -> Schedule:
    return await schedules.get(hub, me, job_id)


@router.delete("/{job_id}", status_code=204)
async def delete_schedule(hub: TheHub, me: Me, job_id: Id) -> None:
    await schedules.change(hub, me, job_id, "delete")


@router.get("/{job_id}/runs")
async def list_schedule_runs(hub: TheHub, me: Me, job_id: Id) -> Page[Firing]:
    return await schedules.history(hub, me, job_id)


@router.post("/{job_id}/{action}")
async def change_schedule(hub: TheHub, me: Me, job_id: Id, action: Action) -> Schedule:
    await schedules.change(hub, me, job_id, action)
    return await schedules.get(hub, me, job_id)
