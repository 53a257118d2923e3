"""How a feature gives the agent tools and context."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import aiohttp

from agent.contract import Entry, Outcome, Requester, Stored, Turn
from agent.profile import Profile
from agent.settings import Sections
from agent.transcript import UNTRUSTED, Row, marks_in
from storage.database import Database

if TYPE_CHECKING:
    from agent.history import Exchange
    from agent.models import Models
    from agent.tools.base import Tool


@dataclass(frozen=True)
class Resources:
    home: Path
    db: Database
    http: aiohttp.ClientSession  # honours the proxy and CA settings
    settings: Callable[[], Sections]  # those in force, which an edit can replace at any time
    models: Callable[[], Models]


@dataclass(frozen=True, slots=True)
class Scope:
    """Where a turn stands. What a toolset must remember goes into marks, so that it survives a crash."""

    turn: Turn
    settings: Sections
    profile: Profile
    rows: Sequence[Row]  # this turn's
    earlier: Sequence[Exchange]  # the turns before it that the model still sees
    parent: Scope | None  # of a sub-agent

    @property
    def subagent(self) -> bool:
        return bool(self.parent)

    def marks(self, name: str) -> list[str]:
        """This turn's, with those that it inherited from its parent or from before an approval."""
        return marks_in(self.rows, name).get(name, [])

    def thread_marks(self, name: str) -> list[str]:
        past = [value for exchange in self.earlier if exchange.marks for value in exchange.marks.get(name, ())]
        return list(dict.fromkeys([*(self.parent.thread_marks(name) if self.parent else past), *self.marks(name)]))

    @property
    def tainted(self) -> bool:
        """Whether text from outside, such as a web page, may be steering the model."""
        return bool(self.marks(UNTRUSTED))


@dataclass(frozen=True, slots=True)
class Offer:
    tools: Sequence[Tool] = ()  # the same objects from step to step, which keeps requests cacheable
    prompt: str = ""  # added to the system prompt, so it should rarely change
    only: Callable[[str], bool] | None = None  # limits every toolset's tools, by name
    skills: Mapping[str, Path] = field(default_factory=dict)  # shown read-only at /mnt/skills/<key>


class Diagnosis(NamedTuple):
    ok: bool
    text: str
    fix: str = ""


class Toolset:
    """Lives as long as the service. A feature that is not used must cost no import and no wait."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources

    async def run(self) -> None:
        """Background work, from the start until it is cancelled."""

    async def narrow(self, who: Requester, settings: Sections) -> Sections:
        """The settings under which this person's command runs."""
        return settings

    async def stand_in(self, turn: Turn, settings: Sections) -> Outcome | None:
        """Do the whole turn in place of the model, or return None."""
        return None

    async def offer(self, scope: Scope) -> Offer:
        """Called before every step, so it takes microseconds."""
        return Offer()

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        """Notes to put after the messages that were just taken: see `note_entry`."""
        return ()

    async def revision(self, turn: Turn) -> object:
        """A value that changes whenever `resolve` would give another result for old rows of this thread."""
        return None

    async def resolve(self, turn: Turn, rows: Sequence[Stored]) -> Sequence[Stored]:
        """Fill in what rows hold only by reference, as they are read."""
        return rows

    async def scrub(self, who: Requester, rows: Sequence[Stored]) -> Sequence[Stored]:
        """Take out what no model may read any more, from rows that are read outside a turn."""
        return rows

    def finished(self, turn: Turn) -> None:
        """The agent's part of a turn is over, however it ended."""

    def thread_ended(self, thread_id: int) -> None:
        """Someone began a new thread in its place."""

    def open_threads(self) -> Collection[int]:
        """Those for which it has something open in this process, where a cluster then keeps their turns."""
        return ()

    def understands(self, command: str) -> bool:
        """Whether `/command` is for the agent. It then comes in the user row as `command`."""
        return False

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        """For `hubbub doctor`, which runs without the service."""
        return ()


async def narrowed(toolsets: Sequence[Toolset], who: Requester, settings: Sections) -> Sections:
    """The same settings, unless an authorisation provider takes something from this person's role."""
    for toolset in toolsets:
        settings = await toolset.narrow(who, settings)
    return settings


async def scrubbed(toolsets: Sequence[Toolset], who: Requester, rows: Iterable[Sequence[Any]]) -> Sequence[Stored]:
    """Transcript rows as a judge or a summariser may read them."""
    kept: Sequence[Stored] = [Stored(*row) for row in rows]
    for toolset in toolsets:
        kept = await toolset.scrub(who, kept)
    return kept
