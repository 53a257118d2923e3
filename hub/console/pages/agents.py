"""Agents and models."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData

from hub.api.auth import Me, TheHub
from hub.api.types.agents import AgentName, Soul
from hub.console.forms import parsed, submit
from hub.console.rendering import page
from hub.services import agents

router = APIRouter(prefix="/agents")


class _NamedSoul(Soul):
    name: AgentName


async def _listed(request: Request, hub: TheHub, me: Me, **values: Any) -> Response:
    every, models = await agents.every(hub, me), await agents.models(hub, me)
    return page(request, "agents.html", agents=every.items, models=models.items, **values)


async def _editor(request: Request, hub: TheHub, me: Me, name: str, **values: Any) -> Response:
    return page(request, "agent.html", agent=await agents.get(hub, me, name), **values)


@router.get("")
async def every(request: Request, hub: TheHub, me: Me) -> Response:
    return await _listed(request, hub, me)


@router.post("")
async def make(request: Request, hub: TheHub, me: Me) -> Response:
    async def act(typed: FormData) -> None:
        new = parsed(_NamedSoul, typed)
        await agents.make(hub, me, new.name, new)

    return await submit(request, act, partial(_listed, request, hub, me), "/agents")


@router.get("/{name}")
async def show(request: Request, hub: TheHub, me: Me, name: AgentName) -> Response:
    return await _editor(request, hub, me, name)


@router.post("/{name}")
async def save(request: Request, hub: TheHub, me: Me, name: AgentName) -> Response:
    again = partial(_editor, request, hub, me, name)
    return await submit(request, lambda typed: agents.save(hub, me, name, parsed(Soul, typed)), again, "/agents")
