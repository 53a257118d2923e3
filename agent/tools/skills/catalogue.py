"""Who has which skills, held in memory so that a turn reads no disk."""

import asyncio
from functools import cached_property
from pathlib import Path

import structlog
from cachetools import LRUCache
from tenacity import retry, retry_if_exception_type, wait_exponential

from agent.contract import Requester
from agent.profile import Profile
from agent.settings import Sections
from agent.tools.skills.listing import listing
from agent.tools.toolbox import rule_for
from agent.toolset import Resources
from skills.format import SkillError
from skills.shelf import Shelf, Skill, Stock, trusted
from storage import skills as stored
from storage.database import Query, Unavailable

log = structlog.get_logger()
VIEWS_KEPT = 256
MEDIA = ("image", "video")


class View:
    """The skills of one person in one kind of conversation."""

    def __init__(self, known: dict[str, Skill], off: set[str], settings: Sections, profile: Profile) -> None:
        self.known, self.off = known, off
        self.offered = {name: skill for name, skill in known.items() if _is_offered(skill, settings, profile)}
        self.usable = {name: skill for name, skill in self.offered.items() if name not in off}

    @cached_property
    def folders(self) -> dict[str, Path]:
        return {name: skill.folder for name, skill in self.usable.items()}

    @cached_property
    def prompt(self) -> str:
        return listing(list(self.usable.values()))


def unmet(skill: Skill, settings: Sections) -> list[str]:
    """What the skill requires that is not set up."""

    def lacks(need: str) -> bool:
        if need in MEDIA:
            return getattr(settings.media, need) is None
        return (need == "bash" and settings.sandbox.kind == "none") or rule_for(settings.agent.tools, need) == "deny"

    return list(filter(lacks, skill.card.requires))


def _is_offered(skill: Skill, settings: Sections, profile: Profile) -> bool:
    card = skill.card
    allowed = profile.allows_skill(card.name) and all(
        need in MEDIA or profile.allows_tool(need) for need in card.requires
    )
    return allowed and card.name not in settings.skills.disabled and not unmet(skill, settings)


class Catalogue:
    def __init__(self, resources: Resources) -> None:
        self.shelf, self._db = Shelf(resources.home), resources.db
        self.stock = Stock({}, {})
        self.names = self.shelf.likely_names()  # everyone's; messages are admitted while the skills still load
        self._off: dict[int, set[str]] = {}
        self._own: dict[int, dict[str, Skill]] = {}  # by person
        self._shared: dict[int, dict[str, Skill]] = {}  # by workspace
        self._views: LRUCache[object, View] = LRUCache(VIEWS_KEPT)
        self._settings: Sections | None = None
        self._changing = asyncio.Lock()
        self._ready = asyncio.Event()
        self._db.news.on_change("skills", self.load)

    async def view(self, who: Requester, settings: Sections, profile: Profile) -> View:
        """A person's own skills are only in their private chats, since others could ask what they say."""
        await self._ready.wait()
        if settings is not self._settings:
            self._settings = settings
            self._views.clear()
        own = self._own.get(who.person_id, {}) if who.audience == "person" else {}
        off = self._off.get(who.person_id, set())
        key = (who.workspace_id, who.role, profile.name, profile.mode, bool(own), who.person_id if own or off else None)
        if (view := self._views.get(key)) is None:
            known = self.stock.skills | self._shared.get(who.workspace_id, {}) | own
            view = self._views[key] = View(known, off, settings, profile)
        return view

    async def reload(self) -> None:
        """In every process."""
        self._db.news.tell("skills")
        await self.load()

    async def load(self) -> None:
        async with self._changing:
            try:
                await self._read_choices()
                self.stock = await asyncio.to_thread(self.shelf.load)
                self.names = {name for skills in (self.stock.skills, *self._drafted) for name in skills}
                self._views.clear()
            finally:
                self._ready.set()
        for folder, cause in self.stock.broken.items():
            log.warning("a skill is left out", folder=folder.name, cause=cause)

    async def change[**P, T](self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Store a person's or an admin's choice. It holds from every turn's next step."""
        async with self._changing:
            result = await self._db.write(query, *args, **kwargs)
            self._db.news.tell("skills")
            await self._read_choices()
        return result

    @property
    def _drafted(self) -> list[dict[str, Skill]]:
        return [*self._own.values(), *self._shared.values()]

    @retry(retry=retry_if_exception_type(Unavailable), wait=wait_exponential(0.25, 15))
    async def _read_choices(self) -> None:
        off, live = await self._db.read(stored.switched_off), await self._db.read(stored.live)
        self.names.update(version.name for version in live)
        own: dict[int, dict[str, Skill]] = {}
        shared: dict[int, dict[str, Skill]] = {}
        parsed = {skill.folder: skill for skills in self._drafted for skill in skills.values()}
        for version in live:
            folder = self.shelf.version(version.digest)
            try:
                skill = parsed.get(folder) or await asyncio.to_thread(trusted, folder, "own", version.name)
            except (SkillError, OSError) as error:
                log.warning("a skill is left out", version=version.id, cause=str(error))
                continue
            if version.for_owner:
                own.setdefault(version.person_id, {})[version.name] = skill._replace(origin="own")
            if version.for_workspace:
                shared.setdefault(version.workspace_id, {})[version.name] = skill._replace(origin="workspace")
        self._off, self._own, self._shared = off, own, shared
        self._views.clear()
