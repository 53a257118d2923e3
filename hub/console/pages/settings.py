"""Settings, which are also the steps of a first run."""

from functools import partial
from typing import Any

import segno
from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData

from hub.api.auth import Owner, TheHub
from hub.api.types.settings import Answer, ChannelChange, Connection, General, ModelChange, Name
from hub.config.drafting import HOSTED, SERVERS
from hub.config.schema import platforms
from hub.console.forms import parsed, submit
from hub.console.rendering import page, redirect
from hub.services import connecting, settings
from hub.services.core import Actor, Hub, Problem

router = APIRouter(prefix="/settings")


def _unused(wanted: str, taken: list[str]) -> str:
    return next(name for name in (wanted, *(f"{wanted}-{n}" for n in range(2, len(taken) + 2))) if name not in taken)


async def _overview(request: Request, hub: Hub, actor: Actor, status: int = 200, **values: Any) -> Response:
    setup = await settings.setup(hub, actor)
    models, channels = [each.name for each in setup.models], [each.name for each in setup.channels]
    providers = {provider: _unused(provider, models) for provider in HOSTED | SERVERS}
    further = {platform: _unused(platform, channels) for platform in platforms()}
    return page(request, "settings.html", status, setup=setup, providers=providers, platforms=further, **values)


@router.get("")
async def show(request: Request, hub: TheHub, actor: Owner) -> Response:
    return await _overview(request, hub, actor)


@router.post("")
async def set_general(request: Request, hub: TheHub, actor: Owner) -> Response:
    typed = await request.form()
    try:
        await settings.set_general(hub, actor, parsed(General, typed))
    except Problem as problem:
        return await _overview(request, hub, actor, problem.status, problem=problem, typed=typed)
    return await _overview(request, hub, actor, saved=True)


async def _model(request: Request, hub: Hub, actor: Actor, name: str, provider: str, **values: Any) -> Response:
    models = (await settings.setup(hub, actor)).models
    known = {"base_url": SERVERS.get(provider, ""), "model": HOSTED.get(provider, {}).get("model", "")}
    model, default = next((each for each in models if each.name == name), known), not models or models[0].name == name
    values |= {"name": name, "model": model, "hosted": provider in HOSTED, "default": default}
    return page(request, "settings_model.html", **values)


@router.get("/models/{name}")
async def model_form(request: Request, hub: TheHub, actor: Owner, name: Name, provider: str = "") -> Response:
    return await _model(request, hub, actor, name, provider)


@router.post("/models/{name}")
async def save_model(request: Request, hub: TheHub, actor: Owner, name: Name, provider: str = "") -> Response:
    async def act(typed: FormData) -> None:
        await settings.save_model(hub, actor, name, parsed(ModelChange, {**typed, "provider": provider}))

    return await submit(request, act, partial(_model, request, hub, actor, name, provider), "/settings")


@router.post("/models/{name}/remove")
async def remove_model(request: Request, hub: TheHub, actor: Owner, name: Name) -> Response:
    await settings.remove_model(hub, actor, name)
    return redirect(request, "/settings")


@router.get("/channels/{name}")
async def channel_form(request: Request, hub: TheHub, actor: Owner, name: Name, platform: str = "") -> Response:
    return page(request, "settings_channel.html", channel=await connecting.form(hub, actor, name, platform))


def _progress(request: Request, template: str, connection: Connection, **values: Any) -> Response:
    if connection.state == "connected" and not connection.said:
        return redirect(request, "/settings")
    qr = connection.qr and segno.make(connection.qr, micro=False).svg_data_uri(scale=6, light="white")
    return page(request, template, name=connection.name, connection=connection, qr=qr, **values)


@router.post("/channels/{name}")
async def connect_channel(request: Request, hub: TheHub, actor: Owner, name: Name, platform: str = "") -> Response:
    values, channel = dict(typed := await request.form()), await connecting.form(hub, actor, name, platform)
    given = {"platform": platform, "reuse_secrets": values.pop("reuse_secrets", False), "values": values}
    try:
        connection = await connecting.connect(hub, actor, name, parsed(ChannelChange, given))
    except Problem as problem:
        problem.field = problem.field.removeprefix("values.")
        return page(request, "settings_channel.html", problem.status, channel=channel, problem=problem, typed=typed)
    return _progress(request, "settings_channel.html", connection, channel=channel, typed=typed)


@router.api_route("/channels/{name}/connection", methods=["GET", "POST"])
async def follow_connection(request: Request, hub: TheHub, actor: Owner, name: Name) -> Response:
    try:
        answer = parsed(Answer, await request.form()).text if request.method == "POST" else None
        return _progress(request, "settings_connection.html", await connecting.progress(hub, actor, name, answer))
    except Problem as problem:
        return page(request, "settings_connection.html", problem.status, name=name, problem=problem)


@router.post("/channels/{name}/off")
async def switch_off(request: Request, hub: TheHub, actor: Owner, name: Name) -> Response:
    await connecting.switch_off(hub, actor, name)
    return redirect(request, "/settings")
