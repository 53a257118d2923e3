"""The models that a person may use, and the agents with their personas."""

import asyncio
import tempfile
from pathlib import Path

from agent.profile import MOST_SOUL_CHARACTERS, agent_names, models_for
from agent.settings import DEFAULT_AGENT
from commands.voice import later
from hub.api.types.agents import Agent, Model, Soul
from hub.api.types.paging import Page
from hub.services.commanding import not_found, profile
from hub.services.core import Actor, Hub, Problem, note, require_owner


async def models(hub: Hub, actor: Actor) -> Page[Model]:
    usable, default = models_for(hub.config.settings, actor.person.role), profile(hub, actor).model
    shown = {"name", "context_window", "supports_vision", "supports_tools"}
    found = [each for each in hub.config.settings.models if each.name in usable]
    return Page(items=[Model(default=each.name == default, **each.model_dump(include=shown)) for each in found])


def _described(hub: Hub, actor: Actor, name: str) -> Agent:
    found, default = profile(hub, actor, name), name == hub.config.settings.agent.default
    soul = found.soul if actor.admin else None
    return Agent(name=name, default=default, model=found.model, own_memory=found.agent.own_memory, soul=soul)


async def every(hub: Hub, actor: Actor) -> Page[Agent]:
    return Page(items=[_described(hub, actor, name) for name in agent_names(hub.home.root, hub.config.settings)])


async def get(hub: Hub, actor: Actor, name: str) -> Agent:
    if name not in agent_names(hub.home.root, hub.config.settings):
        raise not_found()
    return _described(hub, actor, name)


def _replace(file: Path, text: str) -> None:
    """Whole, so that no turn reads half of it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(text.encode())
    Path(draft.name).replace(file.resolve())


async def save(hub: Hub, actor: Actor, name: str, wanted: Soul) -> Agent:
    """A new name makes a new agent."""
    require_owner(actor)
    if len(soul := wanted.soul.replace("\r\n", "\n")) > MOST_SOUL_CHARACTERS:
        raise Problem(422, later("This may have at most {count} characters."), "soul", count=MOST_SOUL_CHARACTERS)
    folder = hub.home.root if name == DEFAULT_AGENT else hub.home.root / "agents" / name
    await asyncio.to_thread(_replace, folder / "SOUL.md", f"{soul}\n")
    await hub.db.write(note, actor, "agent.save", name)
    return _described(hub, actor, name)


async def make(hub: Hub, actor: Actor, name: str, wanted: Soul) -> Agent:
    require_owner(actor)
    if name in agent_names(hub.home.root, hub.config.settings):
        raise Problem(409, later("An agent has that name already."), "name")
    return await save(hub, actor, name, wanted)
