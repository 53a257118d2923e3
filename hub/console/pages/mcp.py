"""MCP servers."""

from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData

from hub.api.auth import Me, TheHub
from hub.api.types.mcp import NewMcpServer
from hub.console.forms import parsed, submit
from hub.console.rendering import page
from hub.services import mcp
from hub.services.commanding import refused

router = APIRouter(prefix="/mcp")


async def _listed(request: Request, hub: TheHub, me: Me, **values: Any) -> Response:
    return page(request, "mcp.html", servers=await mcp.every(hub, me), **values)


@router.get("")
async def every(request: Request, hub: TheHub, me: Me) -> Response:
    return await _listed(request, hub, me)


@router.post("")
async def add(request: Request, hub: TheHub, me: Me) -> Response:
    async def act(typed: FormData) -> None:
        try:
            block = orjson.loads(str(typed.get("server", "")))
        except orjson.JSONDecodeError as error:
            raise refused(f"JSON: {error}", "server") from None
        await mcp.add(hub, me, parsed(NewMcpServer, {"name": typed.get("name"), "server": block}))

    return await submit(request, act, partial(_listed, request, hub, me), "/mcp")
