"""A person's own facts, and their workspace's. Nobody, not even the owner, reaches another person's here."""

import math

from agent.budgets import Meter
from agent.memory.formats import MOST_CHARACTERS
from agent.memory.toolset import Memory
from commands.voice import later
from hub.api.types.managing import Switch
from hub.api.types.memory import Fact, NewFact, Shelf
from hub.api.types.paging import PAGE_SIZE, Page, paged
from hub.services.commanding import not_found, requester, require_command
from hub.services.core import Actor, Hub, Problem, note, require_admin
from storage import managing, memory, memory_audience, scopes
from storage.memory_audience import Audience


async def _audience(hub: Hub, actor: Actor, shelf: Shelf, *, changing: bool) -> Audience:
    await require_command(hub, actor, "memory")
    if shelf.agent and shelf.agent not in keepers(hub):
        raise Problem(422, later("No agent of that name keeps its own memory."), "agent")
    if shelf.whose == "workspace":
        if changing:
            require_admin(actor)
        return Audience.of_workspace(actor.workspace_id, shelf.agent)
    own = dict.fromkeys([actor.own_id, *await hub.db.read(managing.own_ids, actor.person.id)])
    return Audience(tuple(map(scopes.person, own)), scopes.workspace(actor.workspace_id), shelf.agent)


async def _note(hub: Hub, actor: Actor, shelf: Shelf, action: str, subject: int) -> None:
    if shelf.whose == "workspace":
        await hub.db.write(note, actor, action, subject)


def _shown(fact: memory.Fact) -> Fact:
    return Fact.model_validate(fact._asdict())


def keepers(hub: Hub) -> list[str]:
    return [name for name, agent in hub.config.settings.agents.items() if agent.own_memory]


async def facts(
    hub: Hub, actor: Actor, shelf: Shelf, query: str = "", cursor: int = 0, limit: int = PAGE_SIZE
) -> Page[Fact]:
    """The newest first, or with a query the best."""
    audience, store = await _audience(hub, actor, shelf, changing=False), hub.toolset(Memory).store
    if query:
        found = await store.search(audience._replace(workspace=audience.own[0]), query, limit, None)
    else:
        found = [fact for fact in await store.own(audience) if not cursor or fact.id < cursor]
        found.sort(reverse=True)
    return paged([_shown(fact) for fact in found[: limit + 1]], limit, lambda fact: fact.id)


async def add(hub: Hub, actor: Actor, shelf: Shelf, new: NewFact) -> Fact:
    audience, store = await _audience(hub, actor, shelf, changing=True), hub.toolset(Memory).store
    if not hub.config.settings.memory.enabled:
        raise Problem(409, later("Memory is turned off for this installation."))
    if shelf.whose == "me" and not (await state(hub, actor)).on:
        raise Problem(409, later("Your memory is off. {p}memory on turns it on."), p="/")
    if len(text := " ".join(new.text.split())) > MOST_CHARACTERS or not text:
        raise Problem(422, later("A fact may have at most {count} characters."), "text", count=MOST_CHARACTERS)
    meter = Meter(hub.db, hub.shop.resources.settings, requester(actor))
    ids = await store.add(audience, [memory.Draft(text, "command", actor.person.id)], meter)
    await _note(hub, actor, shelf, "memory.add", ids[0])
    return _shown((await store.get(audience, ids))[0])


async def forget(hub: Hub, actor: Actor, shelf: Shelf, fact_id: int) -> None:
    if not await hub.toolset(Memory).store.forget(await _audience(hub, actor, shelf, changing=True), [fact_id]):
        raise not_found()
    await _note(hub, actor, shelf, "memory.forget", fact_id)


async def clear(hub: Hub, actor: Actor, shelf: Shelf) -> None:
    erased = await hub.toolset(Memory).clear(await _audience(hub, actor, shelf, changing=True))
    await _note(hub, actor, shelf, "memory.clear", erased)


async def state(hub: Hub, actor: Actor) -> Switch:
    return Switch(on=await hub.db.read(memory_audience.on_since, actor.own_id) != math.inf)


async def switch(hub: Hub, actor: Actor, wanted: Switch) -> Switch:
    await require_command(hub, actor, "memory")
    await hub.toolset(Memory).switch(actor.own_id, off=not wanted.on)
    return wanted
