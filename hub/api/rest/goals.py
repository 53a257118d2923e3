"""Goals. Each change waits its turn in the thread, and has happened once its run is over."""

from typing import Literal
from uuid import UUID

from fastapi import APIRouter

from hub.api.auth import Me, TheHub
from hub.api.types.chat import Goal, Run
from hub.api.types.goals import NewGoal
from hub.services import goals

router = APIRouter(prefix="/threads/{thread_id}/goal", tags=["goals"])


@router.get("")
async def get_goal(hub: TheHub, me: Me, thread_id: UUID) -> Goal | None:
    return await goals.get(hub, me, thread_id)


@router.put("", status_code=202)
async def set_goal(hub: TheHub, me: Me, thread_id: UUID, new: NewGoal) -> Run:
    """The agent starts on it, in the run that is returned."""
    return await goals.start(hub, me, thread_id, new)


@router.delete("", status_code=202)
async def clear_goal(hub: TheHub, me: Me, thread_id: UUID) -> Run:
    return await goals.change(hub, me, thread_id, "clear")


@router.post("/{action}", status_code=202)
async def change_goal(hub: TheHub, me: Me, thread_id: UUID, action: Literal["pause", "resume"]) -> Run:
    return await goals.change(hub, me, thread_id, action)
