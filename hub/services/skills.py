"""Switching skills, reviewing drafts, and installing."""

import asyncio
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from agent.budgets import Meter
from agent.tools.skills import Skills
from agent.tools.skills.catalogue import unmet
from agent.tools.skills.opinion import second_opinion
from commands.voice import later
from hub.api.types.paging import Page
from hub.api.types.skills import Draft, Finding, Installation, Repository, Review, Skill, SkillSwitch, Verdict
from hub.config import drafting
from hub.home import StartError
from hub.services import commanding
from hub.services.commanding import not_found, profile, refused, requester
from hub.services.core import Actor, Hub, Problem, note, require_admin, require_owner
from hub.services.settings import commit
from skills.bundle import Bundle, read_folder
from skills.format import MAIN, SkillError, text_of
from skills.scanner import scan, visible
from skills.sources import read_source
from storage import skills as stored

MOST_SHOWN_BYTES = 200_000  # of one file in a review


@contextmanager
def _explained(field: str = "") -> Iterator[None]:
    try:
        yield
    except (SkillError, StartError, OSError) as error:
        raise refused(visible(str(error)), field) from None


async def every(hub: Hub, actor: Actor) -> Page[Skill]:
    """The owner also gets those that are disabled or lack something."""
    settings = hub.config.settings
    view = await hub.toolset(Skills).catalogue.view(requester(actor), settings, profile(hub, actor))
    items = [
        Skill(
            name=name,
            description=skill.card.description,
            origin=skill.origin,
            on=name in view.usable,
            disabled=name in settings.skills.disabled,
            needs=unmet(skill, settings),
        )
        for name, skill in sorted((view.known if actor.owner else view.offered).items())
    ]
    return Page(items=items)


async def get(hub: Hub, actor: Actor, name: str) -> Skill:
    if not (found := next((each for each in (await every(hub, actor)).items if each.name == name), None)):
        raise not_found()
    return found


async def switch(hub: Hub, actor: Actor, name: str, wanted: SkillSwitch) -> Skill:
    await get(hub, actor, name)
    if wanted.everyone:
        require_owner(actor)

        def edit(draft: drafting.Draft) -> None:
            section = draft.document["skills"] = draft.document.get("skills") or {}
            disabled = {*draft.settings().skills.disabled}
            section["disabled"] = sorted(disabled - {name} if wanted.on else disabled | {name})

        with _explained():
            await commit(hub, actor, edit, "skill.enable" if wanted.on else "skill.disable", name)
    else:
        await commanding.require_command(hub, actor, "skills")
        await hub.toolset(Skills).catalogue.change(stored.switch, actor.person.id, name, on=wanted.on)
    return await get(hub, actor, name)


async def drafts(hub: Hub, actor: Actor) -> Page[Draft]:
    """For an admin, those that wait and those in use; for anyone else, their own."""
    if actor.admin:
        live = [each for each in await hub.db.read(stored.live) if actor.scope in (None, each.workspace_id)]
        versions = await hub.db.read(stored.waiting, actor.scope) + live
    else:
        versions = await hub.db.read(stored.history, actor.person.id)
    return Page(items=[Draft.model_validate(each._asdict()) for each in versions])


async def _version(hub: Hub, actor: Actor, version_id: int) -> stored.Version:
    version = await hub.db.read(stored.get, version_id)
    if not version or actor.scope not in (None, version.workspace_id):
        raise not_found()
    if not actor.admin and version.person_id != actor.person.id:
        raise not_found()
    return version


async def _findings(hub: Hub, actor: Actor, bundle: Bundle) -> list[Finding]:
    found = await asyncio.to_thread(scan, bundle)
    if actor.admin and hub.config.settings.skills.second_opinion:
        meter = Meter(hub.db, hub.shop.resources.settings, requester(actor))
        found += await second_opinion(bundle, hub.config.models, meter)
    return [Finding(critical=each.critical, text=str(each)) for each in found]


def _texts(bundle: Bundle) -> dict[str, str | None]:
    texts = {path: text_of(f.data) if len(f.data) <= MOST_SHOWN_BYTES else None for path, f in bundle.files.items()}
    ordered = sorted(texts.items(), key=lambda item: item[0] != MAIN)
    return {path: text and visible(text.replace("\r\n", "\n")) for path, text in ordered}


async def review(hub: Hub, actor: Actor, version_id: int) -> Review:
    version, catalogue = await _version(hub, actor, version_id), hub.toolset(Skills).catalogue
    with _explained():
        bundle = await asyncio.to_thread(read_folder, catalogue.shelf.version(version.digest))
        fields = {"findings": await _findings(hub, actor, bundle), "files": await asyncio.to_thread(_texts, bundle)}
    return Review.model_validate(version._asdict() | fields | {"replaces": version.name in catalogue.stock.skills})


async def settle(hub: Hub, actor: Actor, version_id: int, verdict: Verdict) -> Draft:
    await _version(hub, actor, version_id)
    verb = "approve" if verdict.approve else "reject"
    require_admin(actor)
    words = f"{version_id}{' workspace' * (verdict.approve and verdict.workspace)}"
    await commanding.run(hub, actor, "skills", f"{verb} {words}")
    return Draft.model_validate((await _version(hub, actor, version_id))._asdict())


async def _install(hub: Hub, actor: Actor, bundles: Sequence[Bundle], replace: bool) -> Installation:
    findings = {bundle.card.name: await _findings(hub, actor, bundle) for bundle in bundles}
    if safe := not any(each.critical for found in findings.values() for each in found):
        catalogue = hub.toolset(Skills).catalogue
        await asyncio.to_thread(catalogue.shelf.install, bundles, replace=replace)
        await hub.db.write(note, actor, "skill.install", ", ".join(findings))
        await catalogue.reload()
    return Installation(installed=safe, findings=findings)


async def install_repository(hub: Hub, actor: Actor, source: Repository) -> Installation:
    require_owner(actor)
    if not source.url.startswith("https://"):  # the server's own folders and SSH keys are for its command line
        raise Problem(422, later("Give a git URL that begins with https://, or upload an archive."), "url")
    with _explained("url"):
        return await _install(hub, actor, await asyncio.to_thread(read_source, source.url, source.only), source.replace)


def _read_archive(content: BinaryIO) -> list[Bundle]:
    with tempfile.TemporaryDirectory() as folder:
        with (archive := Path(folder, "upload.zip")).open("wb") as copy:
            shutil.copyfileobj(content, copy)
        return read_source(str(archive))


async def install_archive(hub: Hub, actor: Actor, content: BinaryIO, *, replace: bool) -> Installation:
    require_owner(actor)
    with _explained("archive"):
        return await _install(hub, actor, await asyncio.to_thread(_read_archive, content), replace)


async def remove(hub: Hub, actor: Actor, name: str) -> None:
    require_owner(actor)
    await get(hub, actor, name)
    catalogue = hub.toolset(Skills).catalogue
    with _explained():
        await asyncio.to_thread(catalogue.shelf.remove, name)
    await hub.db.write(note, actor, "skill.remove", name)
    await catalogue.reload()
