"""The protocol of the LangGraph SDK."""

from fastapi import APIRouter, Request

from hub.api.langgraph import assistants, runs, threads
from hub.services.core import Problem

_the_rest = APIRouter()
routers = (runs.router, assistants.router, threads.router, _the_rest)


@_the_rest.api_route("/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
async def unsupported(request: Request, rest: str) -> None:
    raise Problem(422, "{method} /{path} is not supported.", method=request.method, path=rest[:200])
