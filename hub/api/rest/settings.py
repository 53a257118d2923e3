"""The installation's settings. Saving a model or a channel checks it live first."""

from fastapi import APIRouter

from hub.api.auth import Owner, TheHub
from hub.api.types.settings import Answer, ChannelChange, ChannelForm, Connection, General, ModelChange, Name, Setup
from hub.services import connecting, settings

router = APIRouter(prefix="/settings", tags=["settings"])


@router.get("")
async def get_settings(hub: TheHub, actor: Owner) -> Setup:
    return await settings.setup(hub, actor)


@router.put("/general", status_code=204)
async def set_general(hub: TheHub, actor: Owner, wanted: General) -> None:
    await settings.set_general(hub, actor, wanted)


@router.put("/models/{name}", status_code=204)
async def save_model(hub: TheHub, actor: Owner, name: Name, change: ModelChange) -> None:
    await settings.save_model(hub, actor, name, change)


@router.delete("/models/{name}", status_code=204)
async def remove_model(hub: TheHub, actor: Owner, name: Name) -> None:
    await settings.remove_model(hub, actor, name)


@router.get("/channels/{name}")
async def get_channel_form(hub: TheHub, actor: Owner, name: Name, platform: str = "") -> ChannelForm:
    return await connecting.form(hub, actor, name, platform)


@router.put("/channels/{name}")
async def connect_channel(hub: TheHub, actor: Owner, name: Name, change: ChannelChange) -> Connection:
    return await connecting.connect(hub, actor, name, change)


@router.delete("/channels/{name}", status_code=204)
async def switch_channel_off(hub: TheHub, actor: Owner, name: Name) -> None:
    await connecting.switch_off(hub, actor, name)


@router.get("/channels/{name}/connection")
async def get_connection(hub: TheHub, actor: Owner, name: Name) -> Connection:
    return await connecting.progress(hub, actor, name)


@router.post("/channels/{name}/connection")
async def answer_question(hub: TheHub, actor: Owner, name: Name, answer: Answer) -> Connection:
    return await connecting.progress(hub, actor, name, answer.text)
