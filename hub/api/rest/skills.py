"""Skills."""

from fastapi import APIRouter, UploadFile

from hub.api.auth import Me, TheHub
from hub.api.types.managing import Line
from hub.api.types.paging import Id, Page
from hub.api.types.skills import Draft, Installation, Repository, Review, Skill, SkillSwitch, Verdict
from hub.services import skills

router = APIRouter(tags=["skills"])


@router.get("/skills")
async def list_skills(hub: TheHub, me: Me) -> Page[Skill]:
    return await skills.every(hub, me)


@router.get("/skills/{name}")
async def get_skill(hub: TheHub, me: Me, name: Line) -> Skill:
    return await skills.get(hub, me, name)


@router.put("/skills/{name}")
async def switch_skill(hub: TheHub, me: Me, name: Line, wanted: SkillSwitch) -> Skill:
    return await skills.switch(hub, me, name, wanted)


@router.delete("/skills/{name}", status_code=204)
async def remove_skill(hub: TheHub, me: Me, name: Line) -> None:
    await skills.remove(hub, me, name)


@router.post("/skill-installs/git")
async def install_skills_from_git(hub: TheHub, me: Me, source: Repository) -> Installation:
    return await skills.install_repository(hub, me, source)


@router.post("/skill-installs/archive")
async def install_skills_from_archive(hub: TheHub, me: Me, archive: UploadFile, replace: bool = False) -> Installation:
    """A .skill or zip file."""
    return await skills.install_archive(hub, me, archive.file, replace=replace)


@router.get("/skill-drafts")
async def list_skill_drafts(hub: TheHub, me: Me) -> Page[Draft]:
    return await skills.drafts(hub, me)


@router.get("/skill-drafts/{version_id}")
async def review_skill_draft(hub: TheHub, me: Me, version_id: Id) -> Review:
    return await skills.review(hub, me, version_id)


@router.put("/skill-drafts/{version_id}")
async def settle_skill_draft(hub: TheHub, me: Me, version_id: Id, verdict: Verdict) -> Draft:
    return await skills.settle(hub, me, version_id, verdict)
