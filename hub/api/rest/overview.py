"""The overview."""

from fastapi import APIRouter

from hub.api.auth import Me, TheHub
from hub.api.types.overview import Overview
from hub.services import overview

router = APIRouter(tags=["overview"])


@router.get("/overview")
async def get_overview(hub: TheHub, me: Me) -> Overview:
    return await overview.overview(hub, me)
