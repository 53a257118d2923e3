"""Settings, which are also the steps of a first run."""

from typing import Any

import segno
from fastapi import APIRouter, Request, Response

from hub.api.auth import Owner, TheHub
from hub.api.types.settings import Answer, ChannelChange, General, ModelChange, Name
from hub.config.drafting import HOSTED, SERVERS
from hub.config.schema import platforms
from hub.console.forms import parsed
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


@router.api_route("/models/{name}", methods=["GET", "POST"])
async def edit_model(request: Request, hub: TheHub, actor: Owner, name: Name, provider: str = "") -> Response:
    typed, problem = await request.form(), None
    if request.method == "POST":
        try:
            await settings.save_model(hub, actor, name, parsed(ModelChange, {**typed, "provider": provider}))
            return redirect(request, "/settings")
        except Problem as refused:
            problem = refused
    models = (await settings.setup(hub, actor)).models
    known = {"base_url": SERVERS.get(provider, ""), "model": HOSTED.get(provider, {}).get("model", "")}
    return page(
        request,
        "settings_model.html",
        problem.status if problem else 200,
        name=name,
        model=next((each for each in models if each.name == name), known),
        hosted=provider in HOSTED,
        default=not models or models[0].name == name,
        problem=problem,
        typed=typed,
    )


@router.post("/models/{name}/remove")
async def remove_model(request: Request, hub: TheHub, actor: Owner, name: Name) -> Response:
    await settings.remove_model(hub, actor, name)
    return redirect(request, "/settings")


@router.get("/channels/{name}")
async def channel_form(request: Request, hub: TheHub, actor: Owner, name: Name, platform: str = "") -> Response:
    return page(request, "settings_channel.html", channel=await connecting.form(hub, actor, name, platform))


@router.post("/channels/{name}")
async def connect_channel(request: Request, hub: TheHub, actor: Owner, name: Name, platform: str = "") -> Response:
    values = dict(typed := await request.form())
    given = {"platform": platform, "reuse_secrets": values.pop("reuse_secrets", False), "values": values}
    try:
        await connecting.connect(hub, actor, name, parsed(ChannelChange, given))
    except Problem as problem:
        problem.field = problem.field.removeprefix("values.")
        channel = await connecting.form(hub, actor, name, platform)
        return page(request, "settings_channel.html", problem.status, channel=channel, problem=problem, typed=typed)
    return redirect(request, f"/settings/channels/{name}/connection")


@router.get("/channels/{name}/connection")
async def follow_connection(request: Request, hub: TheHub, actor: Owner, name: Name) -> Response:
    try:
        connection = await connecting.progress(hub, actor, name)
    except Problem as problem:
        return page(request, "settings_connection.html", problem.status, name=name, problem=problem)
    if connection.state == "connected" and not connection.said:
        return redirect(request, "/settings")
    qr = connection.qr and segno.make(connection.qr, micro=False).svg_data_uri(scale=6, light="white")
    return page(request, "settings_connection.html", name=name, connection=connection, qr=qr)


@router.post("/channels/{name}/connection")
async def answer_question(request: Request, hub: TheHub, actor: Owner, name: Name) -> Response:
    await connecting.progress(hub, actor, name, parsed(Answer, await request.form()).text)
    return redirect(request, f"/settings/channels/{name}/connection")


@router.post("/channels/{name}/off")
async def switch_off(request: Request, hub: TheHub, actor: Owner, name: Name) -> Response:
    await connecting.switch_off(hub, actor, name)
    return redirect(request, "/settings")
