"""Skills and drafts."""

from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile

from hub.api.auth import Me, TheHub
from hub.api.types.managing import Line
from hub.api.types.paging import Id
from hub.api.types.skills import Repository, SkillSwitch, Verdict
from hub.console.forms import parsed
from hub.console.rendering import page, redirect
from hub.services import skills
from hub.services.core import Problem

router = APIRouter(prefix="/skills")


async def _listed(request: Request, hub: TheHub, me: Me, **values: Any) -> Response:
    every, drafts = await skills.every(hub, me), await skills.drafts(hub, me)
    return page(request, "skills.html", skills=every.items, drafts=drafts.items, **values)


@router.get("")
async def every(request: Request, hub: TheHub, me: Me) -> Response:
    return await _listed(request, hub, me)


@router.post("")
async def install(request: Request, hub: TheHub, me: Me) -> Response:
    async with request.form() as typed:
        archive, replace = typed.get("archive"), "replace" in typed
        try:
            if isinstance(archive, UploadFile) and archive.filename:
                outcome = await skills.install_archive(hub, me, archive.file, replace=replace)
            else:
                source = parsed(Repository, {"url": typed.get("url") or " ", "replace": replace})
                outcome = await skills.install_repository(hub, me, source)
        except Problem as problem:
            return await _listed(request, hub, me, status=problem.status, problem=problem, typed=typed)
    return await _listed(request, hub, me, outcome=outcome, typed={} if outcome.installed else typed)


@router.get("/drafts/{version_id}")
async def review(request: Request, hub: TheHub, me: Me, version_id: Id) -> Response:
    return page(request, "skill_draft.html", draft=await skills.review(hub, me, version_id))


@router.post("/drafts/{version_id}/verdict")
async def settle(request: Request, hub: TheHub, me: Me, version_id: Id) -> Response:
    await skills.settle(hub, me, version_id, parsed(Verdict, await request.form()))
    return redirect(request, "/skills")


@router.post("/{name}/switch")
async def switch(request: Request, hub: TheHub, me: Me, name: Line) -> Response:
    await skills.switch(hub, me, name, parsed(SkillSwitch, await request.form()))
    return redirect(request, "/skills")


@router.post("/{name}/remove")
async def remove(request: Request, hub: TheHub, me: Me, name: Line) -> Response:
    await skills.remove(hub, me, name)
    return redirect(request, "/skills")
