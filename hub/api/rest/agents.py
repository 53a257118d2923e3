"""Models and agents."""

from fastapi import APIRouter

from hub.api.auth import Me, TheHub
from hub.api.types.agents import Agent, AgentName, Model, Soul
from hub.api.types.paging import Page
from hub.services import agents

router = APIRouter(tags=["agents"])


@router.get("/models")
async def list_models(hub: TheHub, me: Me) -> Page[Model]:
    return await agents.models(hub, me)


@router.get("/agents")
async def list_agents(hub: TheHub, me: Me) -> Page[Agent]:
    return await agents.every(hub, me)


@router.get("/agents/{name}")
async def get_agent(hub: TheHub, me: Me, name: AgentName) -> Agent:
    return await agents.get(hub, me, name)


@router.put("/agents/{name}")
async def save_agent(hub: TheHub, me: Me, name: AgentName, wanted: Soul) -> Agent:
    """Write its SOUL.md. A new name makes a new agent."""
    return await agents.save(hub, me, name, wanted)
