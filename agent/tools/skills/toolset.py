"""Offers each turn its skills, and holds it to the `allowed-tools` of those that it loads."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import aiohttp

from agent.contract import Entry
from agent.settings import Sections
from agent.tokens import head
from agent.tools.base import Context, Result, Tool, ToolError, tool
from agent.tools.skills import listing
from agent.tools.skills.catalogue import Catalogue, View
from agent.tools.skills.drafting import Drafts, scan_skill
from agent.tools.skills.loaded import LOADED, SEEN, carried_over, read_in
from agent.tools.toolbox import COMMANDS
from agent.toolset import Diagnosis, Offer, Resources, Scope, Toolset
from agent.transcript import Marks, note_entry
from skills.allowed import Allowed
from skills.format import SkillError, spelled
from skills.shelf import Shelf, Skill

CREATOR, REVIEWER = "skill-creator", "skill-reviewer"
MAX_BRIEFED_TOKENS = 12_000


class Skills(Toolset):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self.catalogue = Catalogue(resources)
        self._load = tool(read_only=True)(self.load_skill)
        self._save = Drafts(self.catalogue, resources.db).tool

    async def run(self) -> None:
        await self.catalogue.load()

    def understands(self, command: str) -> bool:
        return spelled(command) in self.catalogue.names

    async def offer(self, scope: Scope) -> Offer:
        view = await self._view(scope)
        loaded = [*scope.marks(LOADED), *read_in(scope.rows), *(read_in(scope.parent.rows) if scope.parent else ())]
        limits = [limit for name in loaded if name in view.known and (limit := view.known[name].card.allowed)]
        only = partial(_permitted, limits, scope.marks(COMMANDS)) if limits else None
        if not view.usable:
            return Offer(only=only)
        seen = {*loaded, *scope.thread_marks(LOADED), *scope.thread_marks(SEEN)} & view.usable.keys()
        tools: list[Tool] = [self._load]
        if seen & {CREATOR, REVIEWER}:
            tools.append(scan_skill)
        if CREATOR in seen:
            tools.append(self._save)
        return Offer(tools, view.prompt, only, view.folders)

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        notes = [note_entry("", marks)] if (marks := carried_over(scope)) else []
        asked: dict[str, None] = {}
        for row in reversed(scope.rows):
            if row.role != "user" or "note" in row.body:
                break
            if "command" in row.body and self.understands(row.body["command"]):
                asked[spelled(row.body["command"])] = None
        return notes + [await self._invoke(scope, name) for name in reversed(asked)]

    async def load_skill(self, context: Context, name: str) -> Result | str:
        """Get a skill's instructions by its name, or search for skills by keywords."""
        view = await self._view(context.scope)
        if skill := view.usable.get(wanted := spelled(name.lstrip("/"))):
            return Result(await _instructions(skill), whole=True, marks=_marks(skill))
        if wanted in view.known:
            raise ToolError(_why_not(view, wanted))
        found = [f"- {s.card.name}: {s.card.description}" for s in listing.search(list(view.usable.values()), name)]
        return "\n".join(["Load one of these by its name:", *found]) if found else "No skill matches."

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        stock = await asyncio.to_thread(Shelf(home).load)
        fix = "Mend or remove it, then run `hubbub skills reload`."
        broken = [Diagnosis(False, f"{folder} is left out: {cause}", fix) for folder, cause in stock.broken.items()]
        return [Diagnosis(True, f"{len(stock.skills)} loaded"), *broken]

    async def _view(self, scope: Scope) -> View:
        return await self.catalogue.view(scope.turn.requester, scope.settings, scope.profile)

    async def _invoke(self, scope: Scope, name: str) -> Entry:
        view = await self._view(scope)
        try:
            if name not in view.usable:
                raise ToolError(_why_not(view, name))
            text = await _instructions(view.usable[name])
        except ToolError as error:
            return note_entry(f"[{error}. Tell the person so.]")
        if len(shown := head(text, MAX_BRIEFED_TOKENS)) < len(text):
            shown += "\n[It goes on in the skill's SKILL.md.]"
        return note_entry(shown, _marks(view.usable[name]))


def _marks(skill: Skill) -> Marks:
    allowed = skill.card.allowed
    return {LOADED: [skill.card.name], COMMANDS: [allowed.commands] if allowed and allowed.commands else []}


def _permitted(limits: Sequence[Allowed], checked: Sequence[str], tool: str) -> bool:
    """Part of bash is granted only once it is among the marks, against which each command is then checked."""
    return all(limit.permits(tool) or (tool == "bash" and limit.commands in checked) for limit in limits)


async def _instructions(skill: Skill) -> str:
    try:
        return await asyncio.to_thread(listing.instructions, skill)
    except SkillError, OSError:
        raise ToolError(f"The skill {skill.card.name} was removed or damaged since it was last loaded") from None


def _why_not(view: View, name: str) -> str:
    if name in view.offered:
        return f"This person has switched the skill {name} off; `/skills on {name}` switches it on"
    if name in view.known:
        return f"The skill {name} is disabled or not allowed here, or needs something that is not set up"
    return f"There is no skill {name} here"
