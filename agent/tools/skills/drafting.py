"""The tools with which a person and the agent write a skill."""

import asyncio
import os
import posixpath
import time
from functools import partial

from agent.folders import Folders, absolute
from agent.tools.base import Context, ToolError, tool, when_tainted
from agent.tools.skills.catalogue import Catalogue
from skills.bundle import LITTER, Bundle, Member, gather, require_small
from skills.format import MAIN, SkillError
from skills.scanner import require_safe, scan
from storage import skills as stored
from storage.database import Database

MAX_DRAFT_BYTES = 20 << 20
MAX_VERSIONS_A_DAY = 100  # of one person, which bounds the disk that a member can fill


def _bundle(folders: Folders, path: str) -> Bundle:
    folder = absolute(path)
    if posixpath.basename(folder).lower() == MAIN.lower():
        folder = posixpath.dirname(folder)
    members = []
    for file in folders.walk(folder):
        if LITTER.isdisjoint((inner := posixpath.relpath(file, folder)).split("/")):
            with folders.open(file, MAX_DRAFT_BYTES) as opened:
                status = os.fstat(opened.fileno())
            members.append(Member(inner, status.st_size, status.st_mode, partial(folders.read, file, status.st_size)))
    require_small(members, MAX_DRAFT_BYTES)
    return gather(members, posixpath.basename(folder))


@tool(read_only=True)
def scan_skill(context: Context, path: str) -> str:
    """Check the format of a skill's folder and scan it for harmful content. Nothing is run."""
    try:
        bundle = _bundle(context.folders, path)
    except SkillError as error:
        raise ToolError(f"This is not a valid skill: {error}") from None
    findings = "\n".join(map(str, scan(bundle))) or "No findings."
    return f"{bundle.card.name} is well formed. Files: {len(bundle.files)}.\n{findings}"


class Drafts:
    def __init__(self, catalogue: Catalogue, db: Database) -> None:
        self._shelf, self._db = catalogue.shelf, db
        self.tool = tool(read_only=False, guard=when_tainted)(self.save_skill_draft)

    async def save_skill_draft(self, context: Context, path: str) -> str:
        """Save a skill's folder as a new version of this person's draft, for an admin to approve."""
        who = context.scope.turn.requester
        history = await self._db.read(stored.history, who.person_id)
        if sum(version.created_at > time.time() - 86400 for version in history) >= MAX_VERSIONS_A_DAY:
            raise ToolError(f"Nothing was saved: a person may save {MAX_VERSIONS_A_DAY} versions a day")
        try:
            bundle = await asyncio.to_thread(_bundle, context.folders, path)
            require_safe(findings := await asyncio.to_thread(scan, bundle))
        except SkillError as error:
            raise ToolError(f"Nothing was saved: {error}") from None
        digest = await asyncio.to_thread(self._shelf.keep, bundle)
        version = await self._db.write(
            stored.add, who.workspace_id, who.person_id, who.conversation_id, bundle.card.name, digest
        )
        if version.state != "draft":
            return f"Nothing has changed since version {version.id}, which was {version.state}."
        saved = (
            f"Saved {version.name} as version {version.id}. It cannot be used until an admin approves it: "
            f"tell the person to ask one to send /skills review {version.id}"
        )
        return "\n".join([saved, *map(str, findings)])
