"""Exporting and erasing everything about one person."""

from fastapi import APIRouter
from fastapi.responses import FileResponse, Response
from starlette.background import BackgroundTask

from hub.api.auth import Me, TheHub
from hub.api.types.paging import Id
from hub.keeping import erasing, exporting

router = APIRouter(tags=["people"])
ZIP = {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}}


@router.get("/people/{person_id}/export", response_class=Response, responses={200: ZIP})
async def export_person(hub: TheHub, me: Me, person_id: Id) -> Response:
    """For admins, and written to the audit log: their conversations, files, memory, and what they said in groups."""
    file, name = await exporting.export(hub, me, person_id), f"person-{person_id}.zip"
    return FileResponse(file.name, filename=name, media_type="application/zip", background=BackgroundTask(file.close))


@router.delete("/people/{person_id}", status_code=204)
async def erase_person(hub: TheHub, me: Me, person_id: Id) -> None:
    """For admins, and written to the audit log. It cannot be undone."""
    await erasing.erase(hub, me, person_id)
