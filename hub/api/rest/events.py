"""The way in for other systems."""

from fastapi import APIRouter

from hub.api.auth import Me, TheHub
from hub.api.types.chat import Posted, Posting
from hub.services import chat_events

router = APIRouter(tags=["events"])


@router.post("/events", status_code=202)
async def post_event(hub: TheHub, me: Me, posting: Posting) -> Posted:
    return await chat_events.post(hub, me, posting)
